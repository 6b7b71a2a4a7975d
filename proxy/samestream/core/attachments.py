"""Parses a request with megabytes of inline pictures without showing them to the JSON parser.

The parser would hold the interpreter, and so every stream, several times as long as copying them takes.
"""

import secrets
from typing import Any

import orjson

from samestream.core.jsonio import map_strings

LARGE = 1 << 20  # bytes of a request, from which copying and hashing it would delay other streams
_SHORTEST = 1 << 16


def loads_around_attachments(data: bytes, shortest: int = _SHORTEST) -> Any:
    """As `orjson.loads`, except that an attachment may hold control characters."""
    mark, view = secrets.token_hex(8), memoryview(data)
    lifted: dict[str, str] = {}
    rest: list[bytes] = []
    taken = end = 0
    while (start := data.find(b'"data:', end) + 1) and (end := data.find(b'"', start)) > 0:
        if end - start < shortest or data[start - 2] == ord("\\") or data.find(b"\\", start, end) >= 0:
            continue
        name = f"{mark}-{len(lifted)}"
        lifted[name] = str(view[start:end], "utf-8")
        rest += data[taken:start], name.encode()
        taken = end
    if not lifted:
        return orjson.loads(data)
    try:
        value = map_strings(orjson.loads(b"".join([*rest, data[taken:]])), lambda text: lifted.pop(text, text))
    except (orjson.JSONDecodeError, RecursionError):
        return orjson.loads(data)  # so that its error names the right place
    return orjson.loads(data) if lifted else value  # one was a key, or under a key that came twice
