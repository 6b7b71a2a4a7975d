"""Log lines: readable on a terminal, JSON anywhere else. Fields are data, so no value can forge a line."""

import asyncio
import contextlib
import functools
import logging
import sys
import threading
import time
from typing import Any

from samestream.core.jsonio import dumps
from samestream.core.text import one_line

_LONGEST_WRITE = 4096  # bytes; workers share one pipe, which may mix up longer writes

_logger = logging.getLogger("samestream")
_logger.addHandler(logging.NullHandler())  # logging is off until a command enables it


def log(level: int, message: str, **fields: Any) -> None:
    """Empty fields are left out."""
    if not _logger.isEnabledFor(level):
        return
    fields = {name: value for name, value in fields.items() if value}
    if _stderr.is_installed:  # a LogRecord would cost more than the line
        _stderr.add(level, message, fields)
    else:
        _logger.log(level, message, extra={"fields": fields})


@functools.lru_cache(1)
def _date_and_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _json_line(level: str, message: str, fields: dict[str, Any]) -> str:
    second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
    stamp = f"{_date_and_time(second)}.{millisecond:03}Z"
    return dumps({"time": stamp, "level": level, "message": message, **fields}).decode()


def _text_line(level: str, message: str, fields: dict[str, Any]) -> str:
    pairs = (f"{name}={','.join(one) if isinstance(one, list) else one}" for name, one in fields.items())
    return one_line(" ".join([time.strftime("%H:%M:%S"), f"{level:7}", message, *pairs]), 4000)


class _Stderr(logging.Handler):
    """Writes the lines of one iteration of the event loop together."""

    def __init__(self) -> None:
        super().__init__()
        self.is_installed = False
        self.line_of = _json_line
        self._pending = ""
        self._writing = threading.RLock()

    def emit(self, record: logging.LogRecord) -> None:
        # A library's exception may quote the bytes that it failed on, credentials included, so only its type is shown.
        kind = record.exc_info and record.exc_info[0]
        with contextlib.suppress(Exception):  # a library's faulty message must not fail its caller
            self.add(record.levelno, record.getMessage(), {"exception": kind.__name__} if kind else {})

    def add(self, level: int, message: str, fields: dict[str, Any]) -> None:
        line = self.line_of(logging.getLevelName(level).lower(), message, fields) + "\n"
        with self._writing:
            if len((self._pending + line).encode(errors="replace")) > _LONGEST_WRITE:
                self.flush()
            self._pending += line
        try:
            asyncio.get_running_loop().call_soon(self.flush)
        except RuntimeError:  # this is another thread
            self.flush()

    def flush(self) -> None:
        with self._writing:
            if lines := self._pending:
                self._pending = ""
                with contextlib.suppress(OSError, ValueError):  # a full disk or a closed pipe must not stop serving
                    sys.stderr.write(lines)


_stderr = _Stderr()


def log_to_stderr() -> None:
    _stderr.is_installed = True
    _stderr.line_of = _text_line if sys.stderr.isatty() else _json_line
    logging.basicConfig(handlers=[_stderr], level=logging.WARNING, force=True)
    _logger.setLevel(logging.INFO)


def show_progress(message: str) -> None:
    """Tells whoever is waiting, even in a command that has no log."""
    if _logger.isEnabledFor(logging.INFO):
        log(logging.INFO, message)
        _stderr.flush()  # the work may be holding up the event loop
    else:
        print(one_line(message), file=sys.stderr)
