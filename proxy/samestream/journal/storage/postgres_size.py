"""The size of a PostgreSQL journal's rows.

The files do not shrink after a delete, so pruning could never bring their size under the limit. Each row is counted
once, a page at a time, and whoever deletes rows adds their size to `freed` in the table `meta`.
"""

from samestream.core.clock import monotonic
from samestream.journal.database import SIZES, Database

_PAGE = 10_000  # rows
_RECOUNT_SECONDS = 3600  # a migration, or a proxy of an older release, changes rows without saying so
_KEYS = {"exchanges": "seq", "turns": "seq", "part_data": "id"}


class PostgresSize:
    def __init__(self, database: Database) -> None:
        self._run = database.run
        self._recount_at = 0.0
        self._counted = 0  # with what had been freed before the count began
        self._upto: dict[str, int] = {}

    def total(self) -> int:
        while self.measure_more():
            pass
        return max(self._counted - self._freed(), 0)

    def measure_more(self) -> bool:
        if monotonic() >= self._recount_at:
            self._counted = self._freed()
            self._upto = dict.fromkeys(_KEYS, 0)
            self._recount_at = monotonic() + _RECOUNT_SECONDS
        has_more = False
        for table, key in _KEYS.items():
            page = f"SELECT {key}, {SIZES[table]} AS size FROM {table} WHERE {key} > ? ORDER BY {key} LIMIT {_PAGE}"
            ((rows, last, total),) = self._run(
                f"SELECT COUNT(*), MAX({key}), SUM(size) FROM ({page}) AS page", (self._upto[table],)
            )
            if rows:
                self._counted += int(total)
                self._upto[table] = last
            has_more |= rows == _PAGE
        return has_more

    def _freed(self) -> int:
        return int(self._run("SELECT value FROM meta WHERE name = 'freed'")[0][0])
