"""Sends one request to one replica. Each read of the answer goes through a reader and on to a sink."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from multidict import MultiMapping

from samestream.config.units import show_size
from samestream.core.attempt import Raw
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, cancellation
from samestream.core.events import Ending
from samestream.core.tasks import offload
from samestream.exchange.client import Incoming
from samestream.exchange.sinks import Sink
from samestream.exchange.steps import Reply
from samestream.upstream.backend import Backend
from samestream.upstream.call import HttpCall, Message, StaleConnection
from samestream.upstream.credentials import raw_without_credentials, without_credentials
from samestream.upstream.replica import Replica

# After a stop string matches, a backend that is about to end anyway gets this long to send its usage.
_GRACE_SECONDS = 0.25
_CLAIM_STEP = 4096  # bytes of an answer


class AnswerReader(Protocol):
    producing: bool  # the backend has sent output
    satisfied: bool  # no more bytes are needed, except for the usage
    ended: bool  # no more bytes are needed
    memory: int  # about how many bytes it has taken for the answer so far

    @property
    def finished(self) -> bool:
        """Whether the backend has said that it has finished this request."""

    def begin(self, status: int, headers: Mapping[str, str]) -> None: ...

    def feed(self, data: bytes, at: int) -> list[Any]: ...

    def close(self, lost: ApiError | None, at: int) -> tuple[list[Any], Ending]: ...


class Hop(NamedTuple):
    """The way of one attempt: from a client to a replica, and back through a reader to a sink."""

    incoming: Incoming
    backend: Backend
    replica: Replica
    reader: AnswerReader
    sink: Sink
    keeps_raw: bool = True  # the raw bytes of an error are always kept


async def send(message: Message, hop: Hop, new_connection: bool) -> Reply:
    """Returns once the answer has ended. A failure, even the client's leaving, is part of the reply."""
    incoming, backend, replica, reader, sink, _ = hop
    dispatched = monotonic()
    headers = message.headers
    receiver = _Receiver(hop)
    sink.flow = receiver.call
    running = receiver.call.run(message, new_connection)
    del message  # a stream may last for minutes, and its request is not needed again
    try:
        lost = await running
    except asyncio.CancelledError:
        lost = cancellation()
    finally:
        sink.flow = None
        receiver.close()

    raw = receiver.raw
    raw.complete = lost is None
    unread = 0 if reader.producing else receiver.size  # an answer that is not streamed is read only now
    ended = monotonic()
    output, ending = await offload(unread, reader.close, lost, int((ended - incoming.arrived) * 1000))
    if output:
        sink.take(output, ended, unread)

    # Neither of these says anything about the replica.
    is_unanswered = bool(lost and (lost.cancelled or isinstance(lost, StaleConnection)))
    error = lost if is_unanswered else ending.error
    waking = False
    if error and not is_unanswered:
        error = without_credentials(error, headers).replace(retry_after=error.retry_after or receiver.retry_after)
        raw = raw_without_credentials(raw, headers)
        waking = raw.status >= 500 and await backend.hosting.is_waking(raw.status, {}, b"".join(raw.pieces))
    if error:
        ending = Ending(usage=ending.usage, error=error)
    if raw.status:
        backend.credentials.note_status(incoming.headers, raw.status)
    if not (waking or is_unanswered):
        backend.report(replica, error)
    still_working = not (_server_ended(lost, reader) or reader.finished)
    return Reply(
        ending, ended, replica.url, dispatched, raw if raw.status else None, reader.producing, waking, still_working
    )


def _server_ended(lost: ApiError | None, reader: AnswerReader) -> bool:
    """Whether it was the server that ended the answer or the connection."""
    if lost:
        return lost.code in ("backend_connection_lost", "backend_unreachable")
    return not reader.ended


class _Receiver:
    """Gets the callbacks of one HTTP call."""

    def __init__(self, hop: Hop) -> None:
        self.call = HttpCall(hop.replica, self, hop.backend.timeouts)
        self.raw = Raw()
        self.size = 0
        self.retry_after: str | None = None
        self._reader = hop.reader
        self._sink = hop.sink
        self._keeps_raw = hop.keeps_raw
        self._arrived = hop.incoming.arrived
        self._most = hop.backend.longest_answer
        self._claim = hop.incoming.claim
        self._claimed = hop.reader.memory
        self._unchecked_until = min(self._most, _CLAIM_STEP) if self._claim else self._most
        self._grace: asyncio.TimerHandle | None = None

    @property
    def producing(self) -> bool:
        return self._reader.producing

    def on_head(self, status: int, headers: MultiMapping[str]) -> None:
        self.raw.status = status
        self.raw.content_type = headers.get("content-type", "")
        if status >= 300:
            self._keeps_raw = True
            self.retry_after = headers.get("retry-after")
        self._reader.begin(status, headers)

    def on_data(self, data: bytes, now: float) -> None:
        at = int((now - self._arrived) * 1000)
        size = len(data)
        self.size += size
        is_due = self.size > self._unchecked_until
        if is_due and self.size > self._most:
            data = data[: self._most - self.size]
        if self._keeps_raw:
            self.raw.pieces.append(data)
            self.raw.times.append(at)
        if output := self._reader.feed(data, at):
            self._sink.take(output, now, size)
        if self._reader.satisfied:
            self._stop_reading()
        if is_due:
            self._check_size()

    def close(self) -> None:
        del self.call  # breaks a reference cycle, so that both are freed at once
        if self._grace:
            self._grace.cancel()

    def _check_size(self) -> None:
        """Raises ApiError, which ends the call."""
        if self.size > self._most:
            message = f"the backend's answer is larger than limits.answer ({show_size(self._most)})"
            raise ApiError(502, message, "answer_too_large", fault="proxy")
        if self._claim and self._keeps_raw:
            needed = self.size + self._reader.memory
            self._claim.grow_with(self.call, needed - self._claimed)
            self._claimed = needed
        self._unchecked_until = min(self._most, self.size + _CLAIM_STEP)

    def _stop_reading(self) -> None:
        if self._reader.ended:
            self.call.stop(None, linger=self._reader.finished)
        elif not self._grace:
            enough = ApiError(502, "cut short")  # never shown, because every choice has ended
            self._grace = asyncio.get_running_loop().call_later(_GRACE_SECONDS, self.call.stop, enough)
