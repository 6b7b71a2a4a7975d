"""Finds the earlier exchanges that a request refers to. A caller can find only its own exchanges."""

import asyncio
import hashlib
from collections.abc import Mapping

from cachetools import FIFOCache

from samestream.config.schema import Config
from samestream.core import jsonio
from samestream.core.errors import unavailable
from samestream.core.record import Record
from samestream.journal.database import Unavailable
from samestream.journal.privacy import REDACTED
from samestream.journal.reading.reader import Reader
from samestream.journal.storage.store import Store

_REMEMBERED = 1000


def deletion_id(exchange_id: str) -> str:
    """The id of the record that marks this exchange's response as deleted."""
    return hashlib.sha256(f"deleted {exchange_id}".encode(errors="replace")).hexdigest()[:24]


class PastExchanges:
    def __init__(self, reader: Reader, config: Config) -> None:
        self._reader = reader
        self.config = config
        self._unwritten: FIFOCache[str, Record] = FIFOCache(_REMEMBERED)

    def remember(self, record: Record) -> None:
        """Keeps a record in memory when the journal is read-only, so that later requests can refer to its id."""
        self._unwritten[record.id] = record

    async def find(self, wanted: Mapping[str, bool], path: str, key_name: str, caller: str) -> dict[str, Record]:
        """`wanted` says for each id whether its request is needed too."""

        def look(store: Store) -> dict[str, Record]:
            def load(exchange_id: str, requests: bool) -> Record | None:
                return self._unwritten.get(exchange_id) or store.exchange(exchange_id, requests)

            found = (load(one, requests) for one, requests in wanted.items() if not load(deletion_id(one), False))
            return {one.id: one for one in found if one and one.path == path and self._may_use(one, key_name, caller)}

        try:
            async with asyncio.timeout(self.config.timeouts.connect):
                return await self._reader.read(look)
        except (Unavailable, TimeoutError) as error:
            message = f"the journal, which holds the history, cannot be read: {str(error) or 'timeout'}"
            raise unavailable(message, "journal_unavailable") from None

    def _may_use(self, record: Record, key_name: str, caller: str) -> bool:
        by_name = key_name or self.config.mode == "offline"
        own = record.key_name == key_name and (by_name or record.caller == caller)
        # A redacted history would give the model a different conversation to continue.
        redacted = record.deltas is None and REDACTED.encode() in jsonio.dumps([record.resolved, record.response])
        return bool(own and not redacted)
