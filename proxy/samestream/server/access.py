"""Access control. Above all, this keeps out web pages that are open in a browser on the same machine."""

import hashlib
import hmac
import logging
import posixpath
from collections.abc import Mapping
from fnmatch import fnmatchcase

from samestream.config.routes import AMBIGUOUS_IN_PATH
from samestream.config.schema import Config
from samestream.core.errors import ApiError, UsageError
from samestream.core.hosts import host_of, is_loopback
from samestream.core.log import log
from samestream.core.text import one_line


def refuse_open_relay(config: Config) -> None:
    keyed = [
        name
        for name, own in config.backends.items()
        if own.api_key or own.headers or any("@" in url for url in own.url)
    ]
    guarded = is_loopback(config.host) or config.auth.required or config.auth.open or config.mode == "offline"
    if keyed and not guarded:
        raise UsageError(
            f"anyone who reaches {config.host}:{config.port} could use the key of the backend `{keyed[0]}`; "
            "set `auth.keys`, listen on 127.0.0.1, or set `auth: {open: true}` if that is intended"
        )


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


class Access:
    def __init__(self, config: Config) -> None:
        self._checks_host = is_loopback(config.host)
        self._hosts = {host_of(host) for host in config.allowed_hosts}
        self._passed_host = ""  # the last Host header that passed; cached because it rarely changes
        self._origins = frozenset(config.cors.origins)
        self._keys = [(_digest(key), name) for name, team in config.auth.keys.items() for key in team.key]
        self._checks_keys = config.auth.required
        self._passthrough = config.passthrough
        if self._checks_keys and not self._keys:
            log(logging.WARNING, "`auth.keys` holds no key, so every request is refused")

    def key_name(self, headers: Mapping[str, str]) -> str:
        """The name of the caller's key, or nothing if the proxy checks none. Raises ApiError for a wrong key."""
        if not self._checks_keys:
            return ""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = [
            _digest(one.strip()) for one in (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        ]
        # Digests have equal length and every pair is compared, so timing reveals nothing about any key.
        names = [name for digest in given for key, name in self._keys if hmac.compare_digest(digest, key)]
        if not names:
            raise ApiError(
                401, "give a valid key, as `Authorization: Bearer KEY` or `x-api-key: KEY`", "invalid_api_key"
            )
        return names[0]

    def passes_through(self, method: str, path: str, within: str = "") -> str | None:
        """The normalized path, if `passthrough` lists it. That path, not the client's, is what the backend gets.

        Only the patterns that begin with `within` count.
        """
        if not self._passthrough or AMBIGUOUS_IN_PATH.search(path):
            return None
        path = posixpath.normpath("/" + path.lstrip("/"))
        globs = (glob for known, glob in self._passthrough if known == method and glob.startswith(within))
        return path if any(fnmatchcase(path, glob) for glob in globs) else None

    def admit(self, headers: Mapping[str, str], answer: dict[str, str]) -> None:
        """Raises ApiError, or adds the CORS headers that a listed origin needs to `answer`."""
        host = headers.get("host", "localhost")
        if self._checks_host and host != self._passed_host:
            if not is_loopback(name := host_of(host)) and name not in self._hosts:
                message = f"the host `{one_line(host)}` is not a loopback name; add it to allowed_hosts"
                raise ApiError(403, message, "host_not_allowed")
            self._passed_host = host
        if (origin := headers.get("origin")) is None:
            return
        if origin not in self._origins:
            raise ApiError(403, f"the origin `{one_line(origin)}` is not in cors.origins", "origin_not_allowed")
        answer |= {"access-control-allow-origin": origin, "access-control-expose-headers": "*", "vary": "origin"}
        if "access-control-request-method" in headers:
            wanted = headers.get("access-control-request-headers", "")
            answer["access-control-allow-methods"] = "GET, POST, PUT, PATCH, DELETE"
            answer["access-control-allow-headers"] = wanted if wanted.isascii() and wanted.isprintable() else ""
            answer["access-control-max-age"] = "600"
