"""The places under each `max_concurrency` that this proxy may take now."""

import asyncio
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Protocol

from samestream.scheduling.places import Demand, share_of


class Limited(Protocol):
    def demands(self) -> Iterable[tuple[str, Demand]]:
        """By the name under which all proxies know the limit."""

    def admit(self) -> None:
        """Starts the waiting requests that have a place."""


class Places:
    """Beside other proxies, each request needs a place of its own, which the database grants."""

    def __init__(self) -> None:
        self.users: weakref.WeakSet[Limited] = weakref.WeakSet()
        self.changed = asyncio.Event()  # the others should hear of it soon
        self.proxies = 1
        self.rank: int | None = None  # set while the proxies cannot talk
        self._granted: Counter[str] = Counter()

    def has_place(self, name: str, running: int, limit: int) -> bool:
        if self.proxies == 1:
            return running < limit
        if self.rank is not None:
            return running < share_of(limit, self.rank, self.proxies)
        return running < limit and self._granted[name] > 0

    def take(self, name: str) -> None:
        if self._granted[name]:
            self._granted[name] -= 1

    def note_change(self) -> None:
        if self.proxies > 1:
            self.changed.set()

    def give_back(self) -> dict[str, Demand]:
        """Gives up the unused places, so that no more requests run than the returned demands say."""
        self._granted.clear()
        self.changed.clear()
        demands: dict[str, Demand] = {}
        for user in self.users:
            for name, demand in user.demands():
                known = demands.get(name, demand._replace(waiting=()))
                demands[name] = Demand(
                    min(known.limit, demand.limit), demand.running, [*known.waiting, *demand.waiting]
                )
        return {name: demand for name, demand in demands.items() if demand.running or demand.waiting}

    def grant(self, places: Mapping[str, int]) -> None:
        self._granted = Counter(places)
        for user in list(self.users):
            user.admit()
        if 0 < self._granted.total() < sum(places.values()):  # a request could use any of several places
            self.changed.set()
