"""The table through which the proxies on one journal talk. Each has one row, and only it writes there."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from samestream.core import jsonio
from samestream.core.jsonio import Object
from samestream.journal.database import Database


class Row(NamedTuple):
    beat: int  # it grows with each write, so nobody has to trust another's clock
    claims: Object | None  # None while it believes that it is alone, and uses whole limits
    report: Object | None  # None if it was not asked for


def is_alone(database: Database, own_id: str) -> bool:
    """It only reads, so a lone proxy leaves an idle database at rest."""
    return database.run("SELECT id FROM proxies LIMIT 2") == [(own_id,)]


def trade_rows(
    database: Database,
    own_id: str,
    claims_beside: Callable[[Mapping[str, Row]], Object],
    report: Object | None,
    is_gone: Callable[[str, int], bool],
) -> tuple[dict[str, Row], Object]:
    """Returns the others' rows and the own claims. Reports are read and written only if one is given."""
    with database.transaction(lock="proxies"):
        found = database.run(f"SELECT id, beat, claims, {'NULL' if report is None else 'report'} FROM proxies")
        others = {}
        for proxy, beat, claims, reported in found:
            if proxy != own_id and is_gone(proxy, beat):
                leave(database, [proxy])
            elif proxy != own_id:
                others[proxy] = Row(beat, jsonio.loads(claims), reported and jsonio.loads(reported))
        own = claims_beside(others)
        database.run(
            "INSERT INTO proxies VALUES (?, 0, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET beat = proxies.beat + 1, claims = excluded.claims,"
            " report = COALESCE(excluded.report, proxies.report)",
            (own_id, jsonio.dumps(own if others else None), None if report is None else jsonio.dumps(report)),
        )
    return others, own


def leave(database: Database, ids: Collection[str]) -> None:
    for proxy in ids:
        database.run("DELETE FROM proxies WHERE id = ?", (proxy,))
