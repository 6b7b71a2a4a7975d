"""Commits records in groups on a thread of its own, so that no token ever waits for the disk."""

import asyncio
import contextlib
import logging
import queue
import secrets
import threading
import time
from collections.abc import Callable, Sized
from dataclasses import dataclass

from samestream.config.schema import Config
from samestream.core.clock import monotonic
from samestream.core.log import log
from samestream.core.record import Record
from samestream.core.tasks import LARGE
from samestream.journal.database import Unavailable
from samestream.journal.deleting import Retention
from samestream.journal.privacy import storable
from samestream.journal.storage.packing import Packed, Packer, own_packer
from samestream.journal.storage.store import Store

_GATHER_SECONDS = 0.01
_RETRY_SECONDS = 0.25
_IDLE_SECONDS = 0.25  # between checks for a replaced file
_PRUNE_SECONDS = 15
_CLOSING_SECONDS = 10
_LARGEST_GROUP = 500
_FILLED = "pins and imports fill journal.max_size, so other exchanges are kept only for an hour"


@dataclass(slots=True)
class _Entry:
    record: Record
    size: int
    settled: Callable[[], None] | None  # called once the record has been written or dropped
    submitted: float
    waiter: asyncio.Future[None]
    packed: Packed | None
    problem: str = ""


class Writer:
    """The thread commits one group while the next group collects. All other state belongs to the event loop."""

    def __init__(
        self, store: Store, config: Config, dropped: Callable[[], None], committed: Callable[[Record], None]
    ) -> None:
        self.healthy = store.database.is_open
        self.prunes = True  # False while another proxy does it
        self.filled_by_spared = False  # pins and imports fill the size limit; set by the thread
        self.running_runs: list[str] = []  # other proxies need their answers
        self._is_pruning = False
        self.backlog = 0  # bytes
        self.stored = 0  # bytes, as of the last pruning; set by the thread
        self.under_way: Sized = ()  # the running requests, which may still add to a group; set by the server
        self._store = store
        # The thread renews it when the file is replaced, or when the database first answers.
        self.secret = store.secret() if self.healthy else secrets.token_bytes(32)
        self.configure(config)
        self._committed = committed
        self._dropped = dropped
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Entry] = []  # the oldest first, including the group that the thread has
        self._crowded = False
        self._lost_file = not self.healthy
        self._gathering: asyncio.TimerHandle | None = None
        self._settled = asyncio.Event()
        self._overdue: asyncio.TimerHandle | None = None
        self._groups: queue.SimpleQueue[list[_Entry] | None] = queue.SimpleQueue()
        self._give_up_at: float | None = None
        self._thread = threading.Thread(target=self._work, name="journal", daemon=True)
        self._thread.start()

    @property
    def lag(self) -> float:
        return monotonic() - self._waiting[0].submitted if self._waiting else 0

    def configure(self, config: Config) -> None:
        """Called at startup and after a reload. The settings apply to every record that is not packed yet."""
        self._config = journal = config.journal
        self._pin = config.pin
        # The 10% margin leaves room for writes before the next pruning. Offline mode keeps recordings, because it
        # cannot make them again.
        size = journal.max_size and int(journal.max_size * 0.9)
        self._retention = Retention(journal.max_age, size, config.pin.ttl, keep_recordings=config.mode == "offline")

    def pack(self, record: Record, size: int) -> Packed | None:
        """Packs a record on any thread. Returns None on failure; the writer then tries again and reports the error."""
        with contextlib.suppress(Exception):
            return self._pack(record, size, own_packer())
        return None

    def _pack(self, record: Record, size: int, packer: Packer) -> Packed:
        return packer.pack(storable(record, self._config), large=size > LARGE, linked=record)

    def submit(
        self,
        record: Record,
        size: int,
        settled: Callable[[], None] | None = None,
        packed: Packed | None = None,
    ) -> asyncio.Future[None]:
        """Queues a record, unless the backlog is full. `size` is roughly the memory that it holds.

        The result is done once the record is committed, and at once while the journal is failing.
        """
        entry = _Entry(record, size, settled, monotonic(), self._loop.create_future(), packed)
        # A healthy journal needs no backlog limit, because a client waits on every queued record.
        if not self.healthy:
            entry.waiter.set_result(None)
            if self.backlog and self.backlog + size > self._config.max_backlog:
                entry.problem = "the backlog is larger than journal.max_backlog"
                self._report(entry)
                return entry.waiter
        self.backlog += size
        self._waiting.append(entry)
        if len(self._waiting) == 1:
            self._gather()
        elif self._gathering and len(self._waiting) >= len(self.under_way):
            self._gathering.cancel()
            self._hand_over()
        return entry.waiter

    async def until_written(self) -> None:
        while self._waiting:
            self._settled.clear()
            await self._settled.wait()

    async def close(self) -> None:
        self._give_up_at = monotonic() + _CLOSING_SECONDS
        await self.until_written()
        self._groups.put(None)
        await asyncio.to_thread(self._thread.join)

    def _gather(self) -> None:
        """Under load, waits briefly for more records, because a commit costs as much as writing several records."""
        if self._crowded and len(self._waiting) < len(self.under_way):
            self._gathering = self._loop.call_later(_GATHER_SECONDS, self._hand_over)
        else:
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        group = self._waiting[:_LARGEST_GROUP]
        self._gathering = None
        # No client waits for records queued during an outage, so their age must not trigger the commit timeout.
        waited_for = (entry.submitted for entry in self._waiting if not entry.waiter.done())
        now = monotonic()
        patience = next(waited_for, now) + self._config.commit_timeout - now
        self._overdue = self._loop.call_later(patience, self._failing, "a commit is taking too long")
        self._groups.put(group)

    def _failing(self, reason: str) -> None:
        if self.healthy:
            log(logging.ERROR, "the journal is failing; answers no longer wait for it", reason=reason)
        self.healthy = False
        for entry in self._waiting:
            if not entry.waiter.done():
                entry.waiter.set_result(None)

    def _working(self) -> None:
        if not self.healthy and not self._give_up_at:
            log(logging.INFO, "the journal works again")
        self.healthy = True

    def _settle(self, group: list[_Entry]) -> None:
        if self._overdue:
            self._overdue.cancel()
        self._working()
        del self._waiting[: len(group)]
        self._settled.set()
        self._crowded = len(group) + len(self._waiting) > 1
        if self._waiting:
            self._gather()
        for entry in group:
            self.backlog -= entry.size
            if not entry.waiter.done():
                entry.waiter.set_result(None)
            self._report(entry)

    def _report(self, entry: _Entry) -> None:
        if entry.problem:
            self._dropped()
            log(logging.ERROR, "an exchange was not written to the journal", id=entry.record.id, reason=entry.problem)
        elif entry.packed:
            self._committed(entry.packed.record)
            if earlier := entry.packed.record.drifted_from:
                log(logging.WARNING, "the same request got another answer", id=entry.record.id, drifted_from=earlier)
        if entry.settled:
            entry.settled()

    # The methods below run on the writer's thread.

    def _work(self) -> None:
        prune_at = 0.0
        unpruned = 0
        while True:
            try:
                group = self._groups.get(timeout=min(max(prune_at - monotonic(), 0), _IDLE_SECONDS))
            except queue.Empty:
                self._check_idle()
            else:
                if not group:
                    self._store.close()
                    return
                self._commit(group)
                unpruned += sum(entry.size for entry in group)
                self._loop.call_soon_threadsafe(self._settle, group)
                del group  # or the last requests would stay in memory
            if monotonic() >= prune_at or unpruned > (self._config.max_size or 2**62) / 20:
                # A page at a time, between commits.
                prune_at = 0 if self._prune() else monotonic() + _PRUNE_SECONDS
                unpruned = 0

    def _follow(self) -> None:
        if change := self._store.database.follow():
            self.secret = self._store.secret()
            if change == "reached":
                return
            message = f"the journal's file was {change}; exchanges now go to the file that is at its path"
            log(logging.WARNING, message, path=self._store.database.where)

    def _check_idle(self) -> None:
        try:
            self._follow()
        except Unavailable as error:
            self._lost_file = True
            self._loop.call_soon_threadsafe(self._failing, str(error))
            return
        if self._lost_file:  # under `on_error: refuse`, no commit would arrive to show the recovery
            self._lost_file = False
            self._loop.call_soon_threadsafe(self._working)
        with contextlib.suppress(Unavailable, OSError):
            self._store.database.flush()

    def _commit(self, group: list[_Entry]) -> None:
        while True:
            try:
                for entry in group:
                    entry.packed = entry.packed or self._pack(entry.record, entry.size, self._store.packer)
                self._follow()
                self._store.write([entry.packed for entry in group if entry.packed], self._pin.expired())
                return
            except Unavailable as error:
                self._loop.call_soon_threadsafe(self._failing, str(error))
                if self._give_up_at and monotonic() > self._give_up_at:
                    for entry in group:
                        entry.problem = str(error)
                    return
                time.sleep(_RETRY_SECONDS)
            except Exception as error:
                # A record that cannot be stored must not fail the other records or end this thread.
                if len(group) == 1:
                    group[0].problem = type(error).__name__
                else:
                    for entry in group:
                        self._commit([entry])
                return

    def _prune(self) -> bool:
        """Does one short step. Returns whether there may be more to do."""
        database = self._store.database
        try:
            if not database.is_open or database.measure_more():
                return database.is_open
            if not self._is_pruning:
                self._check_fill(database.size())
            self._is_pruning = self.prunes and bool(
                self._retention.prune(self._store, self.filled_by_spared, self.running_runs)
            )
            if self._is_pruning:
                return True
            self.stored = database.size()
        except Exception as error:  # a damaged row must not end this thread
            reason = str(error) if isinstance(error, Unavailable) else type(error).__name__
            log(logging.WARNING, "old exchanges could not be deleted", reason=reason)
        return False

    def _check_fill(self, size: int) -> None:
        was_filled = self.filled_by_spared
        self.filled_by_spared = self._retention.is_filled_by_spared(self._store, size)
        if self.filled_by_spared and not was_filled:
            log(
                logging.WARNING,
                _FILLED,
                advice="set pin.ttl, run `log unpin` or `log prune --imported`, or raise the limit",
            )
