"""Gives a call's arguments the types that its tool's schema asks for, where only one reading is possible.

Arguments keep streaming. A string is buffered to its end only if the schema allows no string at that position.
"""

import contextlib
import re

from samestream.core.events import Call
from samestream.core.jsonio import arguments_value, well_formed, whole_value
from samestream.core.repair import Repair
from samestream.repairs.argument_syntax import from_json
from samestream.repairs.call_syntax import Tools
from samestream.repairs.schemas import Schema, has_type, typed
from samestream.repairs.stage import Bypass, Progress, Stage

_TOKEN = re.compile(r'\\.?|["{}\[\]:,]|\s+|[^\\"{}\[\]:,\s]+', re.DOTALL)
_IN_STRING = re.compile(r'(?:[^\\"]++|\\.)++|\\|"', re.DOTALL)


class _Arguments:
    def __init__(self, schema: Schema) -> None:
        self.held: list[str] | None = None
        self.in_string = self.changed = False
        self.depth = 0
        self._schema = schema
        self._escaped = False
        self._key: list[str] = []
        self._place = "value"  # in the outermost object: at a `key`, before a `value`, or `within` one
        self._types = {"object"}  # the types that the schema allows for the current value

    def feed(self, text: str) -> str:
        if self._place == "value" and not self.depth and self._is_well_typed(text):
            self._place = "within"
            return text
        passed: list[str] = []
        at = 0
        while at < len(text):
            found = None if self._escaped else (_IN_STRING if self.in_string else _TOKEN).match(text, at)
            token = found[0] if found else text[at]
            at += len(token)
            ends_string = self.in_string and token == '"' and not self._escaped
            self._escaped = token == "\\" and not self._escaped
            if self.in_string:
                self.in_string = not ends_string
            elif not token.isspace():
                self._follow(token)
            if self._place == "key" and (self.in_string or ends_string):
                self._key.append(token)
            (passed if self.held is None else self.held).append(token)
            if self.held and ends_string:
                passed.append(self._converted())
        return "".join(passed)

    def _is_well_typed(self, text: str) -> bool:
        """Whether the text is all of the arguments, and needs no change. Parsing is far quicker than a scan."""
        if type(value := arguments_value(text)) is not dict:
            return False
        allowed = (self._schema.member(key).types for key, member in value.items() if type(member) is str)
        return all(not types or "string" in types for types in allowed)

    def _follow(self, token: str) -> None:
        if self._place == "value":
            self._place = "within"
            self.held = [] if token == '"' and self._types and "string" not in self._types else None
        self.in_string = token == '"'
        self.depth += (token in ("{", "[")) - (token in ("}", "]"))
        if self.depth == 1 and token in ("{", ","):
            self._place, self._key = "key", []
        elif self._place == "key" and token == ":":
            self._place, self._types = "value", set()
            with contextlib.suppress(ValueError):
                self._types = self._schema.member(whole_value("".join(self._key))).types

    def _converted(self) -> str:
        written = self.release()
        with contextlib.suppress(ValueError, RecursionError):
            inner = well_formed(typed(whole_value(written), self._types))
            if has_type(whole_value(inner), self._types):
                self.changed = True
                return inner if self.depth else self._again(inner)
        return written

    def _again(self, decoded: str) -> str:
        """All of the arguments were encoded twice, and their members may be mistyped as well."""
        return _Arguments(self._schema).feed(from_json(decoded))

    def release(self) -> str:
        written, self.held = "".join(self.held or ()), None
        return written


class ArgumentTypes(Stage):
    """This stage runs after `CallIdentity`, so a call's first piece has its name."""

    def __init__(self, after: Stage, progress: Progress, tools: Tools) -> None:
        super().__init__(after, progress)
        self._tools = tools
        self._calls: dict[int | None, _Arguments] = {}

    def allows(self, bypass: Bypass) -> bool:
        if not bypass.call:
            return True
        arguments = self._calls[bypass.call.index]
        return arguments.held is None and (arguments.in_string or arguments.depth > 1) and bypass.unless(r'["}\]]')

    def call(self, piece: Call) -> None:
        if piece.index not in self._calls:
            self._calls[piece.index] = _Arguments(Schema(self._tools.get(piece.name or "")))
        arguments = self._calls[piece.index]
        piece.arguments = arguments.feed(piece.arguments)
        if arguments.changed:
            self.repaired(Repair.type_arguments)
        if piece.arguments or piece.name or piece.extra:
            self.after.call(piece)

    def close(self, complete: bool) -> None:
        for index, arguments in self._calls.items():
            if held := arguments.release():
                self.after.call(Call(index, arguments=held))
        self.after.close(complete)
