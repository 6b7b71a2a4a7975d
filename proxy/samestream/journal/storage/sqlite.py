"""The journal as one SQLite file."""

import contextlib
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samestream.core.errors import UsageError
from samestream.core.log import show_progress
from samestream.journal.database import FORMAT, SCHEMA, Database, IfOlder, Lock, Unavailable
from samestream.journal.storage.file import JournalFile
from samestream.journal.storage.migrations import migrate, require_format
from samestream.journal.storage.wal_owner import set_foreign_log_aside

MEMORY = ":memory:"
_APPLICATION_ID = int.from_bytes(b"same")
_TYPES = {
    "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "key": "INTEGER PRIMARY KEY",
    "blob": "BLOB",
    "clustered": "WITHOUT ROWID",
}
_FOLLOWING = threading.Lock()  # one connection must not remove the log that another has just begun


class Sqlite(Database):
    types = _TYPES
    like_in_any_case = "LIKE"

    def __init__(self, where: str, create: bool, if_older: IfOlder = "upgrade") -> None:
        self.where = where
        self._if_older = if_older
        self._is_copy = False
        self._create = create
        self._file: JournalFile | None = None
        self._change: str | None = None  # until a new file is open
        if sqlite3.sqlite_version_info < (3, 35):
            raise UsageError(f"the journal needs SQLite 3.35 or newer; this Python has {sqlite3.sqlite_version}")
        self._open()

    def _open(self) -> None:
        where = self.where
        create = self._create
        try:
            self._prepare_file(Path(where), create)
            if where != MEMORY:
                set_foreign_log_aside(os.path.realpath(where))
            self._connection = sqlite3.connect(where, timeout=5, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"the journal at {where} cannot be opened: {getattr(error, 'strerror', error)}") from None
        try:
            self._set_up(create)
        except (Unavailable, UsageError) as error:
            self._connection.close()
            cause = f"the journal at {where} cannot be opened: {error}"
            raise (error if isinstance(error, UsageError) else UsageError(cause)) from None
        self._file = None if where == MEMORY or self._is_copy else JournalFile(where)

    def another(self, may_create: bool = True) -> Database:
        return Sqlite(self.where, self._create and may_create, self._if_older)

    def follow(self) -> str | None:
        with _FOLLOWING:
            try:
                self._leave_changed_file()
                if self._change:
                    self._open()
                    self.file_changes += 1
            except (UsageError, OSError) as error:
                raise Unavailable(error) from None
        change = self._change
        self._change = None
        return change

    def _leave_changed_file(self) -> None:
        """SQLite finds its write-ahead log by name. So the log is emptied into the old file, and then removed."""
        if not (file := self._file) or not (change := file.change()):
            return
        if change == "overwritten":
            file.copy_to_new_file()  # first, so that the old log is not written into the new contents
            with contextlib.suppress(Unavailable):
                self._checkpoint(wait=False)
        elif not self._checkpoint(wait=True):
            raise Unavailable(f"{self.where} was {change}, and another program is still reading the old file")
        elif file.is_at_its_path():
            file.copy_to_new_file()  # every other connection then notices too
        file.remove_log()
        self._connection.close()
        self._file = None
        self._change = change

    def _checkpoint(self, wait: bool) -> bool:
        """Moves the write-ahead log into the main file. Returns whether all of it was moved."""
        self.run(f"PRAGMA busy_timeout = {5000 * wait}")
        try:
            return not self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        finally:
            self.run("PRAGMA busy_timeout = 5000")

    def flush(self) -> None:
        """Checkpoints the log, so that the main file is complete if someone moves it."""
        if self._file and self._file.has_log():
            self._checkpoint(wait=False)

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
                    for statement in SCHEMA:
                        self.run(statement.format(**_TYPES))
                    self.run("INSERT INTO meta VALUES ('secret', ?)", [secrets.token_hex(32)])
                    self.run(f"PRAGMA application_id = {_APPLICATION_ID}")
                    self.set_format(FORMAT)
        if self._pragma("application_id") != _APPLICATION_ID:
            raise self._foreign()
        self._migrate(create)
        if create:
            self.run("PRAGMA journal_mode = WAL")  # a backup may have been made in another mode
            self._checkpoint(wait=False)
        # A commit survives the process, though not a power cut: waiting for the disk would delay every answer's end.
        self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA journal_size_limit = 4194304")
        # Otherwise a multi-row insert would create a temporary file for its rollback data.
        self.run("PRAGMA temp_store = MEMORY")

    def _migrate(self, create: bool) -> None:
        if self._if_older == "copy" and self.format() < FORMAT:
            show_progress(f"reading a temporary copy of {self.where}, which has an older format; see `log upgrade`")
            self._use_copy()
            return
        try:
            require_format(self, self._if_older)
        except Unavailable as error:
            if create or "readonly" not in str(error):
                raise
            self._use_copy()

    def _use_copy(self) -> None:
        copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        with contextlib.closing(self._connection):
            self._connection.backup(copy)
        self._connection = copy
        self._is_copy = True
        migrate(self)
        self.run("PRAGMA query_only = ON")

    def format(self) -> int:
        return self._pragma("user_version")

    def set_format(self, number: int) -> None:
        self.run(f"PRAGMA user_version = {number}")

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

    def begin(self, writing: bool, lock: Lock) -> None:
        self.run("BEGIN IMMEDIATE" if writing else "BEGIN")

    def size(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def reclaim(self) -> None:
        try:
            self._connection.executescript("PRAGMA incremental_vacuum")  # only a script runs it to its end
        except sqlite3.OperationalError as error:
            raise Unavailable(error) from None
        self._checkpoint(wait=False)

    def rewrite(self) -> None:
        self.run("PRAGMA temp_store = FILE")  # the copy may be gigabytes
        self.run("VACUUM")
        # SQLite does not wait for another connection's checkpoint.
        for _ in range(3):
            if self._checkpoint(wait=True):
                return
            time.sleep(0.1)
        raise Unavailable("another program is reading the journal, so its write-ahead log could not be emptied")

    def close(self) -> None:
        with _FOLLOWING, contextlib.suppress(Unavailable, OSError):
            self._leave_changed_file()
        self._connection.close()
