"""Keeps a write-ahead log from being applied to another file, such as a restored backup, which it would damage.

SQLite pairs the two by name alone. So both get the same random mark, as an extended attribute. Where the system has
no such attributes, nothing is marked.
"""

import contextlib
import logging
import os
import secrets

from samestream.core.log import log

_MARK = "user.samestream.journal"
_UNSUPPORTED = (OSError, AttributeError)


def _mark_of(path: str) -> bytes | None:
    with contextlib.suppress(*_UNSUPPORTED):
        return os.getxattr(path, _MARK)
    return None


def mark_log(path: str) -> None:
    """Call this with an open connection, which keeps the log in existence."""
    with contextlib.suppress(*_UNSUPPORTED):
        os.setxattr(path, _MARK, secrets.token_bytes(16), os.XATTR_CREATE)
    with contextlib.suppress(*_UNSUPPORTED):
        os.setxattr(f"{path}-wal", _MARK, os.getxattr(path, _MARK), os.XATTR_CREATE)


def set_foreign_log_aside(path: str) -> None:
    """Call this before connecting. A proxy that still has the old file open keeps using its log."""
    if _mark_of(f"{path}-wal") in (None, _mark_of(path)):
        return
    aside = f"{path}-wal-of-old-file"
    with contextlib.suppress(FileNotFoundError):  # that proxy may have been quicker
        os.replace(f"{path}-wal", aside)
        log(logging.WARNING, "the write-ahead log belongs to an earlier file, and was set aside", path=aside)
        os.unlink(f"{path}-shm")
