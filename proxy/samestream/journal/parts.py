"""Cuts a request's JSON into the parts that other requests may repeat, and joins the parts again.

A request's layout lists literal text and [start, stop] ranges of parts. Commas join the parts of a range.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from samestream.core.jsonio import Object, dumps

_SHORTEST_PART = 200  # for a field's value; a message is always a part, because each turn resends it

Part = tuple[bytes, bytes]  # a hash, and the JSON
Piece = str | Part | list[int]  # text, a part, or a range of parts
Pieces = Sequence[Piece]


def joined(layout: list[str | list[int]], parts: Sequence[bytes]) -> bytes:
    return b"".join(item.encode() if isinstance(item, str) else b",".join(parts[item[0] : item[1]]) for item in layout)


def _with_commas(items: Iterable[Pieces]) -> Pieces:
    return [piece for item in items for piece in (",", *item)][1:]


def _history_field(body: Object) -> str:
    """The field that lists a request's messages. In an embeddings request, `input` holds text or token ids."""
    items = body.get("input")
    return "input" if type(items) is list and items and type(items[0]) is dict else "messages"


class Cutter:
    """Cuts the requests of one record, which share their parts' numbers."""

    def __init__(self) -> None:
        self.parts: dict[bytes, bytes] = {}  # by hash, in the order of their numbers
        self._numbers: dict[bytes, int] = {}
        self._by_identity: dict[int, Part] = {}  # the request as sent shares most objects with the client's
        self._hashed: list[Object] = []  # keeps them alive, so that no other object gets the id of one
        self._by_list: dict[int, Pieces] = {}

    def layout(self, body: Object) -> list[Any]:
        def messages(items: list[Any]) -> Pieces:
            if id(items) not in self._by_list:
                self._by_list[id(items)] = self._numbered(_with_commas(map(self._message, items)))
            return self._by_list[id(items)]

        return self._numbered(self._object(body, _history_field(body), messages))

    def _numbered(self, pieces: Pieces) -> list[Any]:
        """Replaces the parts with ranges of their numbers, and joins adjacent texts and ranges."""
        layout: list[Any] = []
        numbers = self._numbers
        text = ""
        for piece in pieces:
            if isinstance(piece, str):
                text += piece
                continue
            if isinstance(piece, tuple):
                self.parts[piece[0]] = piece[1]
                number = numbers.setdefault(piece[0], len(numbers))
                piece = [number, number + 1]
            if text == "," and layout[-1][1] == piece[0]:
                layout[-1] = [layout[-1][0], piece[1]]
            else:
                layout += (text, piece) if text else (piece,)
            text = ""
        return [*layout, text]

    def _object(self, fields: Object, list_key: str, cut: Callable[[list[Any]], Pieces]) -> Pieces:
        """`cut` cuts the list that is under `list_key`, without its brackets."""
        pieces: list[Piece] = ["{"]
        for position, (key, value) in enumerate(fields.items()):
            pieces.append(("," if position else "") + dumps(key).decode() + ":")
            if key == list_key and type(value) is list:
                pieces += "[", *cut(value), "]"
            elif known := self._by_identity.get(id(value)):
                pieces.append(known)
            else:
                pieces.append(data.decode() if len(data := dumps(value)) < _SHORTEST_PART else self._part(value, data))
        return [*pieces, "}"]

    def _message(self, message: Any) -> Pieces:
        if type(message) is dict and type(message.get("content")) is list:
            # One image under many questions is then stored once.
            return self._object(message, "content", lambda content: _with_commas([self._part(one)] for one in content))
        return [self._part(message)]

    def digest(self, message: Object) -> bytes:
        """The hash that a message has as a part. Each message is hashed only once."""
        self._hashed.append(message)
        return self._part(message)[0]

    def _part(self, value: Any, data: bytes | None = None) -> Part:
        if not (part := self._by_identity.get(id(value))):
            data = bytes(memoryview(data or dumps(value)))  # a copy, because orjson's result holds spare memory
            part = self._by_identity[id(value)] = hashlib.sha256(data).digest()[:16], data
        return part
