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
_format: Callable[[str, str, dict[str, Any]], bytes] | None = None  # until a command asks for a log, there is none


def log(level: int, message: str, **fields: Any) -> None:
    """Leaves empty fields out. `logging` is not used, since it would cost more than any other step of a request."""
    if not _format:
        return
    given = dict(itertools.compress(fields.items(), fields.values()))
    try:
        line = _format(_LEVELS.get(level, "error"), message, given)
        while line:
            line = line[os.write(2, line) :]
    except OSError:
        return  # a full disk or a closed pipe must not stop serving


@functools.lru_cache(1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _as_json(level: str, message: str, fields: dict[str, Any]) -> bytes:
    second, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return dumps({"time": f"{_stamp(second)}.{milliseconds:03}Z", "level": level, "message": message, **fields}) + b"\n"


def _as_text(level: str, message: str, fields: dict[str, Any]) -> bytes:
    shown = (f"{name}={','.join(value) if isinstance(value, list) else value}" for name, value in fields.items())
    return f"{one_line(' '.join([time.strftime('%H:%M:%S'), f'{level:7}', message, *shown]), 4000)}\n".encode()


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Their exceptions quote the bytes that they choked on, credentials included.
        kind = record.exc_info and record.exc_info[0]
        log(record.levelno, record.getMessage(), exception=kind.__name__ if kind else None)


def log_to_stderr() -> None:
    global _format
    _format = _as_text if sys.stderr.isatty() else _as_json
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)
