"""Log lines: readable on a terminal, JSON anywhere else. Fields are data, so no value can forge a line."""

import functools
import itertools
import logging
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from samestream.core.jsonio import dumps
from samestream.core.text import one_line

_LEVELS = {logging.INFO: "info", logging.WARNING: "warning"}
_format: Callable[[int, str, dict[str, Any]], bytes] | None = None  # until a command asks for a log, there is none


def log(level: int, message: str, **fields: Any) -> None:
    """Leaves empty fields out. `logging` is not used, since it would cost more than any other step of a request."""
    if _format:
        _write(_format(level, message, fields))


class Lines:
    """Like `log`, with one write for all the lines of one turn of the event loop."""

    def __init__(self, call_soon: Callable[[Callable[[], None]], object]) -> None:
        self._call_soon = call_soon
        self._pending: list[bytes] = []

    def add(self, level: int, message: str, fields: dict[str, Any]) -> None:
        if _format:
            if not self._pending:
                self._call_soon(self._flush)
            self._pending.append(_format(level, message, fields))

    def _flush(self) -> None:
        lines, self._pending = self._pending, []
        _write(b"".join(lines))


def _write(data: bytes) -> None:
    try:
        while data:
            data = data[os.write(2, data) :]
    except OSError:
        return  # a full disk or a closed pipe must not stop serving


@functools.lru_cache(1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _as_json(level: int, message: str, fields: dict[str, Any]) -> bytes:
    second, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    line = {"time": f"{_stamp(second)}.{milliseconds:03}Z", "level": _LEVELS.get(level, "error"), "message": message}
    line.update(itertools.compress(fields.items(), fields.values()))
    return dumps(line) + b"\n"


def _as_text(level: int, message: str, fields: dict[str, Any]) -> bytes:
    shown = (f"{name}={','.join(one) if isinstance(one, list) else one}" for name, one in fields.items() if one)
    words = [time.strftime("%H:%M:%S"), f"{_LEVELS.get(level, 'error'):7}", message, *shown]
    return f"{one_line(' '.join(words), 4000)}\n".encode()


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Their exceptions quote the bytes that they choked on, credentials included.
        kind = record.exc_info and record.exc_info[0]
        log(record.levelno, record.getMessage(), exception=kind.__name__ if kind else None)


def log_to_stderr() -> None:
    global _format
    _format = _as_text if sys.stderr.isatty() else _as_json
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)
