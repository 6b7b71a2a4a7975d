"""Which connections are in use, and closing those that only hold a place."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Protocol


class Connection(Protocol):
    transport: asyncio.Transport
    answered: int  # requests


class Traffic:
    """On one listener."""

    def __init__(self) -> None:
        self.connections: set[Connection] = set()
        self.busy: set[Connection] = set()  # those whose request is being handled
        self.draining = False
        self.closed = False  # to new requests
        self._idle = asyncio.Event()
        self._shedders = 0

    @property
    def keeps_alive(self) -> bool:
        return not (self.draining or self._shedders)

    def leave(self, connection: Connection) -> None:
        self.busy.discard(connection)
        if not self.busy:
            self._idle.set()

    async def until_idle(self) -> None:
        while self.busy:
            self._idle.clear()
            await self._idle.wait()

    @contextlib.contextmanager
    def shedding(self) -> Iterator[None]:
        """Makes clients connect anew, so that a load balancer can send them elsewhere."""
        self._shedders += 1
        try:
            yield
        finally:
            self._shedders -= 1
        for connection in self.connections - self.busy:
            connection.transport.close()

    async def close_idlers(self, patience: Callable[[], float]) -> None:
        """Busy connections have timeouts of their own."""
        watched: dict[Connection, tuple[float, object]] = {}
        while True:
            await asyncio.sleep(min(patience() / 4, 5))
            now, before, watched = time.monotonic(), watched, {}
            for connection in self.connections - self.busy:
                # Bytes of a request do not count as progress: a slow drip of headers is the usual attack.
                progress = (connection.answered, connection.transport.get_write_buffer_size())
                since, earlier = before.get(connection, (now, progress))
                watched[connection] = (since if progress == earlier else now, progress)
                if now - watched[connection][0] > patience():
                    connection.transport.abort()
