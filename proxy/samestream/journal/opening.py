"""Opening a journal by its location: a SQLite file, a PostgreSQL URL, or an export."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from samestream.core.errors import UsageError
from samestream.core.record import Record
from samestream.journal.database import IfOlder, describe
from samestream.journal.reading.exports import read_export
from samestream.journal.storage.sqlite import MEMORY, Sqlite
from samestream.journal.storage.store import Store

_IMPORT_GROUP = 200


def is_export(where: str) -> bool:
    return "://" not in where and where.lower().endswith((".jsonl", ".ndjson", ".json"))


def open_store(where: str, create: bool = False, if_older: IfOlder = "copy", may_be_down: bool = False) -> Store:
    """An export is read into memory, and never written."""
    if where.startswith(("postgresql://", "postgres://")):
        try:
            from samestream.journal.storage.postgres import Postgres
        except ImportError:
            raise UsageError(
                "a PostgreSQL journal needs psycopg; install samestream with its `postgres` extra"
            ) from None
        return Store(Postgres(where, create, if_older, may_be_down))
    if "://" in where:
        raise UsageError(f"{describe(where)} is not a journal: give a path, postgresql://… or off")
    if not is_export(where):
        return Store(Sqlite(where, create, if_older))
    if create:
        raise UsageError(f"{where} is an export, which can only be read; serve it with --mode offline")

    def refuse(problem: str) -> NoReturn:
        raise UsageError(problem)  # a skipped line would shift the order of a request's outcomes

    store = Store(Sqlite(MEMORY, create=True))
    store.database.where = where
    try:
        with Path(where).open("rb") as file:
            import_records(store, read_export(file, where, refuse))
    except OSError as error:
        raise UsageError(f"{where} cannot be read: {error.strerror}") from None
    return store


def import_records(store: Store, records: Iterable[Record]) -> tuple[int, int]:
    """Returns how many were new, and how many were there already."""
    new = known = 0
    packed = (store.packer.pack(record, imported=True, linked=record) for record in records)
    while group := list(itertools.islice(packed, _IMPORT_GROUP)):
        written = store.write(group)
        new = new + written
        known = known + len(group) - written
    return new, known
