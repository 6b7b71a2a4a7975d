"""What the proxy reads or changes in relayed answers, without parsing them."""

import base64
import re
import struct

from samestream.core import jsonio
from samestream.core.events import usage_of
from samestream.core.record import Raw

_VECTOR = re.compile(rb'("embedding"\s*+:\s*+)(\[[-+.,\deE\s]*+\])')
# Matches a possibly incomplete vector at the end of a read.
_BEGUN = re.compile(rb'"embedding"\s*+(?::\s*+(?:\[[-+.,\deE\s]*+)?)?\Z')
_KEY = b'"embedding"'


def _packed(vector: re.Match[bytes]) -> bytes:
    try:
        numbers = jsonio.loads(vector[2])
        return b'%b"%b"' % (vector[1], base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)))
    except (ValueError, OverflowError):
        return vector[0]


class Base64Vectors:
    """Converts embeddings to base64. It works incrementally, so that a large answer is never fully in memory."""

    def __init__(self) -> None:
        self.held = b""

    def encode(self, pieces: list[bytes]) -> bytes:
        data = b"".join([self.held, *pieces])
        if begun := _BEGUN.match(data, max(data.rfind(_KEY), 0)):
            end = begun.start()
        else:
            end = len(data) - next((size for size in range(len(_KEY), 0, -1) if data.endswith(_KEY[:size])), 0)
        self.held = data[end:]
        return _VECTOR.sub(_packed, data[:end])


_COUNT = re.compile(rb'"(?:prompt|input|total)_tokens"\s*+:\s*+(\d{1,12})\b')
_EDGE = 2048  # bytes; the count is before or after the results, which may be very long


def usage_in(path: str, raw: Raw) -> jsonio.Object | None:
    if not (path.endswith(("/embeddings", "/rerank")) and raw.status == 200):
        return None
    start = b"".join(piece[:_EDGE] for piece in raw.pieces[:8])[:_EDGE]
    end = b"".join(piece[-_EDGE:] for piece in raw.pieces[-8:])[-_EDGE:]
    count = max(map(int, _COUNT.findall(end) or _COUNT.findall(start)), default=0)
    return usage_of(count, 0) if count else None
