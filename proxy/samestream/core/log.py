"""Log lines: readable on a terminal, JSON anywhere else. Fields are data, so no value can forge a line."""

import logging
import sys
import time
from typing import Any

from samestream.core.jsonio import dumps
from samestream.core.text import one_line

_logger = logging.getLogger("samestream")
_logger.addHandler(logging.NullHandler())  # logging is off until a command enables it


def log(level: int, message: str, **fields: Any) -> None:
    """Empty fields are left out."""
    if _logger.isEnabledFor(level):
        record = logging.LogRecord(_logger.name, level, "", 0, message, None, None)
        record.fields = {name: value for name, value in fields.items() if value}
        _logger.handle(record)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    # A library's exception may quote the bytes that it failed on, credentials included, so only its type is shown.
    kind = record.exc_info and record.exc_info[0]
    return getattr(record, "fields", {"exception": kind.__name__} if kind else {})


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"
        line = {"time": stamp, "level": record.levelname.lower(), "message": record.getMessage()}
        return dumps(line | _fields(record)).decode()


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={','.join(one) if isinstance(one, list) else one}" for name, one in _fields(record).items())
        words = [time.strftime("%H:%M:%S"), f"{record.levelname.lower():7}", record.getMessage(), *fields]
        return one_line(" ".join(words), 4000)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if sys.stderr.isatty() else _JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(logging.INFO)
    logging.raiseExceptions = False  # a full disk or a closed pipe must not stop serving
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False


def show_progress(message: str) -> None:
    """Tells whoever is waiting, even in a command that has no log."""
    if _logger.isEnabledFor(logging.INFO):
        log(logging.INFO, message)
    else:
        print(one_line(message), file=sys.stderr)
