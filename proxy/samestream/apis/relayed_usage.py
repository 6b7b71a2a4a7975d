"""Reads the token count from a relayed answer for embeddings or reranking, without parsing the answer."""

import re

from samestream.core import jsonio
from samestream.core.events import usage_of
from samestream.core.record import Raw

_COUNT = re.compile(rb'"(?:prompt|input|total)_tokens"\s*+:\s*+(\d{1,12})\b')
_EDGE = 2048  # bytes; the count is before or after the results, which may be very long


def usage_in(path: str, raw: Raw) -> jsonio.Object | None:
    if not (path.endswith(("/embeddings", "/rerank")) and raw.status == 200):
        return None
    start = b"".join(piece[:_EDGE] for piece in raw.pieces[:8])[:_EDGE]
    end = b"".join(piece[-_EDGE:] for piece in raw.pieces[-8:])[-_EDGE:]
    count = max(map(int, _COUNT.findall(end) or _COUNT.findall(start)), default=0)
    return usage_of(count, 0) if count else None
