"""Estimates token counts, for where one is needed and the server gave none. The journal never stores them."""

import re

from samestream.core.jsonio import dumps
from samestream.core.request import Request

_BYTES_A_TOKEN = 4
_TOKENS_A_FILE = 1000
_INLINE_FILE = re.compile(rb';base64,[^"]*+')


def tokens_in(text: str) -> int:
    return _tokens(len(text.encode(errors="replace")))


def prompt_tokens_in(request: Request) -> int:
    written, files = _INLINE_FILE.subn(b"", dumps([request.input, request.params.get("tools")]))
    return _tokens(len(written)) + files * _TOKENS_A_FILE


def _tokens(size: int) -> int:
    return (size + _BYTES_A_TOKEN - 1) // _BYTES_A_TOKEN
