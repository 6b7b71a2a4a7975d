"""Looks things up in the journal without holding up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from samestream.journal.store import Store

Found = TypeVar("Found")


class Reader:
    def __init__(self, store: Store) -> None:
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
