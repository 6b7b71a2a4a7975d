"""Prometheus metrics. They are updated once an exchange, never once a token."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from samestream import __version__
from samestream.core.record import Record
from samestream.core.repair import Flag, Repair

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# The buckets of OpenTelemetry's gen_ai.server.* metrics.
_DURATION = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92)
_FIRST_TOKEN = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0)
_PER_TOKEN = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5)
_DEGENERATE = (Flag.loop, Flag.empty)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(namespace="samestream", registry=self._registry)
        self._requests = self._counter(
            "requests", "Requests, by how they ended.", "route", "model", "backend", "outcome"
        )
        self._errors = self._counter("errors", "Failed requests, by HTTP status.", "backend", "status")
        self._tokens = self._counter("tokens", "Tokens, as backends counted them.", "model", "backend", "type")
        self._repairs = self._counter("repairs", "Answers that needed a repair.", "repair")
        self._degenerate = self._counter("degenerate_outputs", "Answers that looped or were empty.", "kind")
        self._duration = self._histogram("request_duration", "From arrival to the answer's end.", _DURATION)
        self._first = self._histogram("time_to_first_token", "From arrival to the first output.", _FIRST_TOKEN)
        self._per_token = self._histogram("time_per_output_token", "Mean time of each later token.", _PER_TOKEN)
        self._lookups = self._counter("journal_lookups", "Requests in pin or offline mode.", "result")
        self._callers = self._counter("key_requests", "Requests, by the name of their key.", "key")
        self._retries = self._counter("retries", "Further tries, fallbacks included.", "backend")
        self._reloads = self._counter("config_reloads", "Reloads of the configuration.", "result")
        self.drift = self._counter("drift", "Answers that differ from the last to the same request.")
        self.journal_dropped = self._counter("journal_dropped", "Exchanges that were never written.")
        self.in_flight = self._gauge("requests_in_flight", "Requests being served.")
        self._gauge("build_info", "The running version.", "version").labels(__version__).set(1)
        # A series that appears with its first event hides that event from rate().
        for repair in Repair:
            self._repairs.labels(repair)
        for kind in _DEGENERATE:
            self._degenerate.labels(kind)
        self._reloads.labels("error")

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"samestream_{name}", meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"samestream_{name}", meaning, labels, registry=self._registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        labels = ("model", "backend")
        return Histogram(f"samestream_{name}_seconds", meaning, labels, buckets=buckets, registry=self._registry)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Adds a gauge that is read at each scrape."""
        self._gauge(name, meaning).set_function(read)

    def reloaded(self, accepted: bool) -> None:
        self._reloads.labels("ok" if accepted else "error").inc()

    def looked_up(self, hit: bool) -> None:
        self._lookups.labels("hit" if hit else "miss").inc()

    def refused(self, route: str, status: int) -> None:
        """A request that never became an exchange."""
        self._requests.labels(route, "other", "none", "error").inc()
        self._errors.labels("none", status).inc()

    def observe(self, record: Record, route: str, model: str, backend: str) -> None:
        """`model` is a name that a backend has confirmed, or `other`; `backend` a configured one, or `none`."""
        timings = record.timings
        self._requests.labels(route, model, backend, record.outcome).inc()
        if record.key_name:
            self._callers.labels(record.key_name).inc()
        if record.retries:
            self._retries.labels(backend).inc(record.retries)
        if record.error:
            self._errors.labels(backend, record.error["status"]).inc()
        for repair in record.repairs:
            self._repairs.labels(repair).inc()
        for flag in record.flags:
            if flag in _DEGENERATE:
                self._degenerate.labels(flag).inc()
        if not record.sampling or record.source != "live" or record.outcome == "cancelled":
            return
        self._duration.labels(model, backend).observe(timings["total"])
        if record.outcome != "ok":
            return
        if "first_output" in timings:
            self._first.labels(model, backend).observe(timings["first_output"])
        if record.usage:
            count = record.usage["completion_tokens"]
            self._tokens.labels(model, backend, "input").inc(record.usage["prompt_tokens"])
            self._tokens.labels(model, backend, "output").inc(count)
            if count > 1 and record.sent.get("stream") and "first_output" in timings:
                later = timings["total"] - timings["first_output"]
                self._per_token.labels(model, backend).observe(later / (count - 1))

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
