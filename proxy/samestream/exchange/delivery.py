"""Brings a source's output to one client, straight from the read that produced it."""

import asyncio
import time
from collections.abc import Callable

from samestream.apis.base import Encoder
from samestream.core.bell import Bell
from samestream.core.events import Delta
from samestream.exchange.client import Outlet
from samestream.exchange.source import Source

EVENT_STREAM = "text/event-stream"


class Delivery:
    def __init__(
        self, source: Source, encoder: Encoder, outlet: Outlet, keep_alive: float, before_headers: Callable[[], None]
    ) -> None:
        self._source = source
        self.encoder = encoder
        self._outlet = outlet
        self._keep_alive = keep_alive
        self._before_headers = before_headers
        self._bell = Bell()
        self._behind = False
        self._wrote = 0.0

    def on_deltas(self, deltas: list[Delta]) -> None:
        if data := self.encoder.deltas(deltas):  # an encoder may hold things back
            self.write(data)

    def on_change(self) -> None:
        self._bell.ring()

    async def run(self) -> None:
        """Returns when the source has ended and all its output is on its way. The ending itself is not sent."""
        source = self._source
        source.attach(self)
        try:
            while not source.ending:
                if self._behind:
                    await self._outlet.drain()
                    self._behind = False
                    source.resume()
                elif (wait := self._until_keep_alive()) > 0:
                    await self._bell.wait(wait + 0.001)
                else:
                    self.write(self.encoder.keep_alive())
        finally:
            self._bell.ring()  # which stops its timer
            source.detach(self)

    def _until_keep_alive(self) -> float:
        now = time.monotonic()
        return (self._wrote or self._source.dispatched or now) + self._keep_alive - now

    def write(self, data: bytes) -> None:
        if not self._wrote:
            self._before_headers()
            self._outlet.begin(200, EVENT_STREAM)
        self._wrote = time.monotonic()
        if not self._outlet.write(data) and not self._behind:
            self._behind = True
            self._source.pause()
            self._bell.ring()


class Wait:
    """In place of a delivery, for a client who gets the answer whole."""

    def __init__(self, source: Source, loop: asyncio.AbstractEventLoop) -> None:
        self._source = source
        self._ended: asyncio.Future[None] = loop.create_future()

    def on_deltas(self, deltas: list[Delta]) -> None:
        """The source keeps them."""

    def on_change(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    async def run(self) -> None:
        self._source.attach(self)
        try:
            if not self._source.ending:
                await self._ended
        finally:
            self._source.detach(self)
