"""An answer that a backend is producing: each read runs through the pipeline and on to the listeners."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace

from samestream.config.schema import Config
from samestream.config.units import show_size
from samestream.core import jsonio
from samestream.core.errors import ApiError, internal_error
from samestream.core.events import Delta, Ending
from samestream.core.record import Raw, Record
from samestream.core.repair import Flag
from samestream.dialects.dialect import Dialect, Handling, Outgoing
from samestream.exchange.credentials import hide_credentials
from samestream.exchange.pipeline import Pipeline
from samestream.exchange.source import Source
from samestream.policy.plan import Plan
from samestream.repairs.loops import NAN_ADVICE
from samestream.upstream.backend import Backend
from samestream.upstream.call import Call, Message
from samestream.upstream.connection import Origin

# After a stop hit, a backend that is about to end anyway gets this long to send its usage.
_GRACE_SECONDS = 0.25


def encode(plan: Plan, dialect: Dialect, card: jsonio.Object | None = None) -> Outgoing:
    enforces_stops = bool(plan.text.stops) and not plan.text.echoed
    return dialect.encode(plan.request, Handling(enforces_stops, plan.thinks, plan.settings.on_loop != "flag"), card)


class Generation(Source):
    def __init__(
        self, plan: Plan, backend: Backend, dialect: Dialect, client: Mapping[str, str], config: Config, arrived: float
    ) -> None:
        super().__init__()
        self.outgoing = outgoing = encode(plan, dialect, backend.cards.get(plan.request.model))
        self.truncated: jsonio.Object | None = None
        self._dialect = dialect.name
        self._backend = backend
        self._config = config
        self._arrived = arrived
        self._most = config.limits.answer
        self._pipeline = Pipeline(dialect, outgoing.expected, plan.text, config.limits.event)
        self._message = Message("POST", outgoing.path, backend.headers(client), jsonio.dumps(outgoing.body))
        self._raw = Raw()
        self._retry_after: str | None = None
        self._call: Call | None = None
        self._grace: asyncio.TimerHandle | None = None
        self._turn = backend.pool.enter(self._dispatch)

    @property
    def worth_joining(self) -> bool:
        return not (self.ending and (self.ending.error or self._pipeline.notes.flags))

    def introduce(self, record: Record) -> None:
        record.dialect, record.truncated = self._dialect, self.truncated
        record.injected, record.ignored = self.outgoing.injected, self.outgoing.ignored

    def describe(self, record: Record) -> None:
        notes = self._pipeline.notes
        raw = self._raw  # which still grows, if other callers share this answer
        record.sent = self.outgoing.body
        record.raw = replace(raw, pieces=raw.pieces[:], times=raw.times[:]) if raw.status else None
        record.repairs, record.flags = (
            sorted(notes.repairs),
            sorted(notes.flags | ({Flag.truncated_prompt} if self.truncated else set())),
        )
        if Flag.nan_logits in notes.flags:
            record.advice = NAN_ADVICE
        if self.dispatched:
            record.timings["queued"] = round(self.dispatched - self._arrived, 6)

    def cancel(self) -> None:
        self._stop_backend()
        # Text that was held back belongs in the journal too.
        self.deltas += self._pipeline.close(ApiError(499, "cancelled"))[0]

    def pause(self) -> None:
        if self._call and len(self._listeners) == 1:
            self._call.pause()

    def resume(self) -> None:
        if self._call:
            self._call.resume()

    def _dispatch(self, origin: Origin) -> None:
        self.dispatched = time.monotonic()
        self._call = Call(origin, self._message, self, self._config.timeouts)

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._raw.status, self._raw.content_type = status, headers.get("content-type", "")
        self._retry_after = headers.get("retry-after")
        self._pipeline.decoder.begin(status, self._raw.content_type)

    def on_data(self, data: bytes) -> None:
        pipeline, now = self._pipeline, int((time.monotonic() - self._arrived) * 1000)
        self.size += len(data)
        if self.size > self._most:
            data = data[: self._most - self.size]
        self._raw.pieces.append(data)
        self._raw.times.append(now)
        if deltas := pipeline.feed(data):
            self._publish_at(deltas, now)
        if pipeline.ended:
            self._raw.complete = pipeline.decoder.ended
            self._end(None, finished=pipeline.decoder.done)
        elif self.size > self._most:
            message = f"the backend's answer is larger than limits.answer ({show_size(self._most)})"
            self._end(ApiError(502, message, "answer_too_large"), finished=False)
        elif self._call:
            self._call.producing = pipeline.producing
            if pipeline.normalizer.settled and not self._grace:
                enough = ApiError(502, "cut short")  # never shown: every choice has ended
                self._grace = asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._end, enough, False)

    def on_end(self, error: ApiError | None) -> None:
        self._raw.complete = error is None
        if error and error.code == "backend_unreachable":
            self._backend.unreachable()
        self._end(error, finished=not (error and error.status in (500, 504)))

    def _publish_at(self, deltas: list[Delta], now: int) -> None:
        for delta in deltas:
            delta.at = now
        self._publish(deltas)

    def _end(self, lost: ApiError | None, finished: bool) -> None:
        self._stop_backend(finished)
        try:
            deltas, ending = self._pipeline.close(lost)
        except Exception:
            deltas, ending = [], Ending(error=internal_error())
        if deltas:
            self._publish_at(deltas, int((time.monotonic() - self._arrived) * 1000))
        if ending.error:
            ending.error.retry_after = self._retry_after
            hide_credentials(self._message.headers, ending.error, self._raw)
        self.ending = ending
        self._changed()

    def _stop_backend(self, finished: bool = False) -> None:
        if self._grace:
            self._grace.cancel()
        if self._call:
            self._call.cancel(linger=finished)
            self._call = None
            if self.outgoing.abort and self._turn.origin and not finished and not self._pipeline.decoder.ended:
                path, body = self.outgoing.abort
                abort = Message("POST", path, self._message.headers, jsonio.dumps(body))
                self._backend.in_background(self._backend.tell(self._turn.origin, abort))
        self._turn.leave()
