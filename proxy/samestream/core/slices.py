"""Reads and writes megabytes of JSON a slice at a time.

A call to the JSON library holds the GIL until it returns, so a long call stalls every stream, even from a thread.
"""

import codecs
import contextvars
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Value = TypeVar("Value")

HUGE = 1 << 20  # JSON of at least this many bytes is sliced
SLICE = 1 << 17
_BATCH = 32  # items of a list that are written in one call

# Whether the current work should write JSON in slices. A value's size is unknown until it has been serialized.
wanted = contextvars.ContextVar("slices", default=False)


def run_in_slices(size: int, work: Callable[[], Value]) -> Value:
    token = wanted.set(size >= HUGE)
    try:
        return work()
    finally:
        wanted.reset(token)


class LongText:
    """A string for `write`, decoded in pieces to avoid building one huge `str`."""

    def __init__(self, data: bytes) -> None:
        pieces = (data[at : at + SLICE] for at in range(0, len(data), SLICE))
        self.pieces = list(codecs.iterdecode(pieces, "utf-8"))


def write(value: Any, dumps: Callable[[Any], bytes]) -> Iterator[bytes]:
    if isinstance(value, str) and len(value) > SLICE:
        yield from _write_string((value[at : at + SLICE] for at in range(0, len(value), SLICE)), dumps)
    elif isinstance(value, LongText):
        yield from _write_string(iter(value.pieces), dumps)
    elif isinstance(value, dict) and value:
        for position, (key, item) in enumerate(value.items()):
            yield (b"," if position else b"{") + dumps(key) + b":"
            yield from write(item, dumps)
        yield b"}"
    elif isinstance(value, list) and value:
        long = len(value) > 4 * _BATCH  # the items of a long list are assumed to be small
        for at in range(0, len(value), _BATCH if long else 1):
            yield b"," if at else b"["
            yield from [dumps(value[at : at + _BATCH])[1:-1]] if long else write(value[at], dumps)
        yield b"]"
    else:
        yield dumps(value)


def _write_string(pieces: Iterator[str], dumps: Callable[[Any], bytes]) -> Iterator[bytes]:
    yield b'"'
    yield from (dumps(piece)[1:-1] for piece in pieces)
    yield b'"'


def _whole_items(depth: int) -> re.Pattern[bytes]:
    """Matches items of a list or an object, each with the comma after it."""
    string = rb'"(?:[^"\\]++|\\.)*+"'
    nested = rb"(?!)"
    for _ in range(depth):
        nested = rb'[\[{](?:[^"\[\]{}]++|%b|%b)*+[\]}]' % (string, nested)
    return re.compile(rb'(?:(?:[^"\[\]{},]++|%b|%b)++,)++' % (string, nested), re.DOTALL)


_ITEMS = _whole_items(8)
# Matches a string's characters. A match never ends inside an escape, or between the two escapes of a surrogate pair.
_CHARACTERS = re.compile(
    rb'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])....|\\u....(?:\\u[dD][c-fC-F]..|(?=[^\\]|\\[^u]|.{6})))*+', re.DOTALL
)
_NEXT = re.compile(rb'[ \t\r\n]*+([^ \t\r\n"\[\]{},:]++|.?)', re.DOTALL)


class SliceReader:
    """Finds where the JSON can be cut, and gives each slice to `loads`."""

    def __init__(self, data: bytes, loads: Callable[[bytes], Any], size: int = SLICE) -> None:
        self._data, self._loads, self._size = data, loads, size
        self._at = 0

    def read(self) -> Any:
        try:
            value = self._value(self._next())
            self._expect(b"")
        except RecursionError:
            raise ValueError("nested too deeply") from None
        except ValueError as error:
            raise ValueError(f"{getattr(error, 'msg', error)}, near byte {self._at}") from None
        return value

    def _next(self) -> bytes:
        """The next token: a punctuation mark, a number or a constant."""
        found = _NEXT.match(self._data, self._at)
        assert found
        self._at = found.end()
        return found[1]

    def _expect(self, *marks: bytes) -> bytes:
        if (mark := self._next()) not in marks:
            raise ValueError("unexpected character")
        return mark

    def _value(self, start: bytes) -> Any:
        if start == b'"':
            return self._string()
        if start not in (b"[", b"{"):
            return self._loads(b" " + start)  # the space prevents a byte order mark from being accepted here
        end, is_list = (b"]", True) if start == b"[" else (b"}", False)
        items: Any = [] if is_list else {}
        while True:
            while run := _ITEMS.match(self._data, self._at, self._at + self._size):
                if not (some := self._loads(start + run[0][:-1] + end)):
                    raise ValueError("unexpected comma")
                (items.extend if is_list else items.update)(some)
                self._at = run.end()
            # What follows is the last item, or one that is too long or too deep for a slice.
            if (first := self._next()) == end and not items:
                return items
            if is_list:
                items.append(self._value(first))
            elif first == b'"':
                key = self._string()
                self._expect(b":")
                items[key] = self._value(self._next())
            else:
                raise ValueError("expected a key")
            if self._expect(b",", end) == end:
                return items

    def _string(self) -> str:
        data, pieces = self._data, []
        while not data.startswith(b'"', self._at):
            end = min(self._at + self._size, len(data))
            end -= next((back for back in range(4) if not b"\x80" <= data[end - back : end - back + 1] < b"\xc0"), 0)
            piece = data[self._at : end]
            if (b'"' in piece or b"\\" in piece) and (found := _CHARACTERS.match(piece)):
                piece = found[0]
            if not piece:
                raise ValueError("unfinished string")
            pieces.append(self._loads(b'"%b"' % piece))
            self._at += len(piece)
        self._at += 1
        text = ""
        for decoded in pieces:  # `+=` grows the string in place, and unlike `join` lets other threads run meanwhile
            text += decoded
        return text
