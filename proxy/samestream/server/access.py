"""Who may use the proxy. Above all, not a web page that happens to be open on the same machine."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from samestream.config.schema import Config
from samestream.core.errors import ApiError, UsageError
from samestream.core.text import one_line


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".").lower() == "localhost"


def host_of(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def refuse_open_relay(config: Config) -> None:
    keyed = [name for name, own in config.backends.items() if own.api_key or any("@" in url for url in own.url)]
    if keyed and config.mode != "offline" and not is_loopback(config.host) and not config.auth.open:
        raise UsageError(
            f"anyone who reaches {config.host}:{config.port} could use the key of the backend `{keyed[0]}`; "
            "listen on 127.0.0.1, or set `auth: {open: true}` if that is meant"
        )


class Access:
    def __init__(self, config: Config) -> None:
        self._checks_host = is_loopback(config.host)
        self._hosts = {host_of(host) for host in config.allowed_hosts}
        self._passed_host = ""  # the last one, since it rarely changes
        self._origins = frozenset(config.cors.origins)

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
            answer["access-control-allow-methods"] = "GET, POST"
            answer["access-control-allow-headers"] = wanted if wanted.isascii() and wanted.isprintable() else ""
            answer["access-control-max-age"] = "600"
