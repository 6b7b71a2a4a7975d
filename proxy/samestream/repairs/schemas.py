"""What a tool's JSON schema says about the type of an argument."""

import functools
import html
import itertools
import json
from collections.abc import Collection, Iterator, Set
from typing import Any
from urllib.parse import unquote

from samestream.core.jsonio import listed, whole_value

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


class Schema:
    """A position in a tool's schema, with its references and alternatives expanded."""

    def __init__(self, root: Any, places: list[Any] | None = None) -> None:
        self._root = root
        self._parts = list(self._expanded([root] if places is None else places))

    def _expanded(self, waiting: list[Any]) -> Iterator[dict[str, Any]]:
        seen = set()
        while waiting:
            part = waiting.pop()
            if isinstance(part, list):
                waiting += part
            elif isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                waiting += [
                    part.get("anyOf"),
                    part.get("oneOf"),
                    part.get("allOf"),
                    referred(self._root, part.get("$ref")),
                ]
                yield part

    def member(self, key: str) -> "Schema":
        return Schema(self._root, [_property(part, key) for part in self._parts]) if self._parts else self

    def item(self) -> "Schema":
        return Schema(self._root, [part.get(name) for part in self._parts for name in ("items", "prefixItems")])

    def key_written_as(self, key: str) -> str:
        """Some models escape a key, as in an XML attribute."""
        plain = html.unescape(key)
        return plain if plain != key and self.member(plain)._parts and not self.member(key)._parts else key

    @functools.cached_property
    def types(self) -> set[str]:
        """The allowed JSON types. Empty if the schema names none."""
        types: set[str] = set()
        for part in self._parts:
            named = part.get("type")
            types.update(one for one in (named if isinstance(named, list) else [named]) if isinstance(one, str))
            if listed(part.get("enum"), str) or isinstance(part.get("const"), str):
                types.add("string")
        return types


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


def _property(part: dict[str, Any], key: str) -> Any:
    properties = part.get("properties")
    if isinstance(properties, dict) and key in properties:
        return properties[key]
    return None if "patternProperties" in part else part.get("additionalProperties")


def tool_named(name: str, tools: Collection[str]) -> str | None:
    """The offered tool with this name, or else the only one whose name differs from it just in letter case."""
    if name in tools:
        return name
    alike = [tool for tool in tools if tool.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def has_type(value: Any, types: Set[str]) -> bool:
    return any(type(value) in _PYTHON_TYPES.get(name, ()) for name in types)


def typed(text: str, types: Set[str]) -> str:
    """Converts an untyped value to JSON. Text that does not parse stays a string, so that the tool can reject it."""
    written = {"True": "true", "False": "false", "None": "null"}.get(text.strip(), text.strip())
    if types != {"string"}:
        try:
            if has_type(whole_value(written), types) or "string" not in types:
                return written
        except (ValueError, RecursionError):
            pass
    return json.dumps(text, ensure_ascii=False)
