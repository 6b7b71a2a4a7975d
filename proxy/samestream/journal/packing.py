"""A record as it is stored: compressed, with what requests repeat (messages, images, tools) kept as shared parts.

A request's JSON is cut into pieces. Its layout lists the pieces in order: small pieces as text, parts by number.
"""

import functools
import hashlib
import itertools
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import zstandard

from samestream.core import jsonio, slices
from samestream.core.events import Deltas
from samestream.core.jsonio import Object
from samestream.core.record import BODIES, REQUESTS, Record
from samestream.journal.dictionary import DICTIONARY

# A shorter request is stored whole: it compresses to little more than the rows and index entries of its parts.
_SHORTEST_CUT = 2048
_SHORTEST_PART = 200  # for top-level values; a message is always a part, because each turn resends it
_WORTH_EFFORT = range(1 << 13, 1 << 17)  # bytes; shorter data has little to gain, and longer takes too long
_COMPRESSED = b"\x28\xb5\x2f\xfd"  # no JSON starts like this


@dataclass(slots=True)
class Packed:
    record: Record
    summary: bytes
    body: bytes | None
    parts: dict[bytes, bytes]  # by hash, in the order of their numbers
    imported: bool = False


class Packer:
    """Not for use by two threads at once."""

    def __init__(self) -> None:
        dictionary = zstandard.ZstdCompressionDict(DICTIONARY, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        self._compressor = zstandard.ZstdCompressor(level=3, dict_data=dictionary)
        self._quick_compressor = zstandard.ZstdCompressor(level=1, dict_data=dictionary)
        self._long_compressor = zstandard.ZstdCompressor(level=1)  # the dictionary would slow long data by a third
        self._decompressor = zstandard.ZstdDecompressor(dict_data=dictionary)

    def compress(self, data: bytes) -> bytes:
        if data.startswith(_COMPRESSED):
            return data
        if len(data) < _WORTH_EFFORT.start:
            return data if len(data) < 64 else self._quick_compressor.compress(data)
        return (self._compressor if len(data) in _WORTH_EFFORT else self._long_compressor).compress(data)

    def expand(self, data: bytes) -> bytes:
        return self._decompressor.decompress(data) if data.startswith(_COMPRESSED) else data

    def summary(self, record: Record) -> bytes:
        """Leaves out `pinned`, which can change later and so is stored only in the pins table."""
        kept = record.short_summary()
        kept.pop("pinned", None)
        return self.compress(jsonio.dumps(kept))

    def pack(self, record: Record, imported: bool = False, large: bool = False) -> Packed:
        """`large` says that the requests are too long to store whole, which saves measuring them."""
        if record.request is None and all(getattr(record, name) is None for name in BODIES):
            return Packed(record, self.summary(record), None, {}, imported)
        stored, cutter = _in_columns(record), None
        for name in REQUESTS:
            if (request := getattr(record, name)) is None:
                continue
            if type(request) is not dict:
                stored[name] = [jsonio.dumps(request).decode()]
            elif not large and len(whole := jsonio.dumps(request)) < _SHORTEST_CUT:
                stored[name] = [whole.decode()]
            else:
                cutter, large = cutter or _Cutter(), True
                stored[name] = cutter.layout(request)
        body = self.compress(jsonio.dumps(stored))
        parts = cutter.parts if cutter else {}
        if slices.wanted.get():  # the store would compress only new parts, but would delay other commits
            parts = {digest: self.compress(part) for digest, part in parts.items()}
        return Packed(record, self.summary(record), body, parts, imported)

    def unpack(
        self, summary: bytes, pinned: bool, body: bytes | None = None, parts: Sequence[bytes] | None = None
    ) -> Record:
        """Without `parts`, the record has its answer but not its requests."""
        stored = jsonio.loads(self.expand(summary)) | {"pinned": bool(pinned)}
        if body:
            stored |= _in_rows(jsonio.loads(self.expand(body)))
            expanded = [self.expand(part) for part in parts or ()]
            for name in stored.keys() & REQUESTS:
                stored[name] = None if parts is None else jsonio.loads(b"".join(_pieces(stored[name], expanded)))
        return Record.from_json(stored)

    def pack_ids(self, ids: list[int]) -> bytes:
        """Stores the differences between ids, which are small because a chat's parts are stored in sequence."""
        return self.compress(jsonio.dumps(_steps(ids)))

    def unpack_ids(self, packed: bytes) -> list[int]:
        return list(itertools.accumulate(jsonio.loads(self.expand(packed))))


_packers = functools.cache(lambda thread: Packer())


def own_packer() -> Packer:
    """The current thread's packer."""
    return _packers(threading.get_ident())


def expanded_size(data: bytes | None) -> int:
    return zstandard.frame_content_size(data) if data and data.startswith(_COMPRESSED) else len(data or b"")


def _steps(numbers: list[int]) -> list[int]:
    return list(map(operator.sub, numbers, [0, *numbers]))


def _in_columns(record: Record) -> Object:
    """The answer with its text joined and its times delta-encoded, because both then compress very well."""
    answer: Object = {"response": record.response, "deltas": None if record.deltas is None else [], "raw": None}
    if deltas := record.deltas:
        texts, times, rest = (deltas if isinstance(deltas, Deltas) else Deltas(deltas)).columns()
        waits = _steps(times)
        answer["deltas"] = {"text": "".join(texts), "lengths": list(map(len, texts)), "waits": waits, "rest": rest}
    if record.raw:
        answer["raw"] = record.raw.to_json() | {"times": _steps(record.raw.times)}
    return answer


def _in_rows(answer: Object) -> Object:
    if columns := answer["deltas"]:
        cuts = itertools.pairwise([0, *itertools.accumulate(columns["lengths"])])
        rows = zip(columns["rest"], cuts, itertools.accumulate(columns["waits"]), strict=True)
        answer["deltas"] = [rest | {"content": columns["text"][start:end], "at": at} for rest, (start, end), at in rows]
    if answer["raw"]:
        answer["raw"]["times"] = list(itertools.accumulate(answer["raw"]["times"]))
    return answer


def _pieces(layout: list[str | list[int]], parts: Sequence[bytes]) -> Iterator[bytes]:
    for item in layout:
        yield item.encode() if isinstance(item, str) else b",".join(parts[item[0] : item[1]])


def _has_items(body: Object) -> bool:
    """Whether `input` is a Responses history. In an embeddings request, `input` holds text or token ids."""
    items = body.get("input")
    return type(items) is list and bool(items) and type(items[0]) is dict


class _Cutter:
    def __init__(self) -> None:
        self.parts: dict[bytes, bytes] = {}
        self._by_hash: dict[bytes, int] = {}
        self._by_identity: dict[int, int] = {}  # the request as sent shares most objects with the client's
        self._by_list: dict[int, list[Any]] = {}  # the layout of each list of messages
        self._layout: list[Any] = []

    def layout(self, body: Object) -> list[Any]:
        """Returns a list of literal text and of [start, stop] ranges of parts. Commas join the parts of a range."""
        self._layout = []
        self._object(body, "input" if _has_items(body) else "messages")
        return self._layout

    def _object(self, fields: Mapping[str, Any], list_key: str) -> None:
        self._text("{")
        for position, (key, value) in enumerate(fields.items()):
            self._text(("," if position else "") + jsonio.dumps(key).decode() + ":")
            if key == list_key and type(value) is list:
                self._list(value, key)
            elif id(value) in self._by_identity:
                self._part(value)
            elif len(data := jsonio.dumps(value)) < _SHORTEST_PART:
                self._text(data.decode())
            else:
                self._part(value, data)
        self._text("}")

    def _list(self, items: list[Any], key: str) -> None:
        if id(items) not in self._by_list:
            outer, self._layout = self._layout, []
            self._items(items, key)
            self._by_list[id(items)], self._layout = self._layout, outer
        self._layout += self._by_list[id(items)]

    def _items(self, items: list[Any], key: str) -> None:
        self._text("[")
        for position, item in enumerate(items):
            if key != "content" and type(item) is dict and type(item.get("content")) is list:
                self._text("," if position else "")
                self._object(item, "content")  # so that one image under many questions is stored once
            elif not position:
                self._part(item)
            elif (number := self._number(item)) == self._layout[-1][-1]:
                self._layout[-1][-1] += 1
            else:
                self._text(",")
                self._layout.append([number, number + 1])
        self._text("]")

    def _text(self, text: str) -> None:
        if self._layout and type(self._layout[-1]) is str:
            self._layout[-1] += text
        else:
            self._layout.append(text)

    def _part(self, value: Any, data: bytes | None = None) -> None:
        self._layout.append([number := self._number(value, data), number + 1])

    def _number(self, value: Any, data: bytes | None = None) -> int:
        number = self._by_identity.get(id(value))
        if number is None:
            data = data or jsonio.dumps(value)
            digest = hashlib.sha256(data).digest()[:16]
            self.parts[digest] = data
            number = self._by_identity[id(value)] = self._by_hash.setdefault(digest, len(self._by_hash))
        return number
