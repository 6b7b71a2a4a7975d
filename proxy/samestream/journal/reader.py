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
from samestream.journal.packing import expanded_size, own_packer
from samestream.journal.store import Store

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


_PAUSE_SECONDS = 1  # after a failed look-up, so that a dead database does not delay every request


class Pins:
    def __init__(self, reader: Reader, config: Config) -> None:
        self._reader = reader
        self.config = config
        self._paused_until = 0.0

    async def find(self, key: str) -> Record | None:
        """The pinned exchange, with its answer but not its request."""
        expired, row = self.config.pin.expired(), None
        if monotonic() >= self._paused_until:
            try:
                async with asyncio.timeout(self.config.timeouts.connect):
                    row = await self._reader.read(lambda store: store.pinned(key, expired))
            except (Unavailable, TimeoutError) as error:
                self._paused_until = monotonic() + _PAUSE_SECONDS
                log(logging.ERROR, "pins cannot be read, so the backend answers", reason=str(error) or "timeout")
        # Not on the reader's thread, where a long answer would hold up every other look-up.
        return await offload(expanded_size(row[1]), lambda: own_packer().unpack(row[0], True, row[1])) if row else None
