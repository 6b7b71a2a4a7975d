"""Notices that a SQLite journal's file has been deleted, renamed, replaced or overwritten while it is open."""

import contextlib
import os
import shutil
import sqlite3
import time
from pathlib import Path

from samestream.journal.storage.wal_owner import mark_log

_STILL_SECONDS = 0.2


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


class JournalFile:
    """The main file and the two files of its write-ahead log, as they were when a connection opened them."""

    def __init__(self, where: str) -> None:
        self._where = where
        self._path = os.path.realpath(where)
        mark_log(self._path)
        self._inode = _inode(where)
        self._log = {name: inode for name in (f"{self._path}-wal", f"{self._path}-shm") if (inode := _inode(name))}
        self._written = self._last_write()
        self._contents = self._read_contents()

    def is_at_its_path(self) -> bool:
        return _inode(self._where) == self._inode

    def has_log(self) -> bool:
        return bool(self._log) and os.path.getsize(next(iter(self._log))) > 0

    def change(self) -> str | None:
        if (inode := _inode(self._where)) != self._inode:
            return "replaced" if inode else "deleted or renamed"
        if (written := self._last_write()) != self._written:
            # A checkpoint also writes to the file, but never changes the secret or lowers the last sequence number.
            before = self._contents
            now = self._read_contents()
            if before and now and (now[0] != before[0] or now[1] < before[1]):
                return "overwritten"
            self._written = written
            self._contents = now or before
        if any(_inode(name) != inode for name, inode in self._log.items()):
            return "parted from its write-ahead log"
        return None

    def copy_to_new_file(self) -> None:
        """Replaces the file with a copy. Open connections keep the old file, so they cannot damage the copy."""
        written = None
        while written != (written := self._last_write()):  # until whoever is writing it has finished
            time.sleep(_STILL_SECONDS)
        copy = f"{self._path}-copy-{os.getpid()}"
        os.close(os.open(copy, os.O_CREAT | os.O_WRONLY, 0o600))
        os.replace(shutil.copyfile(self._path, copy), self._path)

    def remove_log(self) -> None:
        for name, inode in self._log.items():
            if _inode(name) == inode:
                os.unlink(name)

    def _last_write(self) -> tuple[int, int]:
        status = os.stat(self._where)
        return status.st_size, status.st_mtime_ns

    def _read_contents(self) -> tuple[str, int] | None:
        """The secret and the last exchange's number in the main file alone. None if they cannot be read."""
        if not os.path.getsize(self._where):
            return "", 0
        last = "SELECT COALESCE(MAX(seq), 0) FROM sqlite_sequence WHERE name = 'exchanges'"
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(f"{Path(self._path).as_uri()}?immutable=1", uri=True)) as alone,
        ):
            row: tuple[str, int] = alone.execute(f"SELECT value, ({last}) FROM meta WHERE name = 'secret'").fetchone()
            return row
        return None
