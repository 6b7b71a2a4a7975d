"""Prometheus metrics. They are updated per exchange or read at a scrape, never updated per token."""

import asyncio
import collections
import functools
import typing
from collections.abc import Callable, Iterator, Mapping

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from samestream import __version__
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.record import Record
from samestream.core.repair import ROUTINE_REPAIRS, Fit, Flag, Repair
from samestream.diff.answers import Verdict

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# The buckets of OpenTelemetry's gen_ai.server.* metrics.
_DURATION = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92)
_FIRST_TOKEN = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0)
_PER_TOKEN = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5)
_QUEUE_WAIT = (0.001, 0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_LOOP_LAG = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
_LAG_SAMPLE_SECONDS = 0.25
_DEGENERATE = (Flag.loop, Flag.empty, Flag.unknown_tool, Flag.invalid_json, Flag.schema_mismatch, Flag.missing_call)

Series = Mapping[tuple[str, ...], float]  # by the values of their labels

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class _GaugesAtScrape(Collector):
    """Metrics whose series come and go, such as those of replicas."""

    def __init__(self, name: str, meaning: str, labels: list[str], read: Callable[[], Series]) -> None:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        self._new_family = functools.partial(kind, name, meaning, None, labels)
        self._read = read

    def collect(self) -> Iterator[Metric]:
        family = self._new_family()
        for labels, value in self._read().items():
            family.add_metric(labels, value)
        yield family


class _Fixed(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def merged(pages: Mapping[str, bytes]) -> bytes:
    """The workers' metrics on one page. A label keeps them apart, so that one worker's restart resets no sum."""
    families: dict[str, Metric] = {}
    for worker, page in pages.items():
        for family in text_string_to_metric_families(page.decode()):
            samples = [one._replace(labels=one.labels | {"worker": worker}) for one in family.samples]
            family.samples = []
            families.setdefault(family.name, family).samples += samples
    return prometheus_client.generate_latest(_Fixed(list(families.values())))


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(namespace="samestream", registry=self._registry)
        counter = self._counter
        histogram = self._histogram
        each = ("model", "backend")
        self._requests = counter("requests", "Requests, by how they ended.", "route", *each, "outcome")
        self._errors = counter("errors", "Failed requests, by HTTP status.", "backend", "status")
        self._faults = counter("faults", "Failed requests, by who was at fault.", "backend", "fault")
        self._broken = counter("broken_streams", "Streams that ended in an error event.", "backend")
        self._rejections = counter("queue_rejections", "Requests refused by a full queue.", "backend")
        self._tokens = counter("tokens", "Tokens, as backends counted them.", *each, "type")
        self._repairs = counter("repairs", "Answers that needed a repair.", "repair")
        self._model_repairs = counter("model_repairs", "The same by model, without routine ones.", "model", "repair")
        self._fitted = counter("fitted_requests", "Requests that this fitting rule changed.", "rule")
        self._injected = counter("injected_defaults", "Requests that were given this parameter.", "parameter")
        # Most requests get the same ten defaults, so each set is tallied and added at the next scrape.
        self._injections: collections.Counter[tuple[str, ...]] = collections.Counter()
        self._degenerate = counter("degenerate_outputs", "Answers that looped, were empty or were not valid.", "kind")
        self._lookups = counter("journal_lookups", "Requests in pin or offline mode.", "result")
        self._callers = counter("key_requests", "Requests, by the name of their key.", "key")
        self._key_tokens = counter("key_tokens", "Tokens, by the name of their key.", "key", "type")
        self._limited = counter("key_rate_limited", "Requests refused by their key's limits.", "key")
        self._key_rejections = counter("key_queue_rejections", "Requests refused by a full queue.", "key")
        self._retries = counter("retries", "Further tries, fallbacks included.", "backend")
        self._reloads = counter("config_reloads", "Reloads of the configuration.", "result")
        self.resumed = counter("resumed_streams", "Answers that broke off and were tried again.", "backend", "result")
        self.tool_calls = counter("tool_calls", "Tool calls that models made, by their check.", "model", "result")
        self.shadow_compared = counter("shadow_comparisons", "Shadow copies, by verdict.", "backend", "verdict")
        self.shadow_skipped = counter("shadow_skipped", "Copies left out because the backend was busy.", "backend")
        self._drift = counter("drift", "Answers that differ from the last to the same request.")()
        self._cached = counter("cached_prompt_tokens", "Prompt tokens that a backend had in its cache.", *each)
        self._cache_breaks = counter("cache_breaks", "Turns that do not extend their parent's prompt.", "reason")
        self.journal_dropped = counter("journal_dropped", "Exchanges that were never written.")()
        self._duration = histogram("request_duration", "From arrival to the answer's end.", _DURATION, *each)
        self._first = histogram("time_to_first_token", "From arrival to a stream's first output.", _FIRST_TOKEN, *each)
        self._per_token = histogram("time_per_output_token", "Mean time of each later token.", _PER_TOKEN, *each)
        self._wait = histogram("queue_wait", "From arrival until a replica took it.", _QUEUE_WAIT, "backend")
        self._held = histogram("held", "How long a turn waited for room in a cache.", _QUEUE_WAIT, "backend")
        self._key_wait = histogram("key_queue_wait", "The queue wait, by the name of the key.", _QUEUE_WAIT, "key")
        self._key_first = histogram("key_time_to_first_output", "From arrival to the first output.", _DURATION, "key")
        self._models: set[str] = set()  # those whose series exist
        self._loop_lag = histogram("event_loop_lag", "How late a timer fired.", _LOOP_LAG)
        self.watch_each("build_info", "The running version.", ["version"], lambda: {(__version__,): 1})
        # A series that appears only with its first event hides that event from rate().
        for series, values in (
            (self._repairs, tuple(Repair)),
            (self._fitted, tuple(Fit)),
            (self._degenerate, _DEGENERATE),
            (self._cache_breaks, ("model", "tools", "system", "history", "thoughts", "replica")),
            (self._reloads, ("ok", "error")),
            (self._lookups, ("hit", "miss")),
        ):
            for value in values:
                series(value)

    def _counter(self, name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
        """Returns a function from label values to their series.

        Lookups are cached, because `Counter.labels` is slow.
        """
        counter = Counter(f"samestream_{name}", meaning, labels, registry=self._registry)
        return functools.cache(counter.labels) if labels else lambda: counter

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Callable[..., Histogram]:
        histogram = Histogram(f"samestream_{name}_seconds", meaning, labels, registry=self._registry, buckets=buckets)
        return functools.cache(histogram.labels) if labels else lambda: histogram

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Adds a gauge that is read at each scrape."""
        Gauge(f"samestream_{name}", meaning, registry=self._registry).set_function(read)

    def watch_each(self, name: str, meaning: str, labels: list[str], read: Callable[[], Series]) -> None:
        self._registry.register(_GaugesAtScrape(f"samestream_{name}", meaning, labels, read))

    async def sample_loop_lag(self) -> None:
        while True:
            due = monotonic() + _LAG_SAMPLE_SECONDS
            await asyncio.sleep(_LAG_SAMPLE_SECONDS)
            self._loop_lag().observe(max(monotonic() - due, 0))

    def expect(self, backend: str, shadow: bool) -> None:
        for series in (self._broken, self._rejections, self._retries, self._held):
            series(backend)
        for result in ("continued", "repeated", "diverged", "failed", "cancelled"):
            self.resumed(backend, result)
        if shadow:
            self.shadow_skipped(backend)
            for verdict in typing.get_args(Verdict):
                self.shadow_compared(backend, verdict)

    def expect_key(self, name: str) -> None:
        for series in (self._callers, self._limited, self._key_rejections, self._key_wait, self._key_first):
            series(name)

    def _expect_model(self, model: str) -> None:
        self._models.add(model)
        for result in ("valid", Flag.unknown_tool, Flag.invalid_json, Flag.schema_mismatch):
            self.tool_calls(model, result)
        for repair in set(Repair) - ROUTINE_REPAIRS:
            self._model_repairs(model, repair)

    def committed(self, record: Record) -> None:
        """Counts what only the journal can tell, by comparing an exchange with earlier ones."""
        if record.drifted_from:
            self._drift.inc()
        if record.cache_break:
            self._cache_breaks(record.cache_break["reason"]).inc()

    def reloaded(self, whole: bool) -> None:
        self._reloads("ok" if whole else "error").inc()

    def looked_up(self, hit: bool) -> None:
        self._lookups("hit" if hit else "miss").inc()

    def refused(self, route: str, error: ApiError, key_name: str) -> None:
        """Counts a request that was refused before it became an exchange."""
        self._requests(route, "other", "none", "error").inc()
        self._failed("none", error)
        if error.code == "rate_limit_exceeded":
            self._limited(key_name).inc()

    def _failed(self, backend: str, error: ApiError) -> None:
        self._errors(backend, error.status).inc()
        self._faults(backend, error.fault).inc()
        if error.code == "queue_full":
            self._rejections(backend).inc()

    def observe(
        self, record: Record, route: str, model: str, backend: str, streamed: bool, error: ApiError | None
    ) -> None:
        """`model` is a name that a backend lists, or `other`. `backend` is a configured name, or `none`."""
        self._requests(route, model, backend, record.outcome).inc()
        if record.key_name:
            self._callers(record.key_name).inc()
        if record.retries:
            self._retries(backend).inc(record.retries)
        if error:
            self._failed(backend, error)
            if error.code == "queue_full" and record.key_name:
                self._key_rejections(record.key_name).inc()
            if record.status == 200:
                self._broken(backend).inc()
        for repair in record.repairs:
            self._repairs(repair).inc()
        for flag in record.flags:
            if flag in _DEGENERATE:
                self._degenerate(flag).inc()
        if (work := record.tokens) and record.source == "live":
            for kind, field in (("input", "prompt_tokens"), ("output", "completion_tokens")):
                self._tokens(model, backend, kind).inc(work[field])
                if record.key_name:
                    self._key_tokens(record.key_name, kind).inc(work[field])
        if record.is_generation and record.source == "live":
            self._observe_generation(record, model, backend, streamed)

    def _observe_generation(self, record: Record, model: str, backend: str, streamed: bool) -> None:
        timings = record.timings
        if model not in self._models:
            self._expect_model(model)
        for repair in record.repairs:
            if repair not in ROUTINE_REPAIRS:
                self._model_repairs(model, repair).inc()
        for name in record.fitted:
            self._fitted(name).inc()
        self._injections[tuple(record.injected)] += 1
        if "queued" in timings:
            self._wait(backend).observe(timings["queued"])
        if "held" in timings:
            self._held(backend).observe(timings["held"])
        if record.key_name and "queued" in timings:
            self._key_wait(record.key_name).observe(timings["queued"])
        if record.key_name and "first_output" in timings:
            self._key_first(record.key_name).observe(timings["first_output"])
        if record.outcome != "cancelled":
            self._duration(model, backend).observe(timings["total"])
        if record.outcome != "ok":
            return
        if streamed and "first_output" in timings:
            self._first(model, backend).observe(timings["first_output"])
        if record.usage:
            if (cached := record.cached_tokens) is not None:
                self._cached(model, backend).inc(cached)
            count = record.usage["completion_tokens"]
            if count > 1 and record.sent.get("stream") and "first_output" in timings:
                self._per_token(model, backend).observe((timings["total"] - timings["first_output"]) / (count - 1))

    def exposition(self) -> bytes:
        for names, requests in self._injections.items():
            for name in names:
                self._injected(name).inc(requests)
        self._injections.clear()
        return prometheus_client.generate_latest(self._registry)
