"""One attempt to get an answer from a replica. Each read goes through a reader and on to the answer's callers."""

import asyncio
from abc import abstractmethod
from collections.abc import Coroutine, Mapping
from dataclasses import replace
from typing import Any, Protocol

from multidict import MultiMapping

from samestream.config.units import show_size
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, Retry
from samestream.core.events import Ending
from samestream.core.record import Raw
from samestream.core.tasks import offload
from samestream.exchange.answer import Answer, AnswerJob
from samestream.exchange.client import Incoming
from samestream.upstream.attempts import Attempts
from samestream.upstream.backend import Backend
from samestream.upstream.call import HttpCall, Message
from samestream.upstream.masking import hide_credentials
from samestream.upstream.origin import Origin
from samestream.upstream.pool import Lease, Placement

# After a stop string matches, a backend that is about to end anyway gets this long to send its usage.
_GRACE_SECONDS = 0.25


class AnswerReader(Protocol):
    producing: bool  # the backend has sent output
    satisfied: bool  # no more bytes are needed, except for the usage
    ended: bool  # no more bytes are needed

    @property
    def finished(self) -> bool:
        """Whether the backend has said that it has finished this request."""

    def begin(self, status: int, headers: Mapping[str, str]) -> None: ...
    def feed(self, data: bytes, at: int) -> list[Any]: ...
    def close(self, lost: ApiError | None, at: int) -> tuple[list[Any], Ending]: ...


class Forwarding(AnswerJob):
    _backend: Backend
    _reader: AnswerReader

    def __init__(self, answer: Answer, incoming: Incoming) -> None:
        super().__init__(answer)
        self._keeps_raw = True  # the raw bytes of an error are always kept
        self.raw = Raw()
        self.answer_headers: Mapping[str, str] = {}
        self._incoming = incoming
        self._arrived = incoming.arrived
        self._headers: dict[str, str] = {}
        self._lease: Lease | None = None
        self._call: HttpCall | None = None
        self._grace: asyncio.TimerHandle | None = None
        self._working = False  # the backend may still be working on the request

    @abstractmethod
    async def _prepare(self, attempts: Attempts, placement: Placement) -> None:
        """Sets `_headers`, and whatever else depends on the backend."""

    @abstractmethod
    async def _message(self) -> Message: ...

    @abstractmethod
    def _new_reader(self) -> AnswerReader: ...

    def _follow_up(self, replica: Origin) -> Coroutine[Any, Any, None] | None:
        """Requests that have to be made before the replica may serve another."""
        return None

    async def begin(self, attempts: Attempts) -> None:
        self._backend, self.raw, self.dispatched = attempts.backend, Raw(), None
        placement = Placement(self._incoming.key_name, attempts.failed)
        await self._prepare(attempts, placement)
        self._lease = await self._backend.pool.acquire(placement)
        if not self.answer.first_output:
            self._incoming.check_access(self._incoming.model)
        self.replica, self.dispatched = self._lease.replica, monotonic()
        self.answer.dispatched = self.answer.dispatched or self.dispatched

    async def send(self, new_connection: bool) -> Ending:
        assert self.replica
        backend = self._backend
        self._reader, self.raw, self.answer_headers, self.answer.size = self._new_reader(), Raw(), {}, 0
        self._most, self._working = backend.longest_answer, True
        self._call = HttpCall(self.replica, self, backend.timeouts)
        try:
            lost = await self._call.run(await self._message(), new_connection)
        except asyncio.CancelledError:
            await self._close_reader(ApiError(499, "cancelled"))
            raise
        finally:
            self._call = None
            if self._grace:
                self._grace.cancel()
        if lost and lost.retry is Retry.now:
            raise lost
        self.raw.complete = lost is None
        ending = await self._close_reader(lost)
        # A server that ended its answer or its connection has stopped. If the proxy hung up, the server needs an abort.
        server_ended = (
            lost.code in ("backend_connection_lost", "backend_unreachable") if lost else not self._reader.ended
        )
        self._working = not (server_ended or self._reader.finished)
        backend.credentials.note_status(self._incoming.headers, self.raw.status or 500)
        if not (error := ending.error):
            return ending
        error.retry_after = error.retry_after or self.answer_headers.get("retry-after")
        hide_credentials(self._headers, error, self.raw)
        if (status := self.raw.status) >= 500 and await backend.hosting.is_waking(
            status, {}, b"".join(self.raw.pieces)
        ):
            error.retry = Retry.after_waking
        raise error

    async def _close_reader(self, lost: ApiError | None) -> Ending:
        unread = 0 if self.producing else self.answer.size  # an answer that is not streamed is read only now
        now = monotonic()
        output, ending = await offload(unread, self._reader.close, lost, int((now - self._arrived) * 1000))
        self.usage = ending.usage
        if output:
            self.answer.publish(output, now)
        return ending

    def end(self) -> None:
        lease, self._lease, self.replica = self._lease, None, None
        if lease and lease.replica and (follow_up := self._follow_up(lease.replica)):
            self._backend.tasks.start(follow_up).add_done_callback(lambda _: lease.release())
        elif lease:
            lease.release()

    def pause(self, paused: bool) -> None:
        if self._call:
            self._call.pause(paused)

    def raw_so_far(self) -> Raw | None:
        raw = self.raw  # copied, because it still grows if other callers share the answer
        return (replace(raw, pieces=raw.pieces[:], times=raw.times[:]) if self._call else raw) if raw.status else None

    # Callbacks from the HTTP call.

    @property
    def producing(self) -> bool:
        return self._reader.producing

    def on_head(self, status: int, headers: MultiMapping[str]) -> None:
        self.raw.status, self.raw.content_type, self.answer_headers = status, headers.get("content-type", ""), headers
        self._keeps_raw |= status >= 300
        self._reader.begin(status, headers)

    def on_data(self, data: bytes, now: float) -> None:
        answer, reader, at = self.answer, self._reader, int((now - self._arrived) * 1000)
        answer.size += len(data)
        if too_large := answer.size > self._most:
            data = data[: self._most - answer.size]
        if self._keeps_raw:
            self.raw.pieces.append(data)
            self.raw.times.append(at)
        if output := reader.feed(data, at):
            answer.publish(output, now)
        if reader.satisfied or too_large:
            self._stop_reading(too_large)

    def _stop_reading(self, too_large: bool) -> None:
        assert self._call
        if self._reader.ended:
            self._call.stop(None, linger=self._reader.finished)
        elif too_large:
            message = f"the backend's answer is larger than limits.answer ({show_size(self._most)})"
            self._call.stop(ApiError(502, message, "answer_too_large", fault="proxy"))
        elif not self._grace:
            enough = ApiError(502, "cut short")  # never shown, because every choice has ended
            self._grace = asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._call.stop, enough)
