"""Host names and addresses."""

import functools
import ipaddress
import os
import socket
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".").lower() == "localhost"


@functools.cache
def this_host() -> str:
    """Equal for the processes that reach the same servers on a loopback address."""
    return f"{socket.gethostname()} {_namespace('net')}"


def this_process_table() -> str:
    """Equal for the processes that know each other by their ids."""
    return f"{this_host()} {_namespace('pid')}"


def _namespace(kind: str) -> str:
    path = f"/proc/self/ns/{kind}"
    return os.readlink(path) if os.path.islink(path) else ""


def shared_name(url: str) -> str:
    """How all proxies call a replica. Sidecars beside different models all have one at 127.0.0.1."""
    return f"{url} on {this_host()}" if _is_on_loopback(url) else url


@functools.lru_cache(1024)
def _is_on_loopback(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def host_of(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
