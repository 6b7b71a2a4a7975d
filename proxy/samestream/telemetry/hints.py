"""Tells the operator when the fixed seed is probably not what a caller wants."""

import logging

from cachetools import LRUCache

from samestream.core.log import log
from samestream.core.record import Record

_SUSPICIOUS = 3  # equal requests; two may be a client's retry
_HINT = (
    "a caller repeats a request that has a temperature but no seed, and gets the same answer each time because "
    "samestream adds a fixed seed; for different answers, set `sampling: varied` in a rule or send the header "
    "`x-samestream-sampling: varied`"
)


class RepeatedSamples:
    def __init__(self) -> None:
        self._counts: LRUCache[tuple[str, str], int] = LRUCache(1000)
        self._told: LRUCache[str, bool] = LRUCache(1000)

    def note(self, record: Record, caller: str) -> None:
        if record.outcome == "ok" and caller not in self._told:
            self._counts[key] = count = self._counts.get(key := (caller, record.fingerprint), 0) + 1
            if count == _SUSPICIOUS:
                self._told[caller] = True
                log(logging.WARNING, _HINT, id=record.id, key=record.key_name, model=record.model[:200])
