"""Lowers or removes a `max_tokens` that exceeds the remaining context, since it is only an upper limit."""

from samestream.config.dialect_pack import DialectPack
from samestream.config.packs import Common
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.request import Request

_BYTES_A_TOKEN = 3  # lower than in most text, so that the prompt's length is not underestimated


def lower_ceiling(request: Request, error: ApiError, common: Common) -> Object | None:
    """The parameters to change. None if the error is not about `max_tokens`, or if the prompt itself is too long."""
    asked = request.params.get("max_tokens")
    if type(asked) not in (int, float) or error.status not in (400, 422) or not (asked := int(asked or 0)):
        return None
    named = {name: pattern.search(error.message) for name, pattern in common.overflow.items()}
    counts = {name: int(next(filter(None, found.groups()))) for name, found in named.items() if found}
    if "limit" not in counts or str(asked) not in error.message:
        return None
    if "prompt" in counts:
        room = counts["limit"] - counts["prompt"]
    elif request.kind == "chat":
        return {"max_tokens": None}  # a chat's default is the room that is left, while a completion's is 16
    else:
        room = counts["limit"] if counts["limit"] < asked else asked // 2
    return {"max_tokens": room} if 0 < room < asked else None


def ceiling_cuts_prompt(request: Request, dialect: DialectPack, entry: Object | None) -> bool:
    """Whether the server would truncate the prompt to make room for `max_tokens`."""
    if not (dialect.reserves_within and entry and request.params.get("max_tokens")):
        return False
    context = entry.get(dialect.reserves_within)
    return type(context) is int and request.prompt_bytes() // _BYTES_A_TOKEN + request.params["max_tokens"] >= context


def without_limit(request: Request, dialect: DialectPack) -> Object | None:
    """The change for a negative `max_tokens`, which means no limit to llama.cpp and Ollama. Other servers refuse it."""
    if request.params.get("max_tokens", 0) >= 0 or dialect.takes_negative_limit:
        return None
    # A completion's default is 16, so it asks for more than any context, and is then lowered to what fits.
    return {"max_tokens": None if request.kind == "chat" else 10_000_000}
