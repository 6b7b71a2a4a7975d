"""A backend's replicas, and the queue in front of them."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass

from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.upstream.connection import Origin

_FAILURES_TO_EJECT = 3  # in a row; a refused connection is enough alone
_MOST_CONVERSATIONS = 50_000


@dataclass(slots=True)
class Wish:
    """What the pool should know about a request."""

    caller: str = ""
    avoid: Collection[Origin] = ()  # those that failed it already
    conversation: int | None = None  # a hash of how it began
    continues: bool = False  # it has had turns before, so some replica has its prefix cached


_ANY = Wish()


class Turn:
    """A place in the queue, then the use of one replica."""

    def __init__(self, pool: "Pool", wish: Wish) -> None:
        self.origin: Origin | None = None
        self.wish = wish
        self._pool = pool

    def leave(self) -> None:
        """Safe to repeat."""
        if self.origin:
            self.origin.outstanding -= 1
            self.origin = None
            if self._pool.waiting:
                self._pool.admit()
        else:
            self._pool.withdraw(self)


class Pool:
    def __init__(self, name: str, replicas: list[Origin], max_queue: int) -> None:
        self.replicas = replicas
        self.max_concurrency: int | None = None  # of each replica
        self.waiting = 0
        self._name = name
        self._max_queue = max_queue
        # Callers take turns, so that one with a thousand requests does not starve one with a single request.
        self._queues: dict[str, dict[Turn, Callable[[Origin], None]]] = {}
        self._homes: dict[int, Origin] = {}
        self._rotation = 0

    def enter(self, begin: Callable[[Origin], None], wish: Wish = _ANY) -> Turn:
        """Calls `begin`, now or later, with a replica."""
        turn = Turn(self, wish)
        if not self._queues and (free := self._free()):
            self._place(turn, free, begin)
            return turn
        if self.waiting >= self._max_queue and not self._free():
            message = f"the backend `{self._name}` is busy, and its max_queue ({self._max_queue}) is full"
            raise ApiError(429, message, "queue_full", retry_after="1")
        self._queues.setdefault(wish.caller, {})[turn] = begin
        self.waiting += 1
        self.admit()
        return turn

    def withdraw(self, turn: Turn) -> None:
        queue = self._queues.get(turn.wish.caller, {})
        if queue.pop(turn, None):
            self.waiting -= 1
            if not queue:
                del self._queues[turn.wish.caller]

    def admit(self) -> None:
        while self._queues and (free := self._free()):
            caller = next(iter(self._queues))
            queue = self._queues[caller] = self._queues.pop(caller)  # to the back
            turn, begin = next(iter(queue.items()))
            self.withdraw(turn)
            self._place(turn, free, begin)

    def _place(self, turn: Turn, free: list[Origin], begin: Callable[[Origin], None]) -> None:
        turn.origin = origin = free[0] if len(self.replicas) == 1 else self._choose(free, turn.wish)
        origin.outstanding += 1
        begin(origin)

    def _free(self) -> list[Origin]:
        """With all ejected, all are tried: a backend's last replica is never given up."""
        usable, most = self.replicas, self.max_concurrency
        if len(usable) > 1:
            usable = [origin for origin in usable if not origin.ejected] or usable
        return usable if most is None else [origin for origin in usable if origin.outstanding < most]

    def _choose(self, free: list[Origin], wish: Wish) -> Origin:
        free = [origin for origin in free if origin not in wish.avoid] or free
        self._rotation += 1
        start = self._rotation % len(free)
        chosen = min(free[start:] + free[:start], key=lambda origin: origin.outstanding)
        if wish.conversation is None:
            return chosen
        home = self._homes.pop(wish.conversation, None)
        # A warm cache is worth some imbalance, but not any.
        if wish.continues and home and home in free and home.outstanding <= 2 * chosen.outstanding + 4:
            chosen = home
        self._homes[wish.conversation] = chosen
        if len(self._homes) > _MOST_CONVERSATIONS:
            del self._homes[next(iter(self._homes))]
        return chosen

    def report(self, origin: Origin, error: ApiError | None) -> None:
        """How a request or a health check on this replica ended."""
        was_ejected = origin.ejected
        if not error or error.status < 500:
            origin.failures, origin.ejected = 0, False
        else:
            origin.failures += 1
            origin.ejected |= error.code == "backend_unreachable" or origin.failures >= _FAILURES_TO_EJECT
        if origin.ejected != was_ejected and len(self.replicas) > 1:
            level, news = (logging.WARNING, "ejected") if origin.ejected else (logging.INFO, "is back")
            log(level, f"a replica {news}", backend=self._name, url=origin.url)
            self.admit()

    def close(self) -> None:
        for origin in self.replicas:
            origin.close()
