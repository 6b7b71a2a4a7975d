"""One client's connection. Its task gives the requests to a handler, one after another."""

import asyncio
import typing
from collections.abc import Awaitable, Callable

from samestream.core.bell import Bell
from samestream.server.requests import HttpRequest, RequestReader
from samestream.server.traffic import Traffic

# It says whether the connection can carry another request.
Handler = Callable[["Inbound", HttpRequest], Awaitable[bool]]
_READ_AHEAD = 1 << 18  # bytes that no handler has asked for


class Inbound(asyncio.Protocol):
    transport: asyncio.Transport
    _task: asyncio.Task[None]

    def __init__(self, handler: Handler, traffic: Traffic) -> None:
        self.answered = 0
        self.congested = False  # the client is behind with its reading
        self.bell = Bell()  # rings when bytes arrive, and when it has caught up
        self._handler = handler
        self.traffic = traffic
        self._reader = RequestReader()
        self._ahead = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = typing.cast(asyncio.Transport, transport)
        self._task = asyncio.create_task(self._serve())
        self.traffic.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.traffic.connections.discard(self)
        self._reader.close()
        self._task.cancel()
        self.bell.ring()  # which stops its timer
        del self._task  # its traceback refers back to this connection

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        if self._reader.queue:
            self._ahead += len(data)
            if self._ahead > _READ_AHEAD:
                self.transport.pause_reading()
            self.bell.ring()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        self.bell.ring()

    def take_body(self, request: HttpRequest) -> bytes:
        """What has arrived of it since the last call."""
        piece = b"".join(request.unread)
        request.unread.clear()
        self._read_on()
        return piece

    def _read_on(self) -> None:
        if len(self._reader.queue) < 2:
            if self._ahead > _READ_AHEAD and not self.transport.is_closing():
                self.transport.resume_reading()
            self._ahead = 0

    async def _serve(self) -> None:
        queue, traffic, reusable = self._reader.queue, self.traffic, True
        try:
            while reusable:
                while not queue:
                    await self.bell.wait()
                traffic.busy.add(self)
                try:
                    reusable = await self._handler(self, queue[0])
                finally:
                    traffic.leave(self)
                self.answered += 1
                if reusable:
                    queue.popleft()
                    if self._ahead:
                        self._read_on()
        finally:
            self._close(still_sending=len(queue) > 1 or bool(queue and not queue[0].complete))

    def _close(self, still_sending: bool) -> None:
        self._reader.close()
        while self._reader.queue:
            self._reader.queue.pop().fault = None  # once raised, its traceback refers back to the request
        if still_sending and not self.transport.is_closing():
            # Closing on unread bytes would reset the connection, and the client might never see its answer.
            self._read_on()
            self.transport.write_eof()
        else:
            self.transport.close()
