"""What the proxy checks or changes in embeddings and rerank results, so that every server answers alike."""

import base64
import re
import struct

import orjson

from samestream.core import jsonio
from samestream.core.errors import bad_request
from samestream.core.jsonio import Object
from samestream.core.paths import EMBEDDINGS
from samestream.core.repair import Repair

RERANK = ("/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking")

_VECTOR = re.compile(rb'("embedding"\s*+:\s*+)(\[[^]]*+\])')
_ANY_VECTOR = re.compile(rb'"embedding"\s*+:\s*+(?:\[([-+.,\deE\s]*+)\]|"([\w+/=\\]*+)")')
# Matches a possibly incomplete vector at the end of a read.
_BEGUN = re.compile(rb'"embedding"\s*+(?::\s*+(?:\[[^]]*+)?)?\Z')
_KEY = b'"embedding"'
_LONGEST_FIRST_VECTOR = 1 << 20  # bytes
_BYTES_PER_NUMBER = {"float16": 2, "bfloat16": 2, "fp8_e4m3": 1, "fp8_e5m2": 1}  # by vLLM's `embed_dtype`


class Rewriter:
    """Passes a relayed answer on as it comes. `encode` may raise ApiError."""

    repairs: tuple[Repair, ...] = ()

    def encode(self, pieces: list[bytes]) -> bytes:
        return b"".join(pieces)

    def end(self) -> bytes:
        """What has been held back."""
        return b""


def rewriter_for(path: str, asked: Object | None) -> Rewriter:
    if asked is not None and path in RERANK:
        return Ranking(asked.get("top_n"))
    if asked is None or path != EMBEDDINGS:
        return Rewriter()
    vectors = Base64Vectors() if asked.get("encoding_format") == "base64" else Rewriter()
    if type(asked.get("dimensions")) is not int:
        return vectors
    return WidthCheck(asked["dimensions"], _BYTES_PER_NUMBER.get(str(asked.get("embed_dtype")), 4), vectors)


def check_request(path: str, asked: Object) -> None:
    """A server that ignores one of these fields would not refuse a bad value either."""
    name, least = ("dimensions", 1) if path == EMBEDDINGS else ("top_n", -1)
    if name in asked and (type(asked[name]) is not int or asked[name] < least):
        raise bad_request(f"`{name}` must be a positive whole number", name)


def _packed(vector: re.Match[bytes]) -> bytes:
    if b"t" in vector[2] or b"f" in vector[2]:  # `true` and `false` would pass for numbers
        return vector[0]
    try:
        numbers = orjson.loads(vector[2])  # a rounded integer does no harm here
        return b'%b"%b"' % (vector[1], base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)))
    except (ValueError, OverflowError, struct.error):
        return vector[0]


class Base64Vectors(Rewriter):
    """Converts embeddings to base64. It works incrementally, so that a large answer is never fully in memory."""

    def __init__(self) -> None:
        self._held = b""

    def encode(self, pieces: list[bytes]) -> bytes:
        data = b"".join([self._held, *pieces])
        if begun := _BEGUN.match(data, max(data.rfind(_KEY), 0)):
            end = begun.start()
        else:
            end = len(data) - next((size for size in range(len(_KEY), 0, -1) if data.endswith(_KEY[:size])), 0)
        self._held = data[end:]
        return _VECTOR.sub(_packed, data[:end])

    def end(self) -> bytes:
        return self._held


class WidthCheck(Rewriter):
    """Holds the answer until its first vector is whole, because many servers ignore `dimensions`."""

    def __init__(self, wanted: int, bytes_per_number: int, after: Rewriter) -> None:
        self._wanted = wanted
        self._bytes_per_number = bytes_per_number
        self._after = after
        self._held: bytes | None = b""  # None once the check is over

    def encode(self, pieces: list[bytes]) -> bytes:
        if self._held is None:
            return self._after.encode(pieces)
        data = b"".join([self._held, *pieces])
        first = _ANY_VECTOR.search(data)
        if not first and len(data) < _LONGEST_FIRST_VECTOR:
            self._held = data
            return b""
        if first and (width := self._width(first)) != self._wanted:
            problem = f"`dimensions` is {self._wanted}, but this model's vectors have {width} and cannot be changed"
            raise bad_request(problem, "dimensions")
        self._held = None
        return self._after.encode([data])

    def end(self) -> bytes:
        return self._after.encode([self._held or b""]) + self._after.end()

    def _width(self, vector: re.Match[bytes]) -> int:
        numbers, packed = vector.groups()
        if packed is None:
            return numbers.count(b",") + 1 if numbers.strip() else 0
        digits = packed.replace(b"\\", b"").rstrip(b"=")
        return len(digits) * 3 // 4 // self._bytes_per_number


class Ranking(Rewriter):
    """Sorts rerank results and cuts them to `top_n`. That takes the whole answer."""

    def __init__(self, top_n: object) -> None:
        self._most = top_n if type(top_n) is int and top_n > 0 else None  # servers read 0 and -1 as "all"
        self._pieces: list[bytes] = []

    def encode(self, pieces: list[bytes]) -> bytes:
        self._pieces += pieces
        return b""

    def end(self) -> bytes:
        data = b"".join(self._pieces)
        try:
            answer = jsonio.loads(data)
            results = answer["results"] if isinstance(answer, dict) else answer
            ranked = sorted(results, key=_score, reverse=True)[: self._most]
        except (ValueError, KeyError, TypeError):  # an answer that is not understood is left alone
            return data
        if ranked == results:
            return data
        self.repairs = (Repair.rank_results,)
        return jsonio.dumps(answer | {"results": ranked} if isinstance(answer, dict) else ranked)


def _score(result: Object) -> float:
    return float(result["relevance_score"] if "relevance_score" in result else result["score"])
