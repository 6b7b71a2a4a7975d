"""Converts the many shapes of backend errors to an ApiError."""

import contextlib
from typing import Any

from samestream.config.packs import Common
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object

_LONGEST_MESSAGE = 4000
_STATUS_OF = {"context_length_exceeded": 400, "model_not_found": 404, "overloaded": 429, "backend_paused": 400}


def is_error(event: Object) -> bool:
    if event.get("error") or event.get("error_type") or "error" in (event.get("object"), event.get("type")):
        return True
    stated = any(key in event for key in ("code", "status", "status_code")) and "message" in event
    return not event.get("choices") and bool(event.get("detail") or stated)


def _message(value: Any) -> str:
    if isinstance(value, list):  # FastAPI's validation errors; their `input` would repeat the prompt
        return "; ".join(map(_message, value))
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    if isinstance(value.get("loc"), list) and "msg" in value:
        return f"{'.'.join(map(str, value['loc']))}: {value['msg']}"
    inner = next((value[key] for key in ("message", "detail", "msg", "error") if value.get(key)), None)
    return _message(inner) if inner else jsonio.dumps(value).decode() if value else ""


def read_error(value: Any, common: Common, status: int = 200) -> ApiError:
    outer = value if isinstance(value, dict) else {}
    fields = outer | outer["error"] if isinstance(outer.get("error"), dict) else outer
    message = jsonio.well_formed(_message(outer["error"] if isinstance(outer.get("error"), dict) else value))
    message = message.strip()[:_LONGEST_MESSAGE] or f"the backend reported an error (HTTP {status}) with no message"
    code, param = (fields[key] if isinstance(fields.get(key), str) else None for key in ("code", "param"))
    if status < 400:
        stated = (str(fields.get(key)) for key in ("code", "http_status_code", "status_code", "status"))
        status = next(
            (int(text) for text in stated if len(text) == 3 and "400" <= text <= "599" and text.isdigit()), 502
        )
    if status not in (401, 403):
        clues = f"{message} {code} {fields.get('type')}"
        for meaning, pattern in common.errors.items():
            if pattern.search(clues) and not (meaning == "overloaded" and status == 503):
                return ApiError(_STATUS_OF[meaning], message, meaning, param=param)
    return ApiError(status if status < 600 else 502, message, code, param=param)


def read_http_error(status: int, body: bytes, common: Common) -> ApiError:
    """For any status but 2xx."""
    if status < 400:
        message = f"the backend answered with a redirect (HTTP {status}); configure the URL that it moved to"
        return ApiError(502, message, "backend_redirect")
    value: Any = body[: 4 * _LONGEST_MESSAGE].decode(errors="replace")
    with contextlib.suppress(ValueError):
        value = jsonio.loads(body.strip().removeprefix(b"data:").removesuffix(b"data: [DONE]"))
    return read_error(value, common, status)


def read_closing_error(tail: bytes, common: Common) -> ApiError | None:
    """The error event that ends a stream of events or of JSON lines, if there is one."""
    last_line = tail.rstrip().removesuffix(b"data: [DONE]").rstrip().rpartition(b"\n")[2]
    try:
        event = jsonio.loads(last_line.removeprefix(b"data:"))
    except ValueError:
        return None
    return read_error(event, common) if isinstance(event, dict) and is_error(event) else None
