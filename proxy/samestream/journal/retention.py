"""Deletes exchanges beyond the age or size limit. Pinned and imported exchanges are kept."""

import time
from dataclasses import dataclass

from samestream.journal.store import Store

_PAGE = 200


@dataclass(frozen=True)
class Retention:
    max_age: float | None = None
    max_size: int | None = None
    pin_ttl: float | None = None
    imported_too: bool = False
    keep_recordings: bool = False  # delete only the exchanges that were answered from the journal

    def prune(self, store: Store) -> int:
        """Deletes one page of exchanges, so that writers wait little.

        Returns the number deleted; call it until that is 0.
        """
        database, run, now = store.database, store.database.run, time.time()
        if self.pin_ttl and run("SELECT 1 FROM pins WHERE created < ? LIMIT 1", (now - self.pin_ttl,)):
            with database.transaction():
                run("DELETE FROM pins WHERE created < ?", (now - self.pin_ttl,))
        tests = ["started < ?", "NOT EXISTS (SELECT 1 FROM pins WHERE pins.seq = exchanges.seq)"]
        tests += ["imported = 0"] * (not self.imported_too) + ["source = 'journal'"] * self.keep_recordings
        oldest = f"SELECT seq FROM exchanges WHERE {' AND '.join(tests)} ORDER BY started LIMIT ?"
        rows = run(oldest, (now - self.max_age, _PAGE)) if self.max_age is not None else []
        if not rows and self.max_size is not None and (excess := (size := database.size()) - self.max_size) > 0:
            # The count follows the excess, so that a few huge exchanges do not cause a whole page to be deleted.
            count = run("SELECT (SELECT MAX(seq) FROM exchanges) - (SELECT MIN(seq) FROM exchanges)")[0][0] or 0
            rows = run(oldest, (float("inf"), min(_PAGE, 1 + count * excess // size // 2)))
        if rows:
            with database.transaction():
                store.delete([seq for (seq,) in rows])
            database.reclaim()
        return len(rows)
