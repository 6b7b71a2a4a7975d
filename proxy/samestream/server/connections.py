"""Which connections are in use, and closing those that only hold a place."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Container, Iterator
from typing import Any

from aiohttp import web


class Traffic:
    """On the main listener."""

    def __init__(self) -> None:
        self.busy: set[object] = set()  # the connections whose request is being handled
        self.draining = False
        self.closed = False  # to new requests
        self.server: web.Server | None = None
        self._idle = asyncio.Event()
        self._shedders = 0

    @property
    def keeps_alive(self) -> bool:
        return not (self.draining or self._shedders)

    def leave(self, connection: object) -> None:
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
        for connection in self.server.connections if self.server else ():
            if connection not in self.busy and connection.transport:
                connection.transport.close()


async def close_idlers(server: web.Server, busy: Container[Any], patience: Callable[[], float]) -> None:
    """`busy` holds the connections whose request is being handled; those have timeouts of their own."""
    watched: dict[Any, tuple[float, object]] = {}
    while True:
        await asyncio.sleep(min(patience() / 4, 5))
        now, before, watched = time.monotonic(), watched, {}
        for connection in server.connections:
            if connection in busy or not (transport := connection.transport):
                continue
            # Bytes of a request do not count as progress: a slow drip of headers is the usual attack.
            progress = (getattr(connection, "_request_count", 0), transport.get_write_buffer_size())
            since, earlier = before.get(connection, (now, progress))
            watched[connection] = (since if progress == earlier else now, progress)
            if now - watched[connection][0] > patience():
                transport.abort()
