"""Expands a compressed request body a piece at a time, so that a limit can stop it."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

import zstandard

from samestream.core.errors import bad_request

# The bytes that are expanded in one step. They become 8 MB at most.
_STEPS = {"gzip": 1 << 13, "deflate": 1 << 13, "zstd": 1 << 8}
COMPRESSED = (*_STEPS, "br")
_MOST_MEMBERS = 4096  # empty ones cost time, and no limit on size would end them
_PADDING = re.compile(rb"[\0\s]*+")


def _expander(encoding: str, first_byte: int) -> Any:
    if encoding == "zstd":
        return zstandard.ZstdDecompressor().decompressobj()
    # Some clients leave out the header of deflate.
    return zlib.decompressobj(31 if encoding == "gzip" else 15 if first_byte & 15 == 8 else -15)


def expand(data: bytes, encoding: str) -> Iterator[bytes]:
    if encoding not in _STEPS:
        raise bad_request(f"the content-encoding `{encoding}` cannot be read; use {', '.join(_STEPS)} or none")
    at, step = 0, _STEPS[encoding]
    try:
        for _ in range(_MOST_MEMBERS + 1):
            if _PADDING.fullmatch(data, at):
                return
            expander = _expander(encoding, data[at])
            while at < len(data) and not expander.eof:
                yield expander.decompress(data[at : at + step])
                at = min(at + step, len(data))
            if not expander.eof and encoding != "gzip":  # some clients flush gzip, but never finish it
                raise EOFError
            at -= len(expander.unused_data)
    except (EOFError, zlib.error, zstandard.ZstdError):
        raise bad_request("the request body is cut short, or not in its content-encoding") from None
    raise bad_request(f"the request body was compressed in more than {_MOST_MEMBERS} pieces")
