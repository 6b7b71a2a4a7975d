"""Deletes exchanges: those beyond the retention limits, and those that a user chooses to erase."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from samestream.journal.database import batches
from samestream.journal.reading.history import deletion_id
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store

_PAGE = 200
_NEWEST_SECONDS = 3600
_UNPINNED = "NOT EXISTS (SELECT 1 FROM pins WHERE pins.seq = exchanges.seq)"
_FULL = 0.9  # of the size limit


class Retention(NamedTuple):
    """Pinned and imported exchanges are kept."""

    max_age: float | None = None
    max_size: int | None = None
    pin_ttl: float | None = None
    imported_too: bool = False
    keep_recordings: bool = False  # delete only the exchanges that were answered from the journal

    def is_filled_by_spared(self, store: Store, size: int) -> bool:
        """Whether pins and imports leave hardly any room for other exchanges. Shared parts are counted pro rata."""
        if self.max_size is None or size < _FULL * self.max_size:
            return False
        run = store.database.run
        pinned = run("SELECT SUM(size) FROM pins JOIN exchanges USING (seq) WHERE imported = 0")[0][0] or 0
        spared = float(pinned + (run("SELECT SUM(size) FROM exchanges WHERE imported = 1")[0][0] or 0))
        # The other exchanges are read only as far as it takes to tell.
        most = spared * (size / (_FULL * self.max_size) - 1)
        others = 0
        after = 2**62
        while spared and others <= most:
            rows = run(
                f"SELECT seq, size FROM exchanges WHERE seq < ? AND imported = 0 AND {_UNPINNED}"
                " ORDER BY seq DESC LIMIT 5000",
                (after,),
            )
            if not rows:
                return True
            others += sum(own for _, own in rows)
            after = rows[-1][0]
        return False

    def prune(self, store: Store, keeps_newest: bool = False, spared_runs: Sequence[str] = ()) -> int:
        """Deletes one page of exchanges, so that writers wait little.

        Returns the number deleted; call it until that is 0. With `keeps_newest`, the size limit spares the last hour.
        """
        database = store.database
        run = store.database.run
        now = time.time()
        if self.pin_ttl and run("SELECT 1 FROM pins WHERE created < ? LIMIT 1", (now - self.pin_ttl,)):
            with database.transaction():
                run("DELETE FROM pins WHERE created < ?", (now - self.pin_ttl,))
        tests = ["started < ?", _UNPINNED]
        if not self.imported_too:
            tests.append("imported = 0")
        tests += ["run <> ?"] * len(spared_runs)
        if self.keep_recordings:
            tests.append("source = 'journal'")
        oldest = f"SELECT seq FROM exchanges WHERE {' AND '.join(tests)} ORDER BY started LIMIT ?"
        rows = run(oldest, (now - self.max_age, *spared_runs, _PAGE)) if self.max_age is not None else []
        if not rows and self.max_size is not None and (excess := (size := database.size()) - self.max_size) > 0:
            # The count follows the excess, so that a few huge exchanges do not cause a whole page to be deleted.
            count = run("SELECT (SELECT MAX(seq) FROM exchanges) - (SELECT MIN(seq) FROM exchanges)")[0][0] or 0
            before = now - _NEWEST_SECONDS if keeps_newest else float("inf")
            rows = run(oldest, (before, *spared_runs, min(_PAGE, 1 + count * excess // size // 2)))
        if rows:
            with database.transaction():
                store.delete([seq for (seq,) in rows])
            database.reclaim()
        return len(rows)


def to_erase(store: Store, selection: Selection, ids: list[str]) -> dict[int, str]:
    """The exchanges with these ids, or else in the selection, and the exchanges that repeat them, by `seq`."""
    chosen = set(ids or (record.id for record in store.select(selection, bodies=False)))
    return _with_repeats(store, chosen, after=0)


def _with_repeats(store: Store, ids: set[str], after: int) -> dict[int, str]:
    """A deletion marker is erased only together with its response. Otherwise clients could retrieve it again."""
    doomed = set(ids)
    spared = set()
    found = {}
    for seq, record in store.numbered(Selection(), bodies=False, after=after) if doomed else ():
        if record.id not in spared and not doomed.isdisjoint((record.id, record.replay_of, record.recording)):
            doomed |= {record.id, deletion_id(record.id)}
            found[seq] = record.id
        else:
            spared.add(deletion_id(record.id))
    return found


def erase(store: Store, exchanges: dict[int, str]) -> int:
    """Also erases the repeats that were written since `exchanges` were chosen. Returns how many it erased in all."""
    count = 0
    while exchanges:
        for _, some in batches(exchanges, 200):
            with store.database.transaction():
                store.delete(some)
        count += len(exchanges)
        exchanges = _with_repeats(store, set(exchanges.values()), after=max(exchanges))
    store.database.rewrite()
    return count
