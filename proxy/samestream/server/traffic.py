"""The requests under way on one listener, and whether it keeps connections alive."""

import asyncio
import contextlib
from collections.abc import Iterator

from aiohttp import web

from samestream.server.listener import Handler


class Traffic:
    def __init__(self, handler: Handler) -> None:
        self.server = web.Server(handler, handler_cancellation=True)
        self.busy: set[web.RequestHandler] = set()  # the connections whose request is being handled
        self.draining = False
        self.closed = False  # to new requests
        self._idle = asyncio.Event()
        self._shedders = 0

    @property
    def keeps_alive(self) -> bool:
        return not (self.draining or self._shedders)

    def leave(self, connection: web.RequestHandler) -> None:
        self.busy.discard(connection)
        if not self.keeps_alive:
            connection.close()
        if not self.busy:
            self._idle.set()

    async def until_idle(self) -> None:
        while self.busy:
            self._idle.clear()
            await self._idle.wait()

    @contextlib.contextmanager
    def shedding(self) -> Iterator[None]:
        """Makes clients reconnect, so that a load balancer can send them elsewhere."""
        self._shedders += 1
        try:
            yield
        finally:
            self._shedders -= 1
        for connection in set(self.server.connections) - self.busy:
            connection.force_close()
