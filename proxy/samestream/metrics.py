"""Prometheus metrics. They are updated once an exchange or read at a scrape, never once a token."""

import asyncio
import bisect
import collections
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping

import prometheus_client
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from samestream import __version__
from samestream.core.record import Record
from samestream.core.repair import Flag, Repair

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# The buckets of OpenTelemetry's gen_ai.server.* metrics.
_DURATION = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92)
_FIRST_TOKEN = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0)
_PER_TOKEN = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5)
_QUEUE_WAIT = (0.001, 0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_LOOP_LAG = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
_LAG_SAMPLE_SECONDS = 0.25
_DEGENERATE = (Flag.loop, Flag.empty)

Labels = tuple[str, ...]  # their values
Series = Mapping[Labels, float]


class _AtScrape(Collector):
    def __init__(self, family: Callable[[], Metric]) -> None:
        self._family = family

    def collect(self) -> Iterator[Metric]:
        yield self._family()


def _filled(family: GaugeMetricFamily | CounterMetricFamily, series: Series) -> Metric:
    for labels, value in series.items():
        family.add_metric(labels, value)
    return family


class _Histogram:
    def __init__(self, name: str, meaning: str, bounds: tuple[float, ...], labels: tuple[str, ...]) -> None:
        self._empty = functools.partial(HistogramMetricFamily, name, meaning, labels=labels)
        self._bounds = bounds
        # A count for each bucket, one for the values beyond them, and then the sum.
        self.series: dict[Labels, list[float]] = collections.defaultdict(lambda: [0] * (len(bounds) + 2))

    def observe(self, labels: Labels, value: float) -> None:
        tally = self.series[labels]
        tally[bisect.bisect_left(self._bounds, value)] += 1
        tally[-1] += value

    def family(self) -> Metric:
        family, bounds = self._empty(), [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        for labels, (*counts, total) in self.series.items():
            family.add_metric(labels, list(zip(bounds, itertools.accumulate(counts), strict=True)), total)
        return family


class Metrics:
    """Plain numbers that only the event loop touches. The library's own types take a lock for each."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(namespace="samestream", registry=self._registry)
        counter, histogram, each = self._counter, self._histogram, ("model", "backend")
        self._requests = counter("requests", "Requests, by how they ended.", "route", *each, "outcome")
        self._errors = counter("errors", "Failed requests, by HTTP status.", "backend", "status")
        self._broken = counter("broken_streams", "Streams that ended in an error event.", "backend")
        self._rejections = counter("queue_rejections", "Requests refused by a full queue.", "backend")
        self._tokens = counter("tokens", "Tokens, as backends counted them.", *each, "type")
        self._repairs = counter("repairs", "Answers that needed a repair.", "repair")
        self._degenerate = counter("degenerate_outputs", "Answers that looped or were empty.", "kind")
        self._lookups = counter("journal_lookups", "Requests in pin or offline mode.", "result")
        self._callers = counter("key_requests", "Requests, by the name of their key.", "key")
        self._retries = counter("retries", "Further tries, fallbacks included.", "backend")
        self._reloads = counter("config_reloads", "Reloads of the configuration.", "result")
        self._drift = counter("drift", "Answers that differ from the last to the same request.")
        self._dropped = counter("journal_dropped", "Exchanges that were never written.")
        self._duration = histogram("request_duration", "From arrival to the answer's end.", _DURATION, *each)
        self._first = histogram("time_to_first_token", "From arrival to the first output.", _FIRST_TOKEN, *each)
        self._per_token = histogram("time_per_output_token", "Mean time of each later token.", _PER_TOKEN, *each)
        self._wait = histogram("queue_wait", "From arrival until a replica took it.", _QUEUE_WAIT, "backend")
        self._loop_lag = histogram("event_loop_lag", "How late a timer fired.", _LOOP_LAG)
        # A request has a dozen injected values, nearly always the same ones, so they are counted as one.
        self._injected: dict[Labels, float] = collections.defaultdict(float)
        injected = ("samestream_injected_defaults", "Requests that were given this parameter.", None, ["parameter"])
        self._registry.register(_AtScrape(lambda: _filled(CounterMetricFamily(*injected), self._injected_by_name())))
        self.watch_each("build_info", "The running version.", ["version"], lambda: {(__version__,): 1})
        # A series that appears with its first event hides that event from rate().
        for series, values in (
            (self._repairs, tuple(Repair)),
            (self._degenerate, _DEGENERATE),
            (self._reloads, ("ok", "error")),
            (self._lookups, ("hit", "miss")),
        ):
            series.update({(str(value),): 0 for value in values})

    def _counter(self, name: str, meaning: str, *labels: str) -> dict[Labels, float]:
        series: dict[Labels, float] = collections.defaultdict(float, {} if labels else {(): 0})
        empty = functools.partial(CounterMetricFamily, f"samestream_{name}", meaning, None, labels)
        self._registry.register(_AtScrape(lambda: _filled(empty(), series)))
        return series

    def _histogram(self, name: str, meaning: str, bounds: tuple[float, ...], *labels: str) -> _Histogram:
        histogram = _Histogram(f"samestream_{name}_seconds", meaning, bounds, labels)
        self._registry.register(_AtScrape(histogram.family))
        return histogram

    def _injected_by_name(self) -> Series:
        by_name: dict[Labels, float] = collections.defaultdict(float)
        for names, count in self._injected.items():
            for name in names:
                by_name[name,] += count
        return by_name

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Adds a gauge that is read at each scrape."""
        self.watch_each(name, meaning, [], lambda: {(): read()})

    def watch_each(self, name: str, meaning: str, labels: list[str], read: Callable[[], Series]) -> None:
        empty = functools.partial(GaugeMetricFamily, f"samestream_{name}", meaning, None, labels)
        self._registry.register(_AtScrape(lambda: _filled(empty(), read())))

    async def sample_loop_lag(self) -> None:
        while True:
            due = time.monotonic() + _LAG_SAMPLE_SECONDS
            await asyncio.sleep(_LAG_SAMPLE_SECONDS)
            self._loop_lag.observe((), max(time.monotonic() - due, 0))

    def expect(self, backend: str) -> None:
        for series in (self._broken, self._rejections, self._retries):
            series[backend,] += 0

    def drift(self) -> None:
        self._drift[()] += 1

    def journal_dropped(self) -> None:
        self._dropped[()] += 1

    def reloaded(self, accepted: bool) -> None:
        self._reloads["ok" if accepted else "error",] += 1

    def looked_up(self, hit: bool) -> None:
        self._lookups["hit" if hit else "miss",] += 1

    def refused(self, route: str, status: int) -> None:
        """A request that never became an exchange."""
        self._requests[route, "other", "none", "error"] += 1
        self._errors["none", str(status)] += 1

    def observe(self, record: Record, route: str, model: str, backend: str) -> None:
        """`model` is a name that a backend has confirmed, or `other`; `backend` a configured one, or `none`."""
        self._requests[route, model, backend, record.outcome] += 1
        if record.key_name:
            self._callers[record.key_name,] += 1
        if record.retries:
            self._retries[backend,] += record.retries
        if record.error:
            self._errors[backend, str(record.error["status"])] += 1
            if record.status == 200:
                self._broken[backend,] += 1
            if record.error["code"] == "queue_full":
                self._rejections[backend,] += 1
        for repair in record.repairs:
            self._repairs[repair,] += 1
        for flag in record.flags:
            if flag in _DEGENERATE:
                self._degenerate[flag,] += 1
        if record.sampling and record.source == "live":
            self._observe_generation(record, model, backend)

    def _observe_generation(self, record: Record, model: str, backend: str) -> None:
        timings = record.timings
        self._injected[tuple(record.injected)] += 1
        if "queued" in timings:
            self._wait.observe((backend,), timings["queued"])
        if record.outcome != "cancelled":
            self._duration.observe((model, backend), timings["total"])
        if record.outcome != "ok":
            return
        if "first_output" in timings:
            self._first.observe((model, backend), timings["first_output"])
        if record.usage:
            count = record.usage["completion_tokens"]
            self._tokens[model, backend, "input"] += record.usage["prompt_tokens"]
            self._tokens[model, backend, "output"] += count
            if count > 1 and record.sent.get("stream") and "first_output" in timings:
                later = timings["total"] - timings["first_output"]
                self._per_token.observe((model, backend), later / (count - 1))

    def exposition(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)
