"""Turns arguments that a model wrote in a notation of its own into JSON. Each parser raises ValueError."""

import json
import re
from collections.abc import Iterator, Set

from samestream.core.jsonio import whole_value
from samestream.repairs.json.schemas import Schema, typed

_BARE_KEY = r"(?<=[{,])\s*+(?P<key>[^{}\[\],:]++):"
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?P<single>[^'\\]*+)\'"""
_TAG = re.compile(r"<(/?)([^<>]+)>")


def as_object(members: list[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{json.dumps(key, ensure_ascii=False)}: {value}" for key, value in members) + "}"


def from_json(text: str) -> str:
    value = whole_value(text)
    if isinstance(value, str):
        text = value
        value = whole_value(value)
    if not isinstance(value, dict):
        raise ValueError("the arguments are not an object")
    return text.strip()


def from_bare_keys(text: str, quote: str) -> str:
    """As JSON, but keys have no quotes, and strings stand unescaped between two `quote` markers or in plain quotes."""
    if text.count(quote) % 2:
        raise ValueError("a string is not closed")
    marked = f"{re.escape(quote)}(?P<marked>.*?){re.escape(quote)}"
    return from_json(re.sub(rf"(?s)(?<=[{{\[,:])\s*+(?:{marked}|{_QUOTED})|{_BARE_KEY}", _as_json, text))


def _as_json(found: re.Match[str]) -> str:
    if found.lastgroup == "key":
        return json.dumps(found["key"].strip(), ensure_ascii=False) + ":"
    if not found.lastgroup:
        return found[0]
    gap = found[0][: -len(found[0].lstrip())]
    return gap + json.dumps(found[found.lastgroup], ensure_ascii=False)


def from_tags(text: str, prefix: str, schema: Schema) -> str:
    """Nested tags that are named after the keys. Each has `prefix` before it, and a list's items are `<item>`."""
    before, *pieces = text.split(prefix)
    if before.strip():
        raise ValueError("text before the first tag")
    return as_object(_children(iter(pieces), None, schema))


def _children(pieces: Iterator[str], parent: str | None, schema: Schema) -> list[tuple[str, str]]:
    members: list[tuple[str, str]] = []
    for piece in pieces:
        if not (tag := _TAG.match(piece)):
            raise ValueError("not a tag")
        if tag[1]:
            if tag[2] != parent or piece[tag.end() :].strip():
                raise ValueError("a closing tag out of place")
            return members
        is_item = parent and tag[2] == "item" and "object" not in schema.types
        own = schema.item(len(members)) if is_item else schema.member(tag[2])
        members.append((tag[2], _value(piece[tag.end() :], _children(pieces, tag[2], own), own.types)))
    if parent:
        raise ValueError("a tag is not closed")
    return members


def _value(text: str, children: list[tuple[str, str]], types: Set[str]) -> str:
    if not children and (text.strip() or "string" in types or not types & {"array", "object"}):
        return typed(text, types)
    if text.strip():
        raise ValueError("text beside tags")
    is_list = "object" not in types and all(key == "item" for key, _ in children)
    return f"[{', '.join(value for _, value in children)}]" if is_list else as_object(children)
