"""Where this proxy sent the latest prompts, so that their next turns need no look-up in the journal."""

from typing import NamedTuple

from cachetools import LRUCache

_MOST = 50_000


class Served(NamedTuple):
    replica: str
    tokens: int
    ended: float
    is_certain: bool = True  # False if an equal prompt went to another replica, as a stock greeting does


class Parents:
    def __init__(self) -> None:
        self._served: LRUCache[int, Served] = LRUCache(_MOST)

    def of(self, key: int) -> Served | None:
        return self._served.get(key)

    def note(self, key: int, served: Served) -> None:
        earlier = self._served.get(key, served)
        self._served[key] = served._replace(is_certain=earlier.is_certain and earlier.replica == served.replica)
