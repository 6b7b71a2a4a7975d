"""Writes equal JSON values in one way, so that they can be hashed."""

from typing import Any

from samestream.core.jsonio import Object

# A schema is printed into the prompt or compiled into a grammar, so the order of its keys counts.
SCHEMAS = frozenset({"parameters", "schema", "input_schema", "properties", "guided_json"})
_ALREADY_PLAIN = (str, int)


def plain(value: Any, ordered: bool = False, known: bool = False) -> Any:
    """Sorts keys, except in schemas, and turns whole floats into integers. With `known`, drops null fields."""
    kind = type(value)
    if kind is dict:
        written = {}
        for key in value if ordered else sorted(value):
            item = value[key]
            if type(item) in _ALREADY_PLAIN:
                written[key] = item
            elif item is not None or ordered or not known:
                written[key] = plain(item, ordered or key in SCHEMAS, known)
        return written
    if kind is list:
        return [plain(item, ordered, known) for item in value]
    return int(value) if kind is float and value.is_integer() and abs(value) < 2**63 else value


def without_nulls(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def without_default(outer: Object, key: str, name: str, default: object) -> Object:
    """Leaves out `outer[key][name]` if it has the default value, which only some protocols require."""
    inner = outer.get(key)
    if type(inner) is not dict or type(inner.get(name)) is not type(default) or inner[name] != default:
        return outer
    return outer | {key: {other: value for other, value in inner.items() if other != name}}
