"""Converts the floats of relayed embeddings to base64, if the client asks for that."""

import base64
import re
import struct

from samestream.core import jsonio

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
    """Converts the answer incrementally, so that a large answer is never fully in memory."""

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
