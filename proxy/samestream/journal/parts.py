"""Cuts a request's JSON into the parts that other requests may repeat, and joins the parts again.

A request's layout lists literal text and [start, stop] ranges of parts. Commas join the parts of a range.
A range may have a third item, which lists the fields that were added to each of its parts.
"""

import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from samestream.core.jsonio import Object, dumps

_SHORTEST_PART = 200  # for a field's value; a message is always a part, because each turn resends it

Part = tuple[bytes, bytes]  # a hash, and the JSON
Layout = list[str | list[Any]]


def joined(layout: Layout, parts: Sequence[bytes]) -> bytes:
    return b"".join(item.encode() if isinstance(item, str) else _range(parts, *item) for item in layout)


def _range(parts: Sequence[bytes], start: int, stop: int, additions: Sequence[str] = ()) -> bytes:
    pairs = itertools.zip_longest(parts[start:stop], additions)
    return b",".join(part[:-1] + b"," + added.encode()[1:] if added else part for part, added in pairs)


def _with_commas(layouts: Iterable[Layout]) -> Layout:
    return [item for layout in layouts for item in (",", *layout)][1:]


def _with_joined_texts(layout: Layout) -> Layout:
    short: Layout = []
    for item in layout:
        if short and isinstance(item, str) and isinstance(short[-1], str):
            short[-1] += item
        else:
            short.append(item)
    return short


def _history_field(body: Object) -> str:
    """The field that lists a request's messages. In an embeddings request, `input` holds text or token ids."""
    items = body.get("input")
    return "input" if type(items) is list and items and type(items[0]) is dict else "messages"


def _has_content_parts(message: Any) -> bool:
    return type(message) is dict and type(message.get("content")) is list


class Cutter:
    """Cuts the requests of one record, which share their parts' numbers."""

    def __init__(self) -> None:
        self.parts: dict[bytes, bytes] = {}  # by hash, in the order of their numbers
        self._numbers: dict[bytes, int] = {}
        # The request as sent shares most objects with the client's, so each is written and hashed only once.
        self._by_identity: dict[int, Part] = {}
        self._hashed: list[Any] = []  # keeps them alive, so that no other object gets the id of one
        self._by_content: dict[int, Object] = {}  # the messages among them

    def layout(self, body: Object) -> Layout:
        return _with_joined_texts(self._object(body, _history_field(body), self._messages))

    def _object(self, fields: Object, list_key: str, cut: Callable[[list[Any]], Layout]) -> Layout:
        """`cut` cuts the list that is under `list_key`, without its brackets."""
        layout: Layout = ["{"]
        for position, (key, value) in enumerate(fields.items()):
            layout.append(("," if position else "") + dumps(key).decode() + ":")
            if key == list_key and type(value) is list:
                layout += ["[", *cut(value), "]"]
            else:
                layout += self._field(value)
        return [*layout, "}"]

    def _field(self, value: Any) -> Layout:
        if id(value) not in self._by_identity:
            data = dumps(value)
            if len(data) < _SHORTEST_PART:
                return [data.decode()]
            self._new_part(value, data)
        return self._ranges([value])

    def _messages(self, messages: list[Any]) -> Layout:
        layouts = []
        for has_content_parts, run in itertools.groupby(messages, _has_content_parts):
            if has_content_parts:  # one image under many questions is then stored once
                layouts += [self._object(message, "content", self._ranges) for message in run]
            else:
                layouts.append(self._ranges(list(run)))
        return _with_commas(layouts)

    def _ranges(self, values: list[Any]) -> Layout:
        """Stores each value as a part. Parts with consecutive numbers make one range."""
        ranges: list[list[Any]] = []
        for value in values:
            part = self._by_identity.get(id(value))
            added = ""
            if not part:
                part, added = self._extended(value) or (self._new_part(value, dumps(value)), "")
            digest, data = part
            self.parts[digest] = data
            number = self._numbers.setdefault(digest, len(self._numbers))
            if ranges and ranges[-1][1] == number:
                ranges[-1][1] += 1
                ranges[-1][2].append(added)
            else:
                ranges.append([number, number + 1, [added]])
        return _with_commas([one if any(one[2]) else one[:2]] for one in ranges)

    def _extended(self, message: Any) -> tuple[Part, str] | None:
        """A known message and the short fields that fitting has added to it, such as a tool's name."""
        known = self._by_content.get(id(message.get("content"))) if type(message) is dict else None
        if not known or len(known) >= len(message):
            return None
        if not (all(map(operator.eq, known, message)) and all(map(operator.is_, known.values(), message.values()))):
            return None
        added = dumps(dict(itertools.islice(message.items(), len(known), None)))
        return (self._by_identity[id(known)], added.decode()) if len(added) < _SHORTEST_PART else None

    def _new_part(self, value: Any, written: bytes) -> Part:
        data = bytes(memoryview(written))  # a copy, because orjson's result holds spare memory
        part = (hashlib.sha256(data).digest()[:16], data)
        self._by_identity[id(value)] = part
        self._hashed.append(value)
        if type(value) is dict and (content := value.get("content")):
            self._by_content[id(content)] = value
        return part
