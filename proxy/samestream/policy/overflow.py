"""Recognises a prompt that was too long, where the server cut it or failed without saying why."""

import re
from typing import NamedTuple

from samestream.config.dialect_pack import DialectPack
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.listing import context_of
from samestream.core.messages import texts_of
from samestream.core.request import Request

_OVERFLOW = "context_length_exceeded"
_TOO_LONG = "the prompt is too long: the server"
_WORD = re.compile(r"\w{1,16}")
_ROUND_SIZES = (128, 1000)  # people launch a model with a multiple of one of these
_RESERVED_TOKENS = 8  # by Xinference, besides `max_tokens`


class SuspectedCut(NamedTuple):
    error: ApiError
    is_certain: bool


def silent_cut(
    request: Request, dialect: DialectPack, entry: Object | None, usage: Object | None
) -> SuspectedCut | None:
    """For a prompt that the server may have cut without a word. Its count then equals the room exactly.

    The model may have been launched with a smaller context than the list says, so any round size is suspect.
    """
    listed = entry.get(dialect.reserves_within) if entry and dialect.reserves_within else None
    if type(listed) is not int or not usage:
        return None
    read = usage["prompt_tokens"]
    context = read + request.params.get("max_tokens", 0) + _RESERVED_TOKENS
    if context != listed and all(context % size for size in _ROUND_SIZES):
        return None
    error = ApiError(400, f"{_TOO_LONG} read only its last {read} tokens, as its context has {context}", _OVERFLOW)
    return SuspectedCut(error, context == listed or read < _fewest_tokens(request))


def with_other_room(body: Object) -> Object:
    """A request for hardly any output. Its prompt's count differs from that of `body` only if the prompt is cut."""
    kept = {name: value for name, value in body.items() if name not in ("stream", "stream_options", "request_id")}
    return kept | {"max_tokens": 2 if body.get("max_tokens") == 1 else 1}


def hidden_overflow(request: Request, entry: Object | None, error: ApiError) -> ApiError | None:
    """The error for a failed request whose prompt clearly exceeds the context, whatever the server's wording."""
    context = context_of(entry or {}, max)
    is_refusal = error.status in (400, 422, 500, 502) and not (error.code or "").startswith("backend_")
    if not (context and is_refusal) or error.code == _OVERFLOW or (fewest := _fewest_tokens(request)) <= context:
        return None
    message = f"{_TOO_LONG} has a context of {context} tokens, and got at least {fewest}. It said: {error.message}"
    return ApiError(400, message, _OVERFLOW)


def is_inferred_overflow(error: ApiError) -> bool:
    """Whether the proxy concluded this error, so that the server's answer does not show it."""
    return error.code == _OVERFLOW and error.message.startswith(_TOO_LONG)


def _fewest_tokens(request: Request) -> int:
    """A word takes at least one token. Assistant turns do not count, because templates drop their thoughts."""
    if request.kind != "chat":
        return max(len(one) if isinstance(one, list) else _WORD.subn("", one)[1] for one in request.prompts)
    texts = (text for one in request.params["messages"] if one["role"] != "assistant" for text in texts_of(one))
    return sum(_WORD.subn("", text)[1] for text in texts)
