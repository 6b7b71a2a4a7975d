"""Where an answer's output goes while it is produced: into a buffer, or also to a streaming client."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, as_api_error
from samestream.core.record import Provenance
from samestream.core.tasks import LARGE, offload
from samestream.exchange.answer import Answer
from samestream.exchange.client import Responder

_SLICE = 256  # items of output that are written before other streams get their turn
_UNKNOWN = Provenance()


class Flow(Protocol):
    """What produces the output."""

    def pause(self, paused: bool) -> None: ...

    def stop(self, error: ApiError) -> None: ...


class Sink:
    """Keeps the output until the answer has ended. On its own, it serves a request that is not streamed."""

    def __init__(self) -> None:
        self.output: list[Any] = []
        self.size = 0  # of the output in bytes, as the backend sent it
        self.first_output: float | None = None
        self.provenance = _UNKNOWN
        self.flow: Flow | None = None

    @property
    def delivered(self) -> int:
        """How many items of output can no longer be taken back."""
        return 0

    def expect(self, provenance: Provenance) -> None:
        """Says where output is about to come from."""
        self.provenance = provenance

    def take(self, output: list[Any], now: float, size: int) -> None:
        self.first_output = self.first_output or now
        self.output += output
        self.size += size

    def rewind(self, kept: int) -> None:
        """Drops the output of a failed attempt, which has not been delivered."""
        assert self.delivered <= kept, "the client would get this output twice"
        del self.output[kept:]
        if not kept:
            self.first_output = None

    async def flush(self) -> None:
        """Returns when all output is on its way. Raises whatever kept it from the client."""

    def close(self) -> None:
        """Stops all writing."""


class ClientStream(Sink):
    """While the client keeps up, output goes to it straight from the backend's read, with no task switch.

    A short task does whatever has to wait: it sends the headers, and the output of a client that has fallen behind.
    """

    def __init__(
        self,
        client: Responder,
        begin: Callable[[Provenance], Awaitable[None]],
        encode: Callable[[list[Any]], bytes],
        keep_alive: tuple[float, Callable[[], bytes]] | None = None,
        keeps_output: bool = True,
    ) -> None:
        """`begin` sends the headers. `keep_alive` is the longest silence in seconds, and what to send after it."""
        super().__init__()
        self._client = client
        self._begin = begin
        self._encode = encode
        self._keep_alive = keep_alive
        self._keeps_output = keeps_output
        self._taken = 0
        self._backlog: list[Any] = []
        self._backlog_size = 0
        self._direct = False
        self._wrote = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._writer: asyncio.Task[None] | None = None
        self._failure: ApiError | None = None

    @property
    def delivered(self) -> int:
        return self._taken

    def expect(self, provenance: Provenance) -> None:
        """Keep-alives begin here, so that a request that waits in the queue can still get an error status."""
        self.provenance = provenance
        if self._keep_alive and not self._timer:
            self._wrote = monotonic()
            self._timer = asyncio.get_running_loop().call_later(self._keep_alive[0], self._check_silence)

    def take(self, output: list[Any], now: float, size: int) -> None:
        self._taken += len(output)
        self.size += size
        if self._keeps_output:
            self.output += output
        if self._direct and size < LARGE:
            try:
                if data := self._encode(output):  # an encoder may hold things back
                    self._wrote = now
                    if not self._client.write(data):
                        self._start_writer(congested=True)
            except Exception as error:
                self._fail(error)
        elif not self._failure:
            self.first_output = self.first_output or now
            self._backlog += output
            self._backlog_size += size
            self._start_writer()

    async def flush(self) -> None:
        if self._writer:
            await self._writer
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._direct = False
        if self._timer:
            self._timer.cancel()
        if self._writer:
            self._writer.cancel()

    def _check_silence(self) -> None:
        assert self._keep_alive
        longest, message = self._keep_alive
        left = self._wrote + longest - monotonic()
        if left <= 0.001:
            left = longest
            if not (self._writer or self._failure):
                self._start_writer(first=message())
        self._timer = asyncio.get_running_loop().call_later(left, self._check_silence)

    def _start_writer(self, first: bytes = b"", congested: bool = False) -> None:
        self._direct = False
        if not self._writer:
            self._writer = asyncio.create_task(self._write_backlog(first, congested))

    async def _write_backlog(self, first: bytes, congested: bool) -> None:
        try:
            if congested:
                await self._drain()
            await self._write(first)
            while self._backlog:
                await self._write_slice()
            self._direct = self._client.begun and self.first_output is not None
        except Exception as error:
            self._fail(error)
        finally:
            self._writer = None
            self._pause(False)

    async def _write_slice(self) -> None:
        output = self._backlog[:_SLICE]
        # A few items may be a whole answer of megabytes, which a backend sent unstreamed.
        size = self._backlog_size * len(output) // len(self._backlog)
        del self._backlog[:_SLICE]
        self._backlog_size -= size
        if self._backlog or size >= LARGE:
            self._pause(True)
        await self._write(await offload(size, self._encode, output))
        if self._backlog:
            await asyncio.sleep(0)

    async def _write(self, data: bytes) -> None:
        if not data:
            return
        if not self._client.begun:
            await self._begin(self.provenance)
        self._wrote = monotonic()
        if not self._client.write(data):
            await self._drain()

    async def _drain(self) -> None:
        self._pause(True)
        await self._client.drain()

    def _pause(self, paused: bool) -> None:
        if self.flow:
            self.flow.pause(paused)

    def _fail(self, error: Exception) -> None:
        self._direct = False
        self._failure = as_api_error(error)
        if self.flow:
            self.flow.stop(self._failure)


async def flushed(answer: Answer, sink: Sink) -> Answer:
    """Waits until the client has all output but the ending. Returns the answer, with an error if that failed."""
    error = answer.ending.error
    try:
        if not (error and error.cancelled):
            await sink.flush()
    except (Exception, asyncio.CancelledError) as problem:
        return answer.failed(problem)
    finally:
        sink.close()
    return answer
