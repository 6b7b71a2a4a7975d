"""Estimates token counts, for where one is needed and the server gave none. The journal never stores them."""

import re

from samestream.core.jsonio import dumps

_BYTES_A_TOKEN = 4
_INLINE_FILE = re.compile(rb';base64,[^"]*+')


def tokens_in(text: str) -> int:
    return _tokens(len(text.encode(errors="replace")))


def tokens_in_json(value: object, for_each_file: int = 0) -> int:
    written, files = _INLINE_FILE.subn(b"", dumps(value))
    return _tokens(len(written)) + files * for_each_file


def _tokens(size: int) -> int:
    return (size + _BYTES_A_TOKEN - 1) // _BYTES_A_TOKEN
