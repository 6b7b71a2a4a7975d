"""Looks things up in the journal without holding up the event loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from samestream.config.schema import Config
from samestream.core.clock import monotonic
from samestream.core.log import log
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.journal.database import Unavailable
from samestream.journal.storage.packing import expanded_size, own_packer
from samestream.journal.storage.store import Store

Found = TypeVar("Found")


class Reader:
    def __init__(self, store: Store) -> None:
        self.where = store.database.where
        self._store = store
        self._thread = ThreadPoolExecutor(1, "journal-reader")

    async def read(self, look: Callable[[Store], Found]) -> Found:
        return await asyncio.wrap_future(self._thread.submit(self._read, look))

    def _read(self, look: Callable[[Store], Found]) -> Found:
        self._store.database.follow()
        return look(self._store)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._store.close))
        self._thread.shutdown()


class OptionalReads:
    """Look-ups that a request can do without. After a failure they pause, so that a dead database delays no one."""

    def __init__(self, reader: Reader, consequence: str, pause: float) -> None:
        self._reader = reader
        self._consequence = consequence
        self._pause = pause
        self._paused_until = 0.0

    async def read(self, look: Callable[[Store], Found], patience: float) -> Found | None:
        if monotonic() < self._paused_until:
            return None
        try:
            async with asyncio.timeout(patience):
                return await self._reader.read(look)
        except (Unavailable, TimeoutError) as error:
            self._paused_until = monotonic() + self._pause
            log(logging.ERROR, self._consequence, reason=str(error) or "timeout")
            return None


class Pins:
    def __init__(self, reader: Reader, config: Config) -> None:
        self._reads = OptionalReads(reader, "pins cannot be read, so the backend answers", pause=1)
        self.config = config

    async def find(self, key: str) -> Record | None:
        """The pinned exchange, with its answer but not its request."""
        expired = self.config.pin.expired()
        row = await self._reads.read(lambda store: store.pinned(key, expired), self.config.timeouts.connect)
        if not row:
            return None
        summary, body = row
        # Not on the reader's thread, where a long answer would hold up every other look-up.
        return await offload(expanded_size(body), lambda: own_packer().unpack(summary, True, body))
