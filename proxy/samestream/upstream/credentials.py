"""Which headers a backend gets, and how credentials are kept out of errors and the journal."""

import base64
import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from cachetools import LRUCache, TTLCache

from samestream.config.dialect_pack import DialectPack
from samestream.config.schema import BackendConfig
from samestream.core.attempt import Raw
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError

# The server adds the caller's address to its headers under this name, which no client can send.
PEER = ":peer"
CREDENTIALS = ("authorization", "x-api-key")
_TRACING = ("traceparent", "tracestate", "x-request-id")
_HUGGING_FACE = ("x-scale-up-timeout", "x-wait-for-model", "x-use-cache", "x-hf-bill-to", "x-hf-session-id")
_REFUSED_SECONDS = 60
_ACCEPTED_SECONDS = 10  # how long a revoked key still opens the routes that the server does not guard


def is_hub_token(token: str) -> bool:
    return token.startswith("hf_") or (bool(token) and token == os.environ.get("HF_TOKEN", "").strip())


class Credentials:
    """The credentials and headers of one backend."""

    def __init__(self, own: BackendConfig, basic_auth: str, is_space: bool) -> None:
        self.forwarded = False  # callers' keys go to the backend
        self._config = own
        self._passed_on = (*_TRACING, *_HUGGING_FACE, *own.forward_headers)
        self._own = f"Bearer {own.api_key}" if own.api_key else basic_auth
        self._is_space = self._is_app = is_space
        self._refused_until: LRUCache[bytes, float] = LRUCache(1000)
        self.accepted: TTLCache[bytes, bool] = TTLCache(1000, _ACCEPTED_SECONDS, monotonic)

    def adapt(self, pack: DialectPack | None, proxy_checks_keys: bool) -> None:
        self._is_app = self._is_space or bool(pack and not pack.forward_auth)
        wanted = not self._is_app if self._config.forward_auth is None else self._config.forward_auth
        self.forwarded = wanted and not (self._own or proxy_checks_keys)

    def headers(self, client: Mapping[str, str]) -> dict[str, str]:
        """The headers that the backend gets for a client's request. No other client header is forwarded."""
        names = self._passed_on + CREDENTIALS if self.forwarded else self._passed_on
        headers = {name: client[name] for name in names if name in client}
        if self._own:
            headers["authorization"] = self._own
        elif "x-api-key" in headers:  # Anthropic's clients send this header, but servers read only `authorization`
            headers.setdefault("authorization", f"Bearer {headers['x-api-key']}")
        if self._is_app and is_hub_token(headers.get("authorization", "").rpartition(" ")[2]):
            # Hugging Face takes the token from this header, and the app's own code does not get `Authorization`.
            headers["x-hf-authorization"] = headers.pop("authorization")
            headers.pop("x-api-key", None)
        if self.forwarded and not self._is_app and PEER in client:
            # A server that bans addresses for bad keys can then ban the caller and not the proxy. A client's own
            # X-Forwarded-For is never passed on, because servers trust its first entry.
            headers["x-forwarded-for"] = client[PEER]
        return headers | self._config.headers

    def lends_key(self, client: Mapping[str, str]) -> bool:
        """Whether the proxy's own requests may use this caller's key. Repeating a refused key can cause a ban."""
        given = self.forwarded and any(name in client for name in CREDENTIALS)
        return given and self._refused_until.get(key_digest(client), 0) <= monotonic()

    def for_probe(self, client: Mapping[str, str]) -> Mapping[str, str]:
        return client if self.lends_key(client) else {}

    def note_status(self, client: Mapping[str, str], status: int) -> None:
        """Remembers whether the backend refused this caller's key."""
        if status in (401, 403):
            self._refused_until[key_digest(client)] = monotonic() + _REFUSED_SECONDS
        elif status < 300 and self._refused_until:
            self._refused_until.pop(key_digest(client), None)


def key_digest(client: Mapping[str, str]) -> bytes:
    keys = "\n".join(client.get(name, "") for name in CREDENTIALS)
    return hashlib.sha256(keys.encode(errors="surrogateescape")).digest()


def keep_cookies(headers: dict[str, str], set_cookies: Iterable[str]) -> None:
    if pairs := [cookie.partition(";")[0].strip() for cookie in set_cookies]:
        jar = {pair.partition("=")[0]: pair for pair in (*headers.get("cookie", "").split("; "), *pairs) if pair}
        headers["cookie"] = "; ".join(jar.values())


_SHORTEST = 6  # placeholders such as `x` or `EMPTY` would match ordinary text


def _spellings(secret: str) -> str:
    """A regular expression for the secret, whether plain, JSON-escaped or percent-encoded."""
    return "".join(
        one if one.isalnum() else rf"(?:\\?{re.escape(one)}|(?i:\\u{ord(one):04x}|%{ord(one):02x}))" for one in secret
    )


def _secrets_pattern(headers: Mapping[str, str]) -> str:
    """A regular expression for every key in these headers. It is empty if they have none."""
    names = [*CREDENTIALS, *(name for name in headers if re.search("auth|key|token|secret", name))]
    secrets = [headers.get(name, "").rpartition(" ")[2] for name in dict.fromkeys(names)]
    if headers.get("authorization", "").lower().startswith("basic "):
        with contextlib.suppress(ValueError):
            secrets.append(base64.b64decode(secrets[0]).decode().partition(":")[2])
    return "|".join(_spellings(secret) for secret in secrets if len(secret) >= _SHORTEST)


def without_credentials(error: ApiError, headers: Mapping[str, str]) -> ApiError:
    """Masks keys in an error. Servers quote a refused key, which must not reach the journal or another caller."""
    pattern = _secrets_pattern(headers)
    if not pattern:
        return error
    texts = {"message": error.message, "code": error.code, "param": error.param}
    return error.replace(**{name: re.sub(pattern, "[hidden]", text) for name, text in texts.items() if text})


def raw_without_credentials(raw: Raw, headers: Mapping[str, str]) -> Raw:
    pattern = _secrets_pattern(headers).encode(errors="surrogateescape")
    if not pattern:
        return raw
    data, found = re.subn(pattern, b"[hidden]", b"".join(raw.pieces))
    return replace(raw, pieces=[data], times=raw.times[-1:]) if found else raw
