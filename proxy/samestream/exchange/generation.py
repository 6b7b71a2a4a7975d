"""An answer that a backend is producing: each read runs through the pipeline and on to the listeners."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace

from samestream.config.schema import Config
from samestream.config.units import show_size
from samestream.core import jsonio
from samestream.core.errors import ApiError, internal_error
from samestream.core.events import Ending
from samestream.core.record import Raw, Record
from samestream.core.repair import Flag
from samestream.dialects.dialect import Dialect, Handling, Outgoing
from samestream.dialects.script import Script
from samestream.exchange.delivery import Delivery
from samestream.exchange.lane import Lane
from samestream.exchange.pipeline import Pipeline
from samestream.exchange.source import Source
from samestream.policy.plan import Plan
from samestream.repairs.loops import NAN_ADVICE
from samestream.upstream.backend import Backend
from samestream.upstream.call import Call, Message
from samestream.upstream.connection import Origin
from samestream.upstream.credentials import hide_credentials
from samestream.upstream.pool import Wish

# After a stop hit, a backend that is about to end anyway gets this long to send its usage.
_GRACE_SECONDS = 0.25


def encode(plan: Plan, dialect: Dialect, card: jsonio.Object | None = None) -> Outgoing:
    memo = plan.request.memo
    if Handling not in memo:
        enforces_stops = bool(plan.text.stops) and not plan.text.echoed
        memo[Handling] = Handling(enforces_stops, plan.thinks, plan.settings.on_loop != "flag")
    return dialect.encode(plan.request, memo[Handling], card)


class Generation(Source):
    live = True

    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        dialect: Dialect,
        client: Mapping[str, str],
        config: Config,
        arrived: float,
        wish: Wish,
    ) -> None:
        super().__init__()
        self.outgoing = outgoing = encode(plan, dialect, backend.cards.get(plan.request.model))
        self.truncated: jsonio.Object | None = None
        self.origin: Origin | None = None
        self._dialect = dialect.name
        self._backend = backend
        self._config = config
        self._arrived = arrived
        self._most = config.limits.answer
        self._reading = dialect, outgoing.expected, plan.text, config.limits.event
        self._pipeline = Pipeline(*self._reading)
        self._headers = backend.headers(client)
        self._raw = Raw()
        self._lane: Lane | None = None
        self._answer_headers: Mapping[str, str] = {}
        self._call: Call | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None  # the wait before another try, or the grace after a stop hit
        self._turn = backend.pool.enter(self._dispatch, wish)

    @property
    def worth_joining(self) -> bool:
        if not (ending := self.ending):
            return True
        lacks_choices = len(ending.finishes) < self.outgoing.expected.choices and not self._pipeline.decoder.done
        return not (ending.error or self._pipeline.notes.flags or lacks_choices)

    def introduce(self, record: Record) -> None:
        record.dialect, record.truncated = self._dialect, self.truncated
        record.injected, record.ignored = self.outgoing.injected, self.outgoing.ignored

    def describe(self, record: Record) -> None:
        notes = self._pipeline.notes
        raw = self._raw
        if not self.ending:  # it still grows, if other callers share this answer
            raw = replace(raw, pieces=raw.pieces[:], times=raw.times[:])
        record.sent, record.raw = self.outgoing.body, raw if raw.status else None
        if notes.repairs:
            record.repairs = sorted(notes.repairs)
        if notes.flags or self.truncated:
            record.flags = sorted(notes.flags | {Flag.truncated_prompt} if self.truncated else notes.flags)
            record.advice = NAN_ADVICE if Flag.nan_logits in notes.flags else ""
        if self.dispatched:
            record.timings["queued"] = round((self.dispatched - self._arrived) * 1e6) / 1e6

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
        self.dispatched, self.origin = time.monotonic(), origin
        if self.outgoing.before:
            self._preparing = asyncio.create_task(self._prepare(self.outgoing.before, origin))
        else:
            self._send(origin)

    async def _prepare(self, script: Script[None], origin: Origin) -> None:
        try:
            await self._backend.run(script, self._headers, origin)
        except Exception as error:
            self._preparing = None
            self._end(error if isinstance(error, ApiError) else internal_error(), finished=False)
        else:
            self._preparing = None
            self._send(origin)

    def _send(self, origin: Origin) -> None:
        outgoing, self._timer = self.outgoing, None
        body = jsonio.dumps(outgoing.body) if outgoing.method == "POST" else b""
        self._call = Call(
            origin, Message(outgoing.method, outgoing.path, self._headers, body), self, self._config.timeouts
        )

    def _tries_again(self) -> bool:
        """After a refusal that means the wrong route, or a model that is still waking."""
        raw, outgoing, wait = self._raw, self.outgoing, None
        if raw.status in (404, 405) and outgoing.other_path:
            outgoing.path, outgoing.other_path, wait = outgoing.other_path, None, 0.0
        elif raw.status >= 500 and self.dispatched:
            body = b"".join(raw.pieces)
            wait = self._backend.hosting.wait_before_retry(raw.status, self._answer_headers, body, self.dispatched)
        if wait is None or not self._turn.origin:
            return False
        self._call, self._raw, self._pipeline = None, Raw(), Pipeline(*self._reading)
        self._timer = asyncio.get_running_loop().call_later(wait, self._send, self._turn.origin)
        return True

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._raw.status, self._raw.content_type = status, headers.get("content-type", "")
        self._answer_headers = headers
        self._pipeline.decoder.begin(status, headers)

    @property
    def producing(self) -> bool:
        return self._pipeline.producing

    def on_data(self, data: bytes, now: float) -> None:
        self.size += len(data)
        at = int((now - self._arrived) * 1000)
        if self._lane:
            if self._lane.carry(data, at):
                return
            self.close_lane()
        if too_large := self.size > self._most:
            data = data[: self._most - self.size]
        self._raw.pieces.append(data)
        self._raw.times.append(at)
        if deltas := self._pipeline.feed(data, at):
            self._publish(deltas)
        if self._pipeline.satisfied or too_large:
            self._wind_up()
        elif self._pipeline.repeating and isinstance(client := self.lone_client(), Delivery):
            self._lane = Lane.open(self._pipeline, client.encoder, client.write, self._most - self.size)

    def close_lane(self) -> None:
        lane, self._lane = self._lane, None
        if lane:
            self.deltas += lane.close(self._raw)

    def _wind_up(self) -> None:
        pipeline = self._pipeline
        if pipeline.ended:
            self._raw.complete = pipeline.decoder.ended
            self._end(None, finished=pipeline.decoder.done)
        elif self.size > self._most:
            message = f"the backend's answer is larger than limits.answer ({show_size(self._most)})"
            self._end(ApiError(502, message, "answer_too_large"), finished=False)
        elif self._call and not self._timer:
            enough = ApiError(502, "cut short")  # never shown: every choice has ended
            self._timer = asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._end, enough, False)

    def on_end(self, error: ApiError | None) -> None:
        self._raw.complete = error is None
        if not error and self._raw.status >= 400 and self._tries_again():
            return
        self._end(error, finished=not (error and error.status in (500, 504)))

    def _end(self, lost: ApiError | None, finished: bool) -> None:
        try:
            self.close_lane()
            deltas, ending = self._pipeline.close(lost)
        except Exception:
            deltas, ending = [], Ending(error=internal_error())
        if self.origin:  # before the turn passes on, so that the next in the queue avoids a dead replica
            self._backend.report(self.origin, ending.error)
        self._stop_backend(finished)
        if deltas:
            now = int((time.monotonic() - self._arrived) * 1000)
            for delta in deltas:
                delta.at = now
            self._publish(deltas)
        if ending.error:
            ending.error.retry_after = ending.error.retry_after or self._answer_headers.get("retry-after")
            hide_credentials(self._headers, ending.error, self._raw)
        self.ending = ending
        self._changed()

    def _stop_backend(self, finished: bool = False) -> None:
        """`finished`: the backend is doing no more work on this."""
        if self._timer:
            self._timer.cancel()
        if self._preparing:
            self._preparing.cancel()
        abandons = bool(self._call or self.outgoing.before) and not (
            finished or self._pipeline.decoder.reported_failure
        )
        if self._call:
            self._call.cancel(linger=finished)
            self._call = None
        if self._turn.origin and (self._preparing or self.outgoing.after or (abandons and self.outgoing.abort)):
            self._backend.in_background(self._tidy_up(self._turn.origin, abandons))
        else:
            self._turn.leave()

    async def _tidy_up(self, origin: Origin, abandons: bool) -> None:
        """Keeps the turn meanwhile, so that the next request finds the server as it should."""
        try:
            if self._preparing:
                await asyncio.wait([self._preparing])
            if abandons and self.outgoing.abort:
                path, body = self.outgoing.abort
                with contextlib.suppress(ApiError):
                    await self._backend.tell(origin, Message("POST", path, self._headers, jsonio.dumps(body)))
            if self.outgoing.after:
                await self._backend.run(self.outgoing.after, self._headers, origin)
        finally:
            self._turn.leave()
