"""Commits records in groups on a thread of its own, so that no token ever waits for the disk."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from samestream.config.schema import Config
from samestream.core.log import log
from samestream.core.record import Record
from samestream.journal.database import Unavailable
from samestream.journal.packing import Packed
from samestream.journal.privacy import storable
from samestream.journal.retention import Retention
from samestream.journal.store import Store

_RETRY_SECONDS = 0.25
_PRUNE_SECONDS = 60
_CLOSING_SECONDS = 10
_LARGEST_GROUP = 500


@dataclass(slots=True)
class _Entry:
    record: Record
    size: int
    settled: Callable[[bool], None] | None  # told whether it was written
    packed: Packed | None = None
    problem: str = ""


class Writer:
    """`_queue` is shared with the thread. Everything else that is not the thread's own belongs to the event loop."""

    def __init__(self, store: Store, config: Config, dropped: Callable[[], None], drifted: Callable[[], None]) -> None:
        self.healthy = True
        self.backlog = 0  # bytes
        self.stored = 0  # bytes, as of the last pruning; the thread sets it
        self._submitted: deque[float] = deque()  # when each record that waits came
        self._store = store
        self._config = journal = config.journal
        self._pin = config.pin
        # The margin is for what is written before the next look. Offline, recordings cannot be made again.
        size = journal.max_size and int(journal.max_size * 0.9)
        self._retention = Retention(journal.max_age, size, config.pin.ttl, keep_recordings=config.mode == "offline")
        self._drifted = drifted
        self._dropped = dropped
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[str, asyncio.Future[None]] = {}
        self._queue: list[_Entry] = []
        self._changed = threading.Condition()
        self._give_up_at: float | None = None
        self._thread = threading.Thread(target=self._work, name="journal", daemon=True)
        self._thread.start()

    @property
    def lag(self) -> float:
        return time.monotonic() - self._submitted[0] if self._submitted else 0

    def submit(self, record: Record, size: int, settled: Callable[[bool], None] | None = None) -> bool:
        """Queues a record, unless the backlog is full. `size` is roughly the memory that it holds."""
        entry = _Entry(record, size, settled)
        # While commits keep up, every queued record has a client waiting on it, and that is bound enough.
        if not self.healthy and self.backlog and self.backlog + size > self._config.max_backlog:
            entry.problem = "the backlog is larger than journal.max_backlog"
            self._report(entry)
            return False
        self.backlog += size
        self._submitted.append(time.monotonic())
        with self._changed:
            self._queue.append(entry)
            self._changed.notify()
        return True

    async def committed(self, record: Record) -> None:
        """Waits for a record that was just submitted, but never while the journal is failing."""
        if not self.healthy:
            return
        waiter = self._waiters[record.id] = self._loop.create_future()
        timer = self._loop.call_later(self._config.commit_timeout, self._failing, "a commit is taking too long")
        try:
            await waiter
        finally:
            timer.cancel()
            del self._waiters[record.id]

    async def close(self) -> None:
        with self._changed:
            self._give_up_at = time.monotonic() + _CLOSING_SECONDS
            self._changed.notify()
        await asyncio.to_thread(self._thread.join)

    def _failing(self, reason: str) -> None:
        if self.healthy:
            log(logging.ERROR, "the journal is failing; answers no longer wait for it", reason=reason)
        self.healthy = False
        for waiter in self._waiters.values():
            if not waiter.done():
                waiter.set_result(None)

    def _settle(self, group: list[_Entry]) -> None:
        if not self.healthy and not self._give_up_at:
            log(logging.INFO, "the journal works again")
        self.healthy = True
        for entry in group:
            self.backlog -= entry.size
            self._submitted.popleft()
            if (waiter := self._waiters.get(entry.record.id)) and not waiter.done():
                waiter.set_result(None)
            self._report(entry)

    def _report(self, entry: _Entry) -> None:
        if entry.problem:
            self._dropped()
            log(logging.ERROR, "an exchange was not written to the journal", id=entry.record.id, reason=entry.problem)
        elif entry.packed and (earlier := entry.packed.record.drifted_from):
            self._drifted()
            log(logging.WARNING, "the same request got another answer", id=entry.record.id, drifted_from=earlier)
        if entry.settled:
            entry.settled(not entry.problem)

    # The thread.

    def _work(self) -> None:
        prune_at, unpruned = 0.0, 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._give_up_at, prune_at - time.monotonic())
                group, self._queue = self._queue[:_LARGEST_GROUP], self._queue[_LARGEST_GROUP:]
            if group:
                self._commit(group)
                self._loop.call_soon_threadsafe(self._settle, group)
                unpruned += sum(entry.size for entry in group)
            elif self._give_up_at:
                self._store.close()
                return
            if time.monotonic() >= prune_at or unpruned > (self._config.max_size or 2**62) / 20:
                # A page at a time, between commits.
                prune_at, unpruned = (0 if self._prune() else time.monotonic() + _PRUNE_SECONDS), 0

    def _commit(self, group: list[_Entry]) -> None:
        while True:
            try:
                for entry in group:
                    entry.packed = entry.packed or self._store.packer.pack(storable(entry.record, self._config))
                self._store.write([entry.packed for entry in group if entry.packed], self._pin.expired())
                return
            except Unavailable as error:
                self._loop.call_soon_threadsafe(self._failing, str(error))
                if self._give_up_at and time.monotonic() > self._give_up_at:
                    for entry in group:
                        entry.problem = str(error)
                    return
                time.sleep(_RETRY_SECONDS)
            except Exception as error:
                # One record that cannot be stored must not take the others, or this thread, with it.
                if len(group) == 1:
                    group[0].problem = type(error).__name__
                else:
                    for entry in group:
                        self._commit([entry])
                return

    def _prune(self) -> bool:
        """Whether there may be more to delete."""
        try:
            if self._retention.prune(self._store):
                return True
            self.stored = self._store.database.size()
        except Unavailable as error:
            log(logging.WARNING, "old exchanges could not be deleted", reason=str(error))
        return False
