"""The journal as one SQLite file."""

import os
import secrets
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samestream.core.errors import UsageError
from samestream.journal.database import FORMAT, TABLES, Database, Unavailable

MEMORY = ":memory:"
_APPLICATION_ID = int.from_bytes(b"same")
_TYPES = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "key": "INTEGER PRIMARY KEY", "blob": "BLOB"}


class Sqlite(Database):
    like_in_any_case = "LIKE"

    def __init__(self, where: str, create: bool) -> None:
        self.where = where
        if sqlite3.sqlite_version_info < (3, 35):
            raise UsageError(f"the journal needs SQLite 3.35 or newer; this Python has {sqlite3.sqlite_version}")
        try:
            self._prepare_file(Path(where), create)
            self._connection = sqlite3.connect(where, timeout=5, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"the journal at {where} cannot be opened: {getattr(error, 'strerror', error)}") from None
        try:
            self._set_up(create)
        except (Unavailable, UsageError) as error:
            self.close()
            cause = f"the journal at {where} cannot be opened: {error}"
            raise (error if isinstance(error, UsageError) else UsageError(cause)) from None

    def _prepare_file(self, path: Path, create: bool) -> None:
        # Only a new file is opened here: closing a second descriptor would drop this process's SQLite locks.
        if path.is_dir():
            raise UsageError(f"{path} is a folder; name the journal's file, such as {path / 'journal.db'}")
        if self.where == MEMORY or path.exists():
            return
        if not create:
            raise UsageError(f"there is no journal at {path}; name one with --journal")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))

    def _set_up(self, create: bool) -> None:
        if create and self._is_blank():
            if self.where != MEMORY:
                os.chmod(self.where, 0o600)
            self.run("PRAGMA auto_vacuum = INCREMENTAL")
            self.run("PRAGMA journal_mode = WAL")
            with self.transaction():
                if self._is_blank():  # another process may have been quicker
                    for table in TABLES:
                        self.run(table.format(**_TYPES))
                    self.run("INSERT INTO meta VALUES ('secret', ?)", [secrets.token_hex(32)])
                    self.run(f"PRAGMA application_id = {_APPLICATION_ID}")
                    self.run(f"PRAGMA user_version = {FORMAT}")
        if self._pragma("application_id") != _APPLICATION_ID:
            raise self._foreign()
        self.require_format(self._pragma("user_version"))
        # A commit survives the process, though not a power cut: waiting for the disk would delay every answer's end.
        self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA journal_size_limit = 4194304")
        # Or an insert of many rows would make a temporary file, to be able to undo itself.
        self.run("PRAGMA temp_store = MEMORY")

    def _is_blank(self) -> bool:
        # SQLite takes a file of one byte for an empty database.
        one_byte = self.where != MEMORY and os.path.getsize(self.where) == 1
        return not one_byte and not self.run("SELECT 1 FROM sqlite_master LIMIT 1")

    def _foreign(self) -> UsageError:
        return UsageError(f"{self.where} is not a samestream journal. It was left as it is.")

    def _pragma(self, name: str) -> int:
        return int(self.run(f"PRAGMA {name}")[0][0])

    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise self._foreign() from None
            if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise Unavailable(error) from None
            raise

    def begin(self, writing: bool) -> None:
        self.run("BEGIN IMMEDIATE" if writing else "BEGIN")

    def size(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def reclaim(self) -> None:
        try:
            # Only a script runs the vacuum to its end. The checkpoint must not wait for a reader.
            self._connection.executescript(
                "PRAGMA incremental_vacuum; PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)"
            )
        except sqlite3.OperationalError as error:
            raise Unavailable(error) from None
        finally:
            self.run("PRAGMA busy_timeout = 5000")

    def close(self) -> None:
        self._connection.close()
