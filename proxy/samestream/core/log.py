"""Log lines: readable on a terminal, JSON anywhere else. Fields are data, so no value can forge a line."""

import logging
import sys
import time
from typing import Any

from samestream.core.jsonio import dumps
from samestream.core.text import one_line

logger = logging.getLogger("samestream")
logger.addHandler(logging.NullHandler())


def log(level: int, message: str, **fields: Any) -> None:
    if logger.isEnabledFor(level):
        # Not logger.log(): it walks the stack to find its caller, for every exchange.
        record = logger.makeRecord(logger.name, level, "", 0, message, (), None, extra={"fields": fields})
        logger.handle(record)


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in getattr(record, "fields", {}).items() if value not in (None, "", [])}
        level, message = record.levelname.lower(), record.getMessage()
        if record.exc_info and record.exc_info[0]:
            # Other libraries' exceptions quote the bytes that they choked on, credentials included.
            ours = record.name == logger.name
            fields["exception"] = self.formatException(record.exc_info) if ours else record.exc_info[0].__name__
        if self._as_json:
            stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"
            return dumps({"time": stamp, "level": level, "message": message} | fields).decode()
        shown = (f"{name}={','.join(value) if isinstance(value, list) else value}" for name, value in fields.items())
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        return one_line(" ".join([clock, f"{level:7}", message, *shown]), 4000)


def log_to_stderr(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(as_json=not sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(level)
