"""Cuts a request's JSON into the parts that other requests may repeat, and joins the parts again.

A request's layout lists literal text and [start, stop] ranges of parts. Commas join the parts of a range.
A range may have a third item, which lists the fields that were added to each of its parts.
"""

import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from samestream.core.jsonio import Object, dumps, listed

_SHORTEST_PART = 200  # for a field's value; a message is always a part, because each turn resends it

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
        self._by_identity: dict[int, int] = {}
        self._bodies: list[Object] = []  # keeps those objects alive, so that no other one gets the id of one
        self._by_content: dict[int, Object] = {}  # the messages that have been cut
        self._last: tuple[list[Any], Layout] = ([], [])  # the latest list of messages, and its layout

    def layout(self, body: Object) -> Layout:
        self._bodies.append(body)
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
        earlier, layout = self._last
        if messages is earlier:
            return layout
        self._by_content |= {id(one["content"]): one for one in listed(earlier, dict) if "content" in one}
        layouts = []
        for has_content_parts, run in itertools.groupby(messages, _has_content_parts):
            if has_content_parts:  # one image under many questions is then stored once
                layouts += [self._object(message, "content", self._ranges) for message in run]
            else:
                layouts.append(self._ranges(list(run)))
        self._last = (messages, _with_commas(layouts))
        return self._last[1]

    def _ranges(self, values: list[Any]) -> Layout:
        """Stores each value as a part. Parts with consecutive numbers make one range."""
        ranges: list[tuple[int, list[str]]] = []  # the first number, and what was added to each part
        following = -1
        for value in values:
            number = self._by_identity.get(id(value))
            added = ""
            if number is None:
                extended = self._by_content and self._extended(value)
                number, added = extended or (self._new_part(value, dumps(value)), "")
            if number != following:
                ranges.append((number, []))
            ranges[-1][1].append(added)
            following = number + 1
        return _with_commas([_written_range(*one)] for one in ranges)

    def _extended(self, message: Any) -> tuple[int, str] | None:
        """A known message and the short fields that fitting has added to it, such as a tool's name."""
        known = self._by_content.get(id(message.get("content"))) if type(message) is dict else None
        if not known or len(known) >= len(message) or id(known) not in self._by_identity:
            return None
        if not (all(map(operator.eq, known, message)) and all(map(operator.is_, known.values(), message.values()))):
            return None
        added = dumps(dict(itertools.islice(message.items(), len(known), None)))
        return (self._by_identity[id(known)], added.decode()) if len(added) < _SHORTEST_PART else None

    def _new_part(self, value: Any, written: bytes) -> int:
        digest = hashlib.sha256(written).digest()[:16]
        self.parts[digest] = bytes(memoryview(written))  # a copy, because orjson's result holds spare memory
        number = self._by_identity[id(value)] = self._numbers.setdefault(digest, len(self._numbers))
        return number


def _written_range(start: int, additions: list[str]) -> list[Any]:
    ends = [start, start + len(additions)]
    return [*ends, additions] if any(additions) else ends
