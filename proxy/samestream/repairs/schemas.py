"""What a tool's JSON schema says about the type of an argument."""

import html
import json
from collections.abc import Iterator
from typing import Any

from samestream.core.jsonio import whole_value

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
                waiting += [part.get("anyOf"), part.get("oneOf"), part.get("allOf"), self._referred(part.get("$ref"))]
                yield part

    def _referred(self, reference: Any) -> Any:
        found = self._root if isinstance(reference, str) else None
        for step in reference.split("/")[1:] if found else ():
            found = found.get(step) if isinstance(found, dict) else None
        return found

    def member(self, key: str) -> "Schema":
        listed = (part.get("properties") for part in self._parts)
        return Schema(self._root, [one.get(key) for one in listed if isinstance(one, dict)])

    def item(self) -> "Schema":
        return Schema(self._root, [part.get("items") for part in self._parts])

    def key_written_as(self, key: str) -> str:
        """Some models escape a key, as in an XML attribute."""
        plain = html.unescape(key)
        return plain if plain != key and self.member(plain)._parts and not self.member(key)._parts else key

    @property
    def types(self) -> set[str]:
        """The allowed JSON types. Empty if the schema names none."""
        types: set[str] = set()
        for part in self._parts:
            named = part.get("type")
            types.update(one for one in (named if isinstance(named, list) else [named]) if isinstance(one, str))
            if isinstance(part.get("enum"), list) and any(isinstance(item, str) for item in part["enum"]):
                types.add("string")
        return types


def has_type(value: Any, types: set[str]) -> bool:
    return any(type(value) in _PYTHON_TYPES.get(name, ()) for name in types)


def typed(text: str, types: set[str]) -> str:
    """Converts an untyped value to JSON. Text that does not parse stays a string, so that the tool can reject it."""
    written = {"True": "true", "False": "false", "None": "null"}.get(text.strip(), text.strip())
    if types != {"string"}:
        try:
            if has_type(whole_value(written), types) or "string" not in types:
                return written
        except (ValueError, RecursionError):
            pass
    return json.dumps(text, ensure_ascii=False)
