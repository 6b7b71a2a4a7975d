"""Server-sent events whose data is JSON, however the server frames them and the network cuts them."""

import re
from typing import Any

from samestream.config.units import show_size
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_answer
from samestream.core.repair import Repair
from samestream.core.text import excerpt

DONE = object()
_DEEPEST = 200  # leaves room to nest the value in a record without exceeding orjson's depth limit
# A field of any name, with or without a value. Other lines are JSON, or a sentence that reports an error.
_FIELD = re.compile(rb'([^\s:"{}\[\]<]*+)(?::[ ]?(.*))?', re.DOTALL)
# Unknown fields are ignored, except for these. Old llama.cpp sends `error:`, and a crash may print `RuntimeError:`.
_FAILURE_FIELD = re.compile(rb"(?i:error|fatal|panic|exception)|[\w.]+(?:Error|Exception)")

# An event's name, its value, and whether its strings may hold partial characters.
Event = tuple[bytes, Any, bool]


def parse(data: bytes, repairs: set[Repair]) -> tuple[Any, bool]:
    """The value, and whether its strings may hold partial characters."""
    try:
        return jsonio.loads(data, "nothing", _DEEPEST), False
    except ValueError:
        return _parse_leniently(data, repairs), True


def _parse_leniently(data: bytes, repairs: set[Repair]) -> Any:
    try:
        value = jsonio.loads(data, "anything", _DEEPEST)
    except jsonio.TooDeep:
        raise bad_answer(f"the backend sent JSON that is nested more than {_DEEPEST} deep") from None
    repairs.add(Repair.fix_json)
    return value


class EventReader:
    """Emits an event as soon as a data line is complete JSON, because some servers omit the blank line after it."""

    def __init__(self, repairs: set[Repair], max_event: int) -> None:
        self._repairs = repairs
        self._max_event = max_event
        self._partial = bytearray()
        self._after_cr = False
        self._name = b""
        self._lines: list[bytes] = []  # data that is not whole JSON yet
        self._size = 0
        self._last: Any = None  # the value of the event being read

    @property
    def between_events(self) -> bool:
        return not (self._partial or self._lines or self._name or self._after_cr)

    def feed(self, data: bytes, events: list[Event]) -> None:
        """Appends to `events`, so that earlier events are kept if a later event raises."""
        if self._after_cr or b"\r" in data:
            self._repairs.add(Repair.fix_framing)
            skip = self._after_cr and data.startswith(b"\n")
            self._after_cr = data.endswith(b"\r")
            data = data[skip:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # Split as bytes: U+2028 and U+0085 are text, not line ends.
        *lines, rest = data.split(b"\n")
        if self._partial and lines:
            lines[0] = bytes(self._partial + lines[0])
            self._partial.clear()
        for line in lines:
            if line:
                self._line(line, events)
                continue
            if self._lines or self._name:
                self._end_event(events)
            self._last = None
        if rest:
            self._partial += rest
            self._check_size(len(self._partial))

    def close(self, events: list[Event]) -> None:
        if self._partial:
            self._repairs.add(Repair.fix_framing)
        self.feed(b"\n\n", events)

    def _check_size(self, more: int) -> None:
        if self._size + more > self._max_event:
            message = f"one event from the backend is larger than limits.event ({show_size(self._max_event)})"
            raise ApiError(502, message, "event_too_large", fault="proxy")

    def _line(self, line: bytes, events: list[Event]) -> None:
        self._check_size(len(line))
        if line.startswith(b"data: "):
            self._data(line[6:], events)
        elif not (field := _FIELD.fullmatch(line)):
            self._repairs.add(Repair.fix_framing)
            self._data(line, events)
        elif field[1] == b"event":
            self._name = (field[2] or b"").strip()
        elif field[1] == b"data" or _FAILURE_FIELD.fullmatch(field[1]):
            self._repairs.add(Repair.fix_framing)
            if field[1] != b"data":
                self._name = b"error"
            self._data(field[2] or b"", events)

    def _data(self, data: bytes, events: list[Event]) -> None:
        if not self._lines and data.startswith(b":") and self._name != b"error":  # a gateway's comment, sent as data
            self._repairs.add(Repair.fix_framing)
            return
        if not self._lines and (not data.strip() or self._whole(data, events)):
            return
        self._lines.append(data)
        self._size += len(data) + 1

    def _whole(self, data: bytes, events: list[Event]) -> bool:
        try:
            value, suspect = (DONE, False) if data.strip() == b"[DONE]" else parse(data, self._repairs)
        except ValueError:
            return False
        events.append((self._name, value, suspect))
        self._last = value
        return True

    def _end_event(self, events: list[Event]) -> None:
        if self._lines:
            data = b"\n".join(self._lines)
            if self._name == b"error" and not self._whole(data, events):
                events.append((self._name, data.decode(errors="replace"), False))
            elif self._name not in (b"error", b"ping") and not self._whole(data, events):
                raise bad_answer(f"the backend sent an event that is not JSON: {excerpt(data)}")
        elif self._name == b"error":  # the `event: error` line came after the data, or there was no data
            events.append((self._name, None if self._last is DONE else self._last, False))
        self._name = b""
        self._lines = []
        self._size = 0
