"""A backend's replicas, and the queue in front of them."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass

from cachetools import LRUCache

from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.upstream.replica import Replica

_FAILURES_TO_EJECT = 3  # in a row; a single refused connection also ejects
_MOST_CONVERSATIONS = 50_000


@dataclass(slots=True)
class Placement:
    """What the pool needs to know to choose a request's replica."""

    caller: str = ""
    avoid: Collection[str] = ()  # the URLs of the replicas that have already failed this request
    again: bool = False  # the request has already queued once, so it goes to the front and is never turned away
    conversation: int | None = None  # a hash of the conversation's first messages
    continues: bool = False  # the conversation has earlier turns, so a replica has its prefix cached
    own: bool = False  # the proxy's own request, which must not cost a client its place in the queue

    @property
    def counts_against_limit(self) -> bool:
        return not (self.own or self.again)


class Lease:
    """A place in the queue, then the use of one replica."""

    def __init__(self, pool: "Pool", placement: Placement) -> None:
        self.assigned: Replica | None = None
        self.placement = placement
        self._pool = pool

    @property
    def replica(self) -> Replica:
        """Known from `acquire` until `release`."""
        assert self.assigned
        return self.assigned

    def release(self) -> None:
        self._pool.release(self)


class Pool:
    def __init__(self, name: str, replicas: list[Replica], max_queue: int) -> None:
        self.replicas = replicas
        self.max_concurrency: int | None = None  # of each replica
        self.prefers_verified = False
        self.own_running = 0  # the proxy's own requests that occupy a replica
        self._name = name
        self._max_queue = max_queue
        # Callers are served round-robin, so that a caller with a thousand requests cannot starve the others.
        self._queues: dict[str, dict[Lease, asyncio.Event]] = {}
        self._homes: LRUCache[int, Replica] = LRUCache(_MOST_CONVERSATIONS)  # the replica of each conversation
        self._waiting: Counter[str] = Counter()  # clients' requests, by caller
        self._running: Counter[str] = Counter()
        self._rotation = 0
        self._changed = asyncio.Event()  # a replica may have become free

    @property
    def waiting(self) -> int:
        return self._waiting.total()

    def waiting_of(self, caller: str) -> int:
        return self._waiting[caller]

    async def acquire(self, placement: Placement) -> Lease:
        lease = Lease(self, placement)
        if not self._queues and (free := self._free(placement.avoid)):
            self._assign(lease, free)
            return lease
        is_full = self.waiting >= self._max_queue + self.own_running and not self._free()
        if is_full and placement.counts_against_limit:
            self._make_room(placement.caller)
        queue = self._queues.setdefault(placement.caller, {})
        queue[lease] = assigned = asyncio.Event()
        if placement.again:
            self._queues[placement.caller] = {lease: assigned} | queue
        self._waiting[placement.caller] += not placement.own
        self.admit()
        try:
            await assigned.wait()
        except asyncio.CancelledError:
            lease.release()
            raise
        if not lease.assigned:
            raise self._full()
        return lease

    def _make_room(self, caller: str) -> None:
        """Drops the newest request of the caller with the longest queue.

        Raises ApiError if that is the arriving request.
        """

        def load(name: str) -> tuple[int, int, bool]:
            return self._waiting[name] + (name == caller), self._running[name], name == caller

        if (loser := max([caller, *self._queues], key=load)) == caller:
            raise self._full()
        lease, assigned = next(pair for pair in reversed(self._queues[loser].items()) if not pair[0].placement.own)
        self._dequeue(lease)
        assigned.set()

    def _full(self) -> ApiError:
        message = f"the backend `{self._name}` is busy, and its max_queue ({self._max_queue}) is full"
        return ApiError(429, message, "queue_full", retry_after="1", fault="proxy")

    @contextlib.asynccontextmanager
    async def spare(self, replica: Replica) -> AsyncIterator[None]:
        """Holds a slot on this replica, as soon as there is a slot that no queued request can use."""
        while self.max_concurrency and replica.outstanding >= self.max_concurrency:
            self._changed.clear()
            await self._changed.wait()
        replica.outstanding += 1
        self.own_running += 1
        try:
            yield
        finally:
            replica.outstanding -= 1
            self.own_running -= 1
            self.admit()

    def release(self, lease: Lease) -> None:
        if lease.assigned:
            lease.assigned.outstanding -= 1
            self.own_running -= lease.placement.own
            self._running[lease.placement.caller] -= 1
            lease.assigned = None
            self.admit()
        else:
            self._dequeue(lease)

    def _dequeue(self, lease: Lease) -> None:
        queue = self._queues.get(lease.placement.caller, {})
        if queue.pop(lease, None):
            self._waiting[lease.placement.caller] -= not lease.placement.own
            if not queue:
                del self._queues[lease.placement.caller]

    def admit(self) -> None:
        while self._queues and self._free():
            for queue in self._queues.values():
                lease, assigned = next(iter(queue.items()))
                if free := self._free(lease.placement.avoid):
                    break
            else:
                break
            self._queues[lease.placement.caller] = self._queues.pop(lease.placement.caller)  # to the back
            self._dequeue(lease)
            self._assign(lease, free)
            assigned.set()
        self._changed.set()

    def _assign(self, lease: Lease, free: list[Replica]) -> None:
        alone = len(self.replicas) == 1 and lease.placement.conversation is None
        lease.assigned = free[0] if alone else self._choose(free, lease.placement)
        lease.assigned.outstanding += 1
        self.own_running += lease.placement.own
        self._running[lease.placement.caller] += 1

    def replace(self, replicas: list[Replica]) -> None:
        """Replaces the list of replicas. A removed replica finishes its running requests."""
        for gone in set(self.replicas) - set(replicas):
            gone.idle.close()
        self.replicas = replicas
        self.admit()

    def has_room(self, coming: int, reserved: int) -> bool:
        """Whether one more request would be served at once, and leave `reserved` places free.

        `coming` counts requests that have started but may not have a replica yet.
        """
        taken = max(coming, sum(replica.outstanding for replica in self.replicas))
        places = self.max_concurrency and self.max_concurrency * len(self.replicas)
        return not self._queues and bool(self._free()) and not (places and taken + reserved >= places)

    def _free(self, avoid: Collection[str] = ()) -> list[Replica]:
        """The replicas that can take a request now.

        If all are ejected, all are tried, so that a backend always has a replica.
        """
        usable = self.replicas
        most = self.max_concurrency
        if len(usable) > 1:
            usable = [replica for replica in usable if not replica.ejected] or usable
            if self.prefers_verified and any(replica.verified for replica in usable):
                usable = [one for one in usable if one.verified or (one.verified is None and one.examined)]
            # A dead replica always has room, so a retry waits for a busy replica instead of returning to the failed
            # one.
            usable = [replica for replica in usable if replica.url not in avoid] or usable
        return usable if most is None else [replica for replica in usable if replica.outstanding < most]

    def _choose(self, free: list[Replica], placement: Placement) -> Replica:
        self._rotation += 1
        start = self._rotation % len(free)
        chosen = min(free[start:] + free[:start], key=lambda replica: replica.outstanding)
        if placement.conversation is None:
            return chosen
        home = self._homes.get(placement.conversation)
        # A cached prefix justifies some extra load on a replica, up to this limit.
        if placement.continues and home and home in free and home.outstanding <= 2 * chosen.outstanding + 4:
            chosen = home
        self._homes[placement.conversation] = chosen
        return chosen

    def report(self, replica: Replica, error: ApiError | None) -> None:
        """Updates a replica's health after a request or a health check."""
        was_ejected = replica.ejected
        if not error or error.fault == "client" or error.status == 429:  # the replica itself works
            replica.failures = 0
            replica.ejected = False
        elif error.fault == "backend":
            replica.failures += 1
            replica.ejected |= error.code == "backend_unreachable" or replica.failures >= _FAILURES_TO_EJECT
        if replica.ejected and not was_ejected:  # the replica may come back with another model
            if replica.verified:
                replica.verified = None
            replica.examined = False
            replica.verify_at = 0
        if replica.ejected != was_ejected and len(self.replicas) > 1:
            if replica.ejected:
                log(logging.WARNING, "a replica ejected", backend=self._name, url=replica.url)
            else:
                log(logging.INFO, "a replica is back", backend=self._name, url=replica.url)
            self.admit()

    def close(self) -> None:
        for replica in self.replicas:
            replica.idle.close()
