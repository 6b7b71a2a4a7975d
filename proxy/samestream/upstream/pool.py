"""A backend's replicas, and the queue in front of them."""

from collections.abc import Callable

from samestream.core.errors import ApiError
from samestream.upstream.connection import Origin
from samestream.upstream.hosting import address_of


class Turn:
    """A place in the queue, then the use of one replica."""

    def __init__(self, pool: "Pool") -> None:
        self.origin: Origin | None = None
        self._pool = pool

    def leave(self) -> None:
        """Safe to repeat."""
        self._pool.waiting.pop(self, None)
        if self.origin:
            self.origin.outstanding -= 1
            self.origin = None
            self._pool.admit()


class Pool:
    def __init__(self, name: str, urls: list[str], max_queue: int) -> None:
        self.replicas = [Origin(address_of(url)) for url in urls]
        self.max_concurrency: int | None = None  # of each replica
        self.waiting: dict[Turn, Callable[[Origin], None]] = {}  # in order of arrival
        self._name = name
        self._max_queue = max_queue

    def enter(self, begin: Callable[[Origin], None]) -> Turn:
        """Calls `begin`, now or later, with the replica that has the least to do."""
        if len(self.waiting) >= self._max_queue and not self._free():
            message = f"the backend `{self._name}` is busy, and its max_queue ({self._max_queue}) is full"
            raise ApiError(429, message, "queue_full", retry_after="1")
        turn = Turn(self)
        self.waiting[turn] = begin
        self.admit()
        return turn

    def admit(self) -> None:
        while self.waiting and (origin := self._free()):
            turn = next(iter(self.waiting))
            begin = self.waiting.pop(turn)
            turn.origin = origin
            origin.outstanding += 1
            begin(origin)

    def _free(self) -> Origin | None:
        origin = min(self.replicas, key=lambda replica: replica.outstanding)
        return origin if self.max_concurrency is None or origin.outstanding < self.max_concurrency else None

    def close(self) -> None:
        for origin in self.replicas:
            origin.close()
