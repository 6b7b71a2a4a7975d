"""A backend's replicas, and the requests that wait for them. The scheduler decides, and the pool waits."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator

from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.hosts import shared_name
from samestream.core.log import log
from samestream.scheduling.places import Demand
from samestream.scheduling.queue import FairQueue
from samestream.scheduling.scheduler import Scheduler
from samestream.scheduling.turn import Answered, Turn
from samestream.upstream.places import Places
from samestream.upstream.replica import Replica

_FAILURES_TO_EJECT = 3  # in a row; a single refused connection also ejects
_LAST = 1e18  # a time after that of any request


class Lease:
    """The use of one replica."""

    def __init__(self, pool: "Pool", turn: Turn, replica: Replica) -> None:
        self.turn = turn
        self.replica = replica
        self._pool = pool

    def release(self, answered: Answered | None = None, gave_up: bool = False) -> None:
        self._pool.release(self.turn, answered, gave_up)


class Lineage:
    """What the pools of one backend share. A reload that changes the backend makes a new pool beside the old one."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self.scheduler = Scheduler()
        self.pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        self.held: dict[Turn, asyncio.Event] = {}
        self.suffix = ""  # tells its limits from those of another backend at the same URL


class Pool:
    def __init__(self, name: str, replicas: list[Replica], max_queue: int, lineage: Lineage) -> None:
        self.max_concurrency: int | None = None  # of each replica
        self.prefers_verified = False
        self.own_running = 0  # the proxy's own requests that occupy a replica
        self.lineage = lineage
        self.scheduler = lineage.scheduler
        self._places = lineage.places
        self._name = name
        self._max_queue = max_queue
        self._queue = FairQueue()
        self._waiters: dict[Turn, asyncio.Future[Replica]] = {}
        self._spares: dict[Turn, asyncio.Future[Replica]] = {}  # for a place that no queued request can use
        self._running: Counter[str] = Counter()  # by caller
        self._slow: set[str] = set()
        self._set_replicas(replicas)
        lineage.pools.add(self)
        self._places.users.add(self)

    def _set_replicas(self, replicas: list[Replica]) -> None:
        self.replicas = replicas
        self._by_url = {replica.url: replica for replica in replicas}
        for replica in replicas:
            replica.load = self.scheduler.loads[replica.url]

    def replace(self, replicas: list[Replica]) -> None:
        """Replaces the list of replicas. A removed replica finishes its running requests."""
        for gone in set(self.replicas) - set(replicas):
            gone.idle.close()
        self._set_replicas(replicas)
        self.admit()

    def name_of(self, url: str) -> str:
        return shared_name(url) + self.lineage.suffix

    @property
    def waiting(self) -> int:
        return sum(not turn.own for turn in self._waiters)

    async def acquire(self, turn: Turn, on_hold: Callable[[], None] = lambda: None) -> Lease:
        usable = self._usable(turn.avoid)
        now = monotonic()
        try:
            if not self.scheduler.holding.admits(turn, usable, now):
                on_hold()
                await self._hold(turn)
            elif not (self._queue or self.max_concurrency) and (
                url := self.scheduler.choose(turn, usable, usable, now)
            ):
                return Lease(self, turn, self._start(turn, url))
            return Lease(self, turn, await self._queued(turn))
        except BaseException:
            if turn.replica:
                self.release(turn)
            else:
                self.scheduler.holding.ended(turn, None, monotonic())
            raise

    async def _hold(self, turn: Turn) -> None:
        released = self.lineage.held[turn] = asyncio.Event()
        try:
            await released.wait()
        finally:
            del self.lineage.held[turn]
            self.scheduler.holding.held.discard(turn)
            turn.held = monotonic() - turn.arrived

    async def _queued(self, turn: Turn) -> Replica:
        started: asyncio.Future[Replica] = asyncio.get_running_loop().create_future()
        self._waiters[turn] = started
        self._queue.add(turn)
        try:
            self.admit()
            if not (started.done() or turn.own or turn.again or turn.held):
                self._keep_queue_bounded(turn)
            self._note_change()
            return await started
        finally:
            self._waiters.pop(turn, None)
            self._queue.discard(turn)

    def _keep_queue_bounded(self, newest: Turn) -> None:
        """Drops the newest request of the caller with the longest queue. Those about to get a place do not count."""
        most = self.max_concurrency or 0
        unused = sum(max(most - self.scheduler.loads[url].busy, 0) for url in self._usable())
        if self.waiting <= self._max_queue + self.own_running + unused:
            return
        queues = self._queue.clients()
        loser = max(queues, key=lambda name: (len(queues[name]), self._running[name], name == newest.caller))
        dropped = queues[loser][-1]
        self._queue.discard(dropped)
        message = f"the backend `{self._name}` is busy, and its max_queue ({self._max_queue}) is full"
        if not (waiter := self._waiters.pop(dropped)).done():
            waiter.set_exception(ApiError(429, message, "queue_full", retry_after="1", fault="proxy"))

    @contextlib.asynccontextmanager
    async def spare(self, replica: Replica) -> AsyncIterator[None]:
        """Holds a place on this replica, as soon as there is one that no queued request can use."""
        turn = Turn(own=True, home=replica.url)
        started = self._spares[turn] = asyncio.get_running_loop().create_future()
        try:
            self.admit()
            self._note_change()
            await started
            yield
        finally:
            self._spares.pop(turn, None)
            if turn.replica:
                self.release(turn)

    def _start(self, turn: Turn, url: str) -> Replica:
        self.scheduler.start(turn, url, monotonic())
        self.own_running += turn.own
        self._running[turn.caller] += not turn.own
        if self.max_concurrency:
            self._places.take(self.name_of(url))
        return self._by_url.get(url, self.replicas[0])  # only a spare place can be on a removed replica

    def release(self, turn: Turn, answered: Answered | None = None, gave_up: bool = False) -> None:
        self.scheduler.finish(turn, answered, monotonic(), gave_up)
        self.own_running -= turn.own
        self._running[turn.caller] -= not turn.own
        if self.lineage.held:
            self._release_held()
        if self.max_concurrency or len(self.lineage.pools) > 1:
            for pool in list(self.lineage.pools):
                pool.admit()
            self._places.note_change()

    def _note_change(self) -> None:
        if self.max_concurrency:
            self._places.note_change()

    def _release_held(self) -> None:
        for turn in self.scheduler.holding.released(self._usable(), monotonic()):
            self.lineage.held[turn].set()

    def stop_holding(self) -> None:
        self.scheduler.holding.max_hold = 0
        self._release_held()

    def tick(self) -> None:
        """Lets time pass: sessions leave, holds end, and a replica that does not answer turns out to be slow."""
        self.scheduler.tick(self._usable(), monotonic())
        self._release_held()
        pools = list(self.lineage.pools)
        for pool in pools:
            pool.admit()
        loads = self.scheduler.loads
        for url in [
            url for url, load in loads.items() if not (load.running or any(url in one._by_url for one in pools))
        ]:
            del loads[url]
        slow = {replica.url for replica in self.replicas if replica.load.slow_until}
        for url in slow - self._slow:
            log(logging.WARNING, "a replica is far slower than its peers, and is avoided", backend=self._name, url=url)
        for url in self._slow - slow:
            log(logging.INFO, "a replica is quick again", backend=self._name, url=url)
        self._slow = slow

    def admit(self) -> None:
        # A turn leaves its home only for a place that nobody else can use.
        for may_move in (False, True):
            while self._queue and self._admit_one(may_move):
                pass
        for turn, started in list(self._spares.items()):
            if not started.done() and self._has_place(turn.home):
                del self._spares[turn]
                started.set_result(self._start(turn, turn.home))

    def _admit_one(self, may_move: bool) -> bool:
        free = set(filter(self._has_place, self._by_url))
        for turn, usable, wanted in self._wishes(may_move) if free else ():
            url = self.scheduler.choose(turn, usable, [one for one in wanted if one in free], monotonic())
            if url and not self._waiters[turn].done():
                self._queue.serve(turn)
                self._waiters.pop(turn).set_result(self._start(turn, url))
                return True
        return False

    def _wishes(self, may_move: bool) -> Iterator[tuple[Turn, list[str], list[str]]]:
        """Each waiting turn, the replicas that it can use, and those of them that it would take now."""
        everywhere = self._usable()
        most = self.max_concurrency
        now = monotonic()
        ahead: Counter[str] = Counter()
        for turn in self._queue:
            usable = self._usable(turn.avoid) if turn.avoid else everywhere
            stays = bool(most) and turn.home in self.scheduler.holding.quick(usable)
            if stays and most and may_move and self.scheduler.loads[turn.home].busy >= most:
                stays = self.scheduler.waits_for_home(turn, ahead[turn.home], most, now)
            ahead[turn.home] += 1
            yield turn, usable, [turn.home] if stays else usable

    def _has_place(self, url: str) -> bool:
        most = self.max_concurrency
        return not most or self._places.has_place(self.name_of(url), self.scheduler.loads[url].running, most)

    def demands(self) -> Iterator[tuple[str, Demand]]:
        if not (most := self.max_concurrency):
            return
        to_wall_clock = time.time() - monotonic()
        waiting: dict[str, list[float]] = {url: [] for url in self._by_url}
        for turn, _, wanted in self._wishes(may_move=True):
            for url in wanted:
                waiting[url].append(0 if turn.again else turn.arrived + to_wall_clock)
        for turn in self._spares:
            waiting.setdefault(turn.home, []).append(_LAST)
        for url, since in waiting.items():
            yield self.name_of(url), Demand(most, self.scheduler.loads[url].running, since)

    def has_room(self, coming: int, reserved: int) -> bool:
        """Whether one more request would be served at once, and leave `reserved` places free.

        `coming` counts requests that have started but may not have a replica yet.
        """
        if not (most := self.max_concurrency):
            return True
        taken = max(coming, sum(replica.load.busy for replica in self.replicas))
        has_free = any(self.scheduler.loads[url].busy < most for url in self._usable())
        return not self._queue and has_free and taken + reserved < most * len(self.replicas)

    def _usable(self, avoid: Collection[str] = ()) -> list[str]:
        """If all replicas are ejected, all are tried, so that a backend always has one."""
        usable = self.replicas
        if len(usable) == 1:
            return [usable[0].url]
        usable = [replica for replica in usable if not replica.ejected] or usable
        if self.prefers_verified and any(replica.verified for replica in usable):
            usable = [one for one in usable if one.verified or (one.verified is None and one.examined)]
        # A dead replica always has room, so a retry waits for a busy replica instead of returning to the failed one.
        return [one.url for one in usable if one.url not in avoid] or [one.url for one in usable]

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
