"""Reads JSON that a model writes, piece by piece, and mends the slips that have only one reading.

Valid JSON whose types fit its schema comes out unchanged. The output does not depend on how the text is cut.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Set
from typing import Literal, NamedTuple

from samestream.core.jsonio import well_formed, whole_value
from samestream.core.repair import Repair
from samestream.repairs.json.schemas import Schema, has_type, typed

_TOKEN = re.compile(r"[ \t\r\n]+|[\w.+-]+|.", re.DOTALL | re.ASCII)
_WORD = re.compile(r"[\w.+-]+", re.ASCII)
_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_LONGEST_WORD = 4000
_PLAIN_TEXT = {'"': re.compile(r'[^"\\\x00-\x1f]+'), "'": re.compile(r"""[^"'\\\x00-\x1f]+""")}
_GOOD_ESCAPES = re.compile(r"""(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+""")
_OTHER_PYTHON_ESCAPE = re.compile(r"\\[av0-7UN]")
_BEGUN_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{0,3}|x[0-9a-fA-F]?)?\Z")
_BYTE_ESCAPE = re.compile(r"\\x([0-9a-fA-F]{2})")
_CLOSERS = {"{": "}", "[": "]"}
_KINDS = {"{": "object", "[": "array"}
_DEEPEST = 200
_NO_SCHEMA = Schema(True)

Expecting = Literal["value", "key", "colon", "comma", "nothing"]


class _Open(NamedTuple):
    bracket: str
    schema: Schema
    positions: Iterator[int]


class _Undecided(NamedTuple):
    """The text from the first invalid escape on. It is mended only if the JSON ends with no valid escape at all."""

    written: list[str]
    mended: list[str]


class JsonMender:
    """`feed` returns only text that extends valid JSON. From the first other slip on, the text goes to `unread`."""

    def __init__(
        self, schema: Schema = _NO_SCHEMA, root_types: Set[str] = frozenset({"object"}), mends: bool = True
    ) -> None:
        """Without `mends`, only the types are changed."""
        self.repairs: set[Repair] = set()
        self.unread: list[str] = []
        self.keys: list[str] = []  # of the outermost object, as JSON
        self._root_types = root_types
        self._mends = mends
        self._schema = schema  # of the value that comes next
        self._open: list[_Open] = []
        self._expecting: Expecting = "value"
        self._may_close = False
        self._tail = ""  # a word or an escape that may go on
        self._comma = ""  # a comma and the white space after it, until it is known not to be a trailing one
        self._quote = ""
        self._passes_string = False  # the current string is not held back
        self._string: list[str] | None = None  # a key, or a string that may have to become another type
        self._is_python = False
        self._has_escape = False
        self._undecided: _Undecided | None = None

    @property
    def complete(self) -> bool:
        return self.has_closed and not (self.unread or self._tail)

    @property
    def has_closed(self) -> bool:
        return self._expecting == "nothing"

    @property
    def in_plain_string(self) -> bool:
        """Whether text without quotes, backslashes and control characters would pass unchanged."""
        return self._quote == '"' and self._string is None and not (self._tail or self.unread or self._undecided)

    @property
    def lacks_last_brace(self) -> bool:
        is_after_member = self._expecting == "comma" and not (self._quote or self._tail or self._comma or self.unread)
        return is_after_member and [one.bracket for one in self._open] == ["{"]

    def feed(self, text: str) -> str:
        if self.unread:
            self.unread.append(text)
            return ""
        text = self._tail + text
        self._tail = ""
        passed: list[str] = []
        at = 0
        while at < len(text):
            step = self._step(text, at, passed)
            if not step:
                self.unread = [self.release() + text[at:]]
                break
            at += step
            if self.unread:
                self.unread.append(text[at:])
                break
        return "".join(passed)

    def release(self) -> str:
        """Gives up what is held back."""
        held = self._take_comma() + "".join(self._string or ()) + self._tail
        if self._undecided:
            held = "".join(self._undecided.written) + self._tail
        self._tail = ""
        self._string = None
        self._undecided = None
        return held

    def _take_comma(self) -> str:
        comma = self._comma
        self._comma = ""
        return comma

    def closing_of_member(self) -> str | None:
        """What would end the outermost object's current member. None if no object has begun."""
        if not self._open:
            return None
        is_in_value = self._expecting == "value" and self._quote and self._passes_string
        if is_in_value:
            ending = '"'
        elif self._expecting == "colon":
            ending = ":null"
        else:
            ending = "null" if self._expecting == "value" and self._open[-1].bracket == "{" else ""
        return ending + "".join(_CLOSERS[one.bracket] for one in reversed(self._open[1:]))

    # Each of the next five functions returns how many characters it has read, or 0 if they are not JSON.

    def _step(self, text: str, at: int, passed: list[str]) -> int:
        read = self._in_string if self._quote else self._between_strings
        step = read(text, at, self._undecided.mended if self._undecided else passed)
        if step and (undecided := self._undecided):
            undecided.written.append("" if self._tail else text[at : at + step])
            if self.has_closed:
                self.repairs.add(Repair.escape_characters)
                passed += undecided.mended
                self._undecided = None
        return step

    def _between_strings(self, text: str, at: int, passed: list[str]) -> int:
        found = _TOKEN.match(text, at)
        assert found
        token = found[0]
        if token[0] in " \t\r\n":
            if self._comma:
                self._comma += token
            else:
                passed.append(token)
            return len(token)
        if token == "\\" and self._mends and self._open:
            return self._escaped_white_space(text[at : at + 2])
        if len(token) > _LONGEST_WORD:
            return 0
        if found.end() == len(text) and _WORD.match(token):
            self._tail = token
            return len(token)
        return len(token) if self._take(token, passed) else 0

    def _escaped_white_space(self, escape: str) -> int:
        if escape == "\\":
            self._tail = escape
        elif escape[1] in "nrt":
            self.repairs.add(Repair.escape_characters)
        else:
            return 0
        return len(escape)

    def _in_string(self, text: str, at: int, passed: list[str]) -> int:
        written = passed if self._string is None else self._string
        if plain := _PLAIN_TEXT[self._quote].match(text, at):
            written.append(plain[0])
            return len(plain[0])
        character = text[at]
        if character == "\\":
            return self._escape(text, at, written)
        if character == self._quote:
            if self._undecided and not self._open:  # arguments that are encoded twice
                return 0
            written.append('"')
            self._end_string(passed)
            return 1
        if not self._mends:
            return 0
        if self._quote == '"':
            self.repairs.add(Repair.escape_characters)
        written.append(json.dumps(character)[1:-1])
        return 1

    def _escape(self, text: str, at: int, written: list[str]) -> int:
        """In `C:\\new\\data`, the model forgot to escape, so `\\n` may be a line break or not."""
        if valid := self._valid_escape(text, at):
            if self._undecided:
                return 0
            self._has_escape = True
            written.append(valid[1])
            return len(valid[0])
        if begun := _BEGUN_ESCAPE.match(text, at):
            self._tail = begun[0]
            return len(begun[0])
        if not self._mends or self._has_escape or (self._is_python and _OTHER_PYTHON_ESCAPE.match(text, at)):
            return 0
        if not self._undecided:
            self._undecided = _Undecided([self._comma, *(self._string or ())], [])
        (self._undecided.mended if self._string is None else self._string).append("\\\\")
        return 1

    def _valid_escape(self, text: str, at: int) -> tuple[str, str] | None:
        """The escape as it was written, and as JSON."""
        if good := _GOOD_ESCAPES.match(text, at):
            return good[0], good[0]
        if self._is_python and text.startswith("\\'", at):
            return "\\'", "'"
        if self._is_python and (byte := _BYTE_ESCAPE.match(text, at)):
            return byte[0], f"\\u00{byte[1]}"
        return None

    def _take(self, token: str, passed: list[str]) -> bool:
        expecting = self._expecting
        if self._open and token == _CLOSERS[self._open[-1].bracket]:
            return self._close(token, passed)
        if expecting == "comma" and token == ",":
            self._comma = token
            self._expect_member()
        elif expecting == "colon" and token == ":":
            passed.append(token)
            self._expecting = "value"
        elif expecting in ("key", "value") and (token == '"' or (token == "'" and self._mends)):
            return self._begin_string(token, passed)
        elif expecting == "value":
            return self._begin_value(token, passed)
        else:
            return False
        return True

    def _close(self, token: str, passed: list[str]) -> bool:
        if self._comma and self._mends:
            self.repairs.add(Repair.drop_trailing_comma)
            token = self._take_comma()[1:] + token
        elif self._expecting != "comma" and not self._may_close:
            return False
        passed.append(token)
        self._open.pop()
        self._end_value()
        return True

    def _begin_value(self, token: str, passed: list[str]) -> bool:
        if not self._open and _KINDS.get(token) not in self._root_types:
            return False
        if token in _CLOSERS and len(self._open) < _DEEPEST:
            passed.append(self._take_comma() + token)
            self._open.append(_Open(token, self._schema, itertools.count()))
            self._expect_member()
            self._may_close = True
            return True
        if token in _PYTHON_WORDS and self._mends:
            self.repairs.add(Repair.convert_python)
            token = _PYTHON_WORDS[token]
        if not _SCALAR.fullmatch(token):
            return False
        passed.append(self._take_comma() + token)
        self._end_value()
        return True

    def _begin_string(self, quote: str, passed: list[str]) -> bool:
        if quote == "'":
            self.repairs.add(Repair.convert_python)
            self._is_python = True
        self._quote = quote
        self._may_close = False
        self._passes_string = self._expecting == "value" and self._takes_string()
        if self._passes_string:
            passed.append(self._take_comma() + '"')
        else:
            self._string = ['"']
        return True

    def _end_string(self, passed: list[str]) -> None:
        self._quote = ""
        if self._string is None:
            self._end_value()
            return
        written = "".join(self._string)
        self._string = None
        if self._expecting == "key":
            passed.append(self._take_comma() + written)
            self._schema = self._open[-1].schema.member(whole_value(written))
            self._expecting = "colon"
            if len(self._open) == 1:
                self.keys.append(written)
        elif (converted := self._converted(whole_value(written))) or self._open:
            passed.append(self._take_comma() + (converted or written))
            self._end_value()
        else:
            self.unread = [written]

    def _types(self) -> Set[str]:
        return self._schema.types if self._open else self._root_types

    def _takes_string(self) -> bool:
        types = self._types()
        return not types or "string" in types

    def _converted(self, string: str) -> str:
        """The value that the string spells, if it has a type that the schema asks for."""
        types = self._types()
        with contextlib.suppress(ValueError, RecursionError):
            written = well_formed(typed(string, types))
            if has_type(whole_value(written), types):
                self.repairs.add(Repair.type_arguments)
                inner = JsonMender(self._schema, types)
                return inner.feed(written) + "".join(inner.unread) if written[0] in _CLOSERS else written
        return ""

    def _expect_member(self) -> None:
        bracket, schema, positions = self._open[-1]
        if bracket == "{":
            self._expecting = "key"
        else:
            self._expecting = "value"
            self._schema = schema.item(next(positions))

    def _end_value(self) -> None:
        self._may_close = False
        self._expecting = "comma" if self._open else "nothing"


def mended(text: str, closes_brace: bool, repairs: set[Repair]) -> str | None:
    """The whole text as a valid object or list, or None. Adds to `repairs` if it succeeds."""
    mender = JsonMender(root_types={"object", "array"})
    valid = mender.feed(f"{text} ")
    if closes_brace and mender.lacks_last_brace:
        valid = valid.rstrip() + mender.feed("}")
        mender.repairs.add(Repair.close_brace)
    if not mender.complete:
        return None
    repairs |= mender.repairs
    return valid.strip()
