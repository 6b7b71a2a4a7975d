"""A record as it is stored: compressed, with what requests repeat (messages, images, tools) kept as shared parts."""

import codecs
import functools
import itertools
import operator
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from samestream.core import jsonio
from samestream.core.attempt import Raw
from samestream.core.events import Delta, Deltas
from samestream.core.jsonio import Object
from samestream.core.paths import EMBEDDINGS
from samestream.core.record import BODIES, REQUESTS, Record
from samestream.journal.sessions.turns import Links, StoredTurn, links_of
from samestream.journal.storage.dictionary import DICTIONARY
from samestream.journal.storage.parts import Cutter, Layout, joined

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A shorter request is stored whole: it compresses to little more than the rows and index entries of its parts.
_SHORTEST_CUT = 2048
_WORTH_EFFORT = range(1 << 13, 1 << 17)  # bytes; shorter data has little to gain, and longer takes too long
_SLOW_TO_COMPRESS = 1 << 20
_LONG_ANSWER = 1 << 18  # bytes
_LONGER_THAN_ANY_SESSION = 1 << 23  # bytes; two million tokens
_COMPRESSED = b"\x28\xb5\x2f\xfd"  # no JSON starts like this


@dataclass(slots=True)
class Packed:
    record: Record
    summary: bytes
    body: bytes | None
    parts: dict[bytes, bytes]  # by hash, in the order of their numbers
    imported: bool
    links: Links | None


class Packer:
    """Not for use by two threads at once."""

    def __init__(self) -> None:
        self._dictionary = zstd.ZstdDict(DICTIONARY, is_raw=True)
        self._compressor = zstd.ZstdCompressor(level=3, zstd_dict=self._dictionary.as_digested_dict)
        self._quick_compressor = zstd.ZstdCompressor(level=1, zstd_dict=self._dictionary.as_digested_dict)
        self._long_compressor = zstd.ZstdCompressor(level=1)  # the dictionary would slow long data by a third
        # Vectors have no repeats, so looking for those would only double the time.
        options = zstd.CompressionParameter
        self._number_compressor = zstd.ZstdCompressor(
            options={options.compression_level: 1, options.hash_log: 6, options.min_match: 7}
        )

    def compress(self, data: bytes) -> bytes:
        if len(data) < 64 or data.startswith(_COMPRESSED):
            return data
        if len(data) < _WORTH_EFFORT.start:
            compressor = self._quick_compressor
        elif len(data) in _WORTH_EFFORT:
            compressor = self._compressor
        else:
            compressor = self._long_compressor
        return compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)

    def expand(self, data: bytes) -> bytes:
        return zstd.decompress(data, self._dictionary) if data.startswith(_COMPRESSED) else data

    def summary(self, record: Record) -> bytes:
        """Leaves out `pinned`, which can change later and so is stored only in the pins table."""
        kept = record.short_summary()
        kept.pop("pinned", None)
        return self.compress(jsonio.dumps(kept))

    def pack(self, record: Record, imported: bool = False, large: bool = False, linked: Record | None = None) -> Packed:
        """`large` says that the requests are too long to store whole, which saves measuring them.

        `linked` is the record to link into a session. It still has the text that `record` may have lost to redaction.
        """
        links = links_of(linked, record) if linked else None
        if record.request is None and all(getattr(record, name) is None for name in BODIES):
            return Packed(record, self.summary(record), None, {}, imported, links)
        cutter = Cutter()

        def layout_of(request: object) -> Layout | None:
            nonlocal large
            if request is None:
                return None
            if type(request) is not dict:
                return [jsonio.dumps(request).decode()]
            if not large and len(whole := jsonio.dumps(request)) < _SHORTEST_CUT:
                return [whole.decode()]
            large = True
            return cutter.layout(request)

        stored = _in_columns(record)
        stored |= {name: layout for name in REQUESTS if (layout := layout_of(getattr(record, name)))}
        long_answers: list[Raw] = []
        if record.attempts:
            attempts = ((layout_of(one.sent), _stored_raw(one.raw, long_answers)) for one in record.attempts)
            stored["each_attempt"] = [{"sent": sent, "raw": raw} for sent, raw in attempts]
        else:
            stored["raw"] = _stored_raw(record.raw, long_answers)
        body = self._compress_body(jsonio.dumps(stored), long_answers, record.path == EMBEDDINGS)
        parts = cutter.parts
        # The store would compress only the new parts, but would delay other commits meanwhile.
        if sum(map(len, parts.values())) >= _LONGER_THAN_ANY_SESSION:
            parts = {digest: self.compress(part) for digest, part in parts.items()}
        return Packed(record, self.summary(record), body, parts, imported, links)

    def _compress_body(self, data: bytes, long_answers: list[Raw], is_numbers: bool) -> bytes:
        """Writes each long answer at its mark, slice by slice. Three whole copies of it would be needed otherwise."""
        if not long_answers:
            return self.compress(data)
        first, *between = data.split(jsonio.MARK.encode())
        rest = (itertools.chain(_as_json_text(raw), [after]) for raw, after in zip(long_answers, between, strict=True))
        frames = itertools.chain([first], *rest)
        compressor = self._number_compressor if is_numbers else self._long_compressor
        return b"".join(compressor.compress(one, zstd.ZstdCompressor.FLUSH_FRAME) for one in frames)

    def unpack(self, summary: bytes, pinned: bool, body: bytes | None = None) -> Record:
        """The record has its answer but not its requests."""
        return Record.from_json(self.unpack_json(summary, pinned, body))

    def unpack_json(
        self, summary: bytes, pinned: bool, body: bytes | None, parts: Sequence[bytes] | None = None
    ) -> Object:
        stored: Object = jsonio.loads(self.expand(summary)) | {"pinned": bool(pinned)}
        if not body:
            return stored
        stored |= _in_rows(jsonio.loads(self.expand(body)))
        for attempt, bodies in zip(stored.get("attempts", ()), stored.pop("each_attempt", ()), strict=False):
            attempt |= bodies
        expanded = [self.expand(part) for part in parts or ()]
        for holder in (stored, *stored.get("attempts", ())):
            for name in holder.keys() & REQUESTS:
                holder[name] = (
                    jsonio.loads(joined(holder[name], expanded)) if holder[name] and parts is not None else None
                )
            if holder.get("raw"):
                holder["raw"]["times"] = list(itertools.accumulate(holder["raw"]["times"]))
        return stored

    def pack_thought(self, turn: StoredTurn) -> bytes | None:
        return self.compress(jsonio.dumps([turn.thought, turn.offered])) if turn.thought else None

    def unpack_thought(self, packed: bytes | None) -> tuple[str, list[str]]:
        thought, offered = jsonio.loads(self.expand(packed)) if packed else ("", [])
        return thought, offered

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
    """At least. Only a long body has several frames."""
    if not data or not data.startswith(_COMPRESSED):
        return len(data or b"")
    has_more = zstd.get_frame_size(data) < len(data)
    return (zstd.get_frame_info(data).decompressed_size or 0) + (_LONG_ANSWER if has_more else 0)


def _stored_raw(raw: Raw | None, long_answers: list[Raw]) -> Object | None:
    """A long text is only marked, and added to `long_answers`."""
    if not raw:
        return None
    times = {"times": _steps(raw.times)}
    if sum(map(len, raw.pieces)) >= _LONG_ANSWER and _is_text(raw):
        long_answers.append(raw)
        return raw.without_body() | times | {"text": jsonio.MARK}
    return raw.to_json() | times


def _is_text(raw: Raw) -> bool:
    try:
        return all(map(bytes.isascii, raw.pieces)) or all(_slices(raw))
    except UnicodeDecodeError:
        return False


def _slices(raw: Raw) -> Iterator[str]:
    """Raises UnicodeDecodeError."""
    ends = itertools.accumulate(map(len, raw.pieces))
    groups = itertools.groupby(zip(ends, raw.pieces, strict=True), lambda pair: pair[0] // _SLOW_TO_COMPRESS)
    return codecs.iterdecode((b"".join(piece for _, piece in group) for _, group in groups), "utf-8")


def _as_json_text(raw: Raw) -> Iterator[bytes]:
    return (jsonio.dumps(text)[1:-1] for text in _slices(raw))


def _steps(numbers: list[int]) -> list[int]:
    return list(map(operator.sub, numbers, [0, *numbers]))


def _in_columns(record: Record) -> Object:
    """The answer with its text joined and its times delta-encoded, because both then compress very well."""
    answer: Object = {"response": record.response, "deltas": None if record.deltas is None else [], "raw": None}
    if deltas := record.deltas:
        texts, times, rest = (deltas if isinstance(deltas, Deltas) else Deltas(deltas)).columns()
        waits = _steps(times)
        answer["deltas"] = {"text": "".join(texts), "lengths": list(map(len, texts)), "waits": waits, "rest": rest}
    return answer


def _in_rows(answer: Object) -> Object:
    if columns := answer["deltas"]:
        cuts = itertools.pairwise([0, *itertools.accumulate(columns["lengths"])])
        rows = zip(columns["rest"], cuts, itertools.accumulate(columns["waits"]), strict=True)
        text = columns["text"]
        answer["deltas"] = [Delta.rejoined(text[start:end], rest) | {"at": at} for rest, (start, end), at in rows]
    return answer
