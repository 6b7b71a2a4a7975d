"""Keeps credentials out of errors and the journal."""

import base64
import contextlib
import re
from collections.abc import Mapping

from samestream.core.errors import ApiError
from samestream.core.record import Raw
from samestream.upstream.credentials import CREDENTIALS

_SHORTEST = 6  # placeholders such as `x` or `EMPTY` would match ordinary text


def _spellings(secret: str) -> str:
    """A regular expression for the secret, whether plain, JSON-escaped or percent-encoded."""
    return "".join(
        one if one.isalnum() else rf"(?:\\?{re.escape(one)}|(?i:\\u{ord(one):04x}|%{ord(one):02x}))" for one in secret
    )


def hide_credentials(headers: Mapping[str, str], error: ApiError, raw: Raw | None = None) -> None:
    """Masks keys in an error. Servers quote a refused key, which must not reach the journal or another caller."""
    names = [*CREDENTIALS, *(name for name in headers if re.search("auth|key|token|secret", name))]
    secrets = [headers.get(name, "").rpartition(" ")[2] for name in dict.fromkeys(names)]
    if headers.get("authorization", "").lower().startswith("basic "):
        with contextlib.suppress(ValueError):
            secrets.append(base64.b64decode(secrets[0]).decode().partition(":")[2])
    if not (pattern := "|".join(_spellings(secret) for secret in secrets if len(secret) >= _SHORTEST)):
        return
    error.message = re.sub(pattern, "[hidden]", error.message)
    error.code, error.param = (text and re.sub(pattern, "[hidden]", text) for text in (error.code, error.param))
    if raw:
        data, found = re.subn(pattern.encode(errors="surrogateescape"), b"[hidden]", b"".join(raw.pieces))
        if found:
            raw.pieces, raw.times = [data], raw.times[-1:]
