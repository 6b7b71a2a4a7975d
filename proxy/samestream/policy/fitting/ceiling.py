"""Lowers or removes a `max_tokens` that exceeds the remaining context, since it is only an upper limit."""

from samestream.config.packs import Common, DialectPack
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.request import Request

_BYTES_A_TOKEN = 3  # lower than in most text, so that the prompt's length is not underestimated


def with_lower_ceiling(request: Request, error: ApiError, common: Common) -> Request | None:
    """The request to retry. None if the error is not about `max_tokens`, or if the prompt itself is too long."""
    asked = request.params.get("max_tokens")
    if type(asked) not in (int, float) or error.status not in (400, 422) or not (asked := int(asked or 0)):
        return None
    said = {name: pattern.search(error.message) for name, pattern in common.overflow.items()}
    counts = {name: int(next(filter(None, found.groups()))) for name, found in said.items() if found}
    if "limit" not in counts or str(asked) not in error.message:
        return None
    room = counts["limit"] - counts.get("prompt", 0)
    lowered = request.without("max_tokens")
    if "prompt" in counts or request.kind != "chat":  # the default is the remaining context for a chat, else 16
        room = room if room < asked or "prompt" in counts else asked // 2
        if not 0 < room < asked:
            return None
        lowered.params["max_tokens"] = room
    return lowered


def without_needless_ceiling(request: Request, dialect: DialectPack, entry: Object | None) -> Request | None:
    """Removes `max_tokens` if the server would truncate the prompt to make room for it. None if both fit."""
    context, asked = (entry or {}).get(dialect.reserves_within), request.params.get("max_tokens")
    if type(context) is not int or not asked:
        return None
    return None if request.prompt_bytes() // _BYTES_A_TOKEN + asked < context else request.without("max_tokens")
