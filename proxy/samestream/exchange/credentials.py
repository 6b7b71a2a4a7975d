"""Servers quote a refused key in their error. It must reach neither the journal nor another caller."""

from collections.abc import Mapping

from samestream.core.errors import ApiError
from samestream.core.record import Raw
from samestream.upstream.backend import CREDENTIALS

_SHORTEST = 6  # placeholders such as `x` or `EMPTY` would match ordinary text


def hide_credentials(headers: Mapping[str, str], error: ApiError, raw: Raw | None = None) -> None:
    for name in CREDENTIALS:
        secret = headers.get(name, "").rpartition(" ")[2]
        if len(secret) < _SHORTEST:
            continue
        error.message = error.message.replace(secret, "[hidden]")
        quoted = secret.encode(errors="surrogateescape")
        if raw and quoted in (data := b"".join(raw.pieces)):
            raw.pieces, raw.times = [data.replace(quoted, b"[hidden]")], raw.times[-1:]
