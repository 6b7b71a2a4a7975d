"""What a tool's JSON schema says about the type of an argument."""

import contextlib
import html
import itertools
import json
from collections.abc import Callable, Collection, Iterable, Set
from typing import Any
from urllib.parse import unquote

from samestream.core.jsonio import Object, listed, whole_value

_TYPE_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ALL_TYPES = frozenset(_TYPE_NAMES.values())
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_LAST_POSITION = 16  # the items from here on share one schema
_MOST_STEPS = 50_000  # beyond them, nothing more is known about a value, so it stays as it is

PathStep = str | int  # a key or a position


class Schema:
    """A place in a tool's schema. It may allow more than the schema does, but never less."""

    def __init__(self, part: Any, reader: "_Reader | None" = None) -> None:
        self._part = part
        self._reader = reader or _Reader(part)

    def member(self, key: str) -> "Schema":
        return self._child(key)

    def item(self, position: int) -> "Schema":
        return self._child(min(position, _LAST_POSITION))

    def _child(self, step: PathStep) -> "Schema":
        return self if self._part is True else Schema(self._reader.child(self._part, step), self._reader)

    def key_written_as(self, key: str) -> str:
        """Some models escape a key, as in an XML attribute."""
        plain = html.unescape(key)
        return plain if plain != key and self.member(plain).types and not self.member(key).types else key

    @property
    def types(self) -> Set[str]:
        """The allowed JSON types. Empty if the schema prefers none."""
        types = self._reader.types(self._part)
        return frozenset() if types == _ALL_TYPES else types


class _Reader:
    """Answers each question about a schema once, so that a large union costs the same for any number of values."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._known: dict[tuple[int, PathStep | None], Any] = {}
        self._combinations: dict[tuple[str, frozenset[int]], Object] = {}

    def types(self, part: Any) -> frozenset[str]:
        if not isinstance(part, dict):
            return frozenset() if part is False else _ALL_TYPES
        types: frozenset[str] = self._once(part, None, _ALL_TYPES, self._types)
        return types

    def child(self, part: Any, step: PathStep) -> Any:
        """The schema of a member or an item."""
        return self._once(part, step, True, self._child) if isinstance(part, dict) else True

    def _once(self, part: Object, step: PathStep | None, unknown: Any, find: Callable[[Object, Any], Any]) -> Any:
        key = (id(part), step)
        if key not in self._known and len(self._known) < _MOST_STEPS:
            self._known[key] = unknown  # for a reference that leads back to itself
            if part is self._root or "$id" not in part:  # references inside such a part have another base
                with contextlib.suppress(RecursionError):
                    self._known[key] = find(part, step)
        return self._known.get(key, unknown)

    def _types(self, part: Object, _: None) -> frozenset[str]:
        if "$ref" in part:  # older drafts ignore the keywords beside it
            return self.types(referred(self._root, part["$ref"]))
        types = _own_types(part).intersection(*map(self.types, listed(part.get("allOf"))))
        for alternatives in _unions(part):
            types &= frozenset().union(*map(self.types, alternatives))
        return types

    def _child(self, part: Object, step: PathStep) -> Any:
        if "$ref" in part:
            return self.child(referred(self._root, part["$ref"]), step)
        container = "object" if isinstance(step, str) else "array"
        required = [_property(part, step) if isinstance(step, str) else _item(part, step)]
        required += [self.child(one, step) for one in listed(part.get("allOf"))]
        for alternatives in _unions(part):
            children = [self.child(one, step) for one in alternatives if container in self.types(one)]
            possible = [child for child in children if child is not False]
            if all(isinstance(child, dict) for child in possible):
                required.append(self._combined("anyOf", possible))
        return False if False in required else self._combined("allOf", listed(required, dict))

    def _combined(self, keyword: str, parts: Iterable[Object]) -> Any:
        distinct = {id(part): part for part in parts}
        if len(distinct) < 2:
            return next(iter(distinct.values()), keyword == "allOf")
        return self._combinations.setdefault((keyword, frozenset(distinct)), {keyword: list(distinct.values())})


def _unions(part: Object) -> list[list[Any]]:
    return [alternatives for name in ("anyOf", "oneOf") if (alternatives := listed(part.get(name)))]


def _own_types(part: Object) -> frozenset[str]:
    named = part.get("type")
    types = set(listed(named if isinstance(named, list) else [named], str))
    if not types:
        values = [part["const"]] if "const" in part else listed(part.get("enum"))
        types = {_TYPE_NAMES[type(value)] for value in values}
    if not types or not types <= _ALL_TYPES:
        return _ALL_TYPES
    return frozenset(types | {"integer"} if "number" in types else types)


def _property(part: Object, key: str) -> Any:
    properties = part.get("properties")
    if isinstance(properties, dict) and key in properties:
        return properties[key]
    return None if "patternProperties" in part else part.get("additionalProperties")


def _item(part: Object, position: int) -> Any:
    first = listed(part.get("prefixItems"))
    rest = part.get("items")
    if isinstance(rest, list):  # as older drafts write a tuple
        first = rest
        rest = part.get("additionalItems")
    if position >= len(first):
        return rest
    return first[position] if position < _LAST_POSITION else None


def referred(root: Any, reference: Any) -> Any:
    """What a `$ref` points to within the schema itself. None if there is no such place."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    found = root
    for step in reference.split("/")[1:]:
        if isinstance(found, list):
            found = dict(zip(map(str, itertools.count()), found, strict=False))
        found = found.get(unquote(step).replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def tool_named(name: str, tools: Collection[str]) -> str | None:
    """The offered tool with this name, or else the only one whose name differs from it just in letter case."""
    if name in tools:
        return name
    alike = [tool for tool in tools if tool.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def has_type(value: Any, types: Set[str]) -> bool:
    """Whether a value that is not a string has one of these types."""
    return type(value) is not str and _TYPE_NAMES[type(value)] in types


def typed(text: str, types: Set[str]) -> str:
    """Converts an untyped value to JSON. Text that does not parse stays a string, so that the tool can reject it."""
    written = text.strip()
    if "string" not in types:
        written = _PYTHON_WORDS.get(written, written)
    if types != {"string"}:
        try:
            if has_type(whole_value(written), types) or "string" not in types:
                return written
        except (ValueError, RecursionError):
            pass
    return json.dumps(text, ensure_ascii=False)
