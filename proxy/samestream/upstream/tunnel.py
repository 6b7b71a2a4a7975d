"""Reaching an https backend through the proxy that HTTPS_PROXY names."""

import base64
import http.client
import socket
import urllib.request
from urllib.parse import SplitResult, unquote, urlsplit


def basic_auth(url: SplitResult) -> str:
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return f"Basic {base64.b64encode(login.encode()).decode()}" if url.username else ""


def proxy_for(authority: str) -> SplitResult | None:
    proxies = urllib.request.getproxies_environment()
    if "https" not in proxies or urllib.request.proxy_bypass_environment(authority, proxies):  # type: ignore[attr-defined]
        return None
    return urlsplit(proxies["https"] if "://" in proxies["https"] else f"http://{proxies['https']}")


def open_tunnel(proxy: SplitResult, host: str, port: int, timeout: float) -> socket.socket:
    """Blocks, so it belongs on a thread. Raises OSError."""
    try:
        connection = http.client.HTTPConnection(proxy.hostname or "", proxy.port or 80, timeout=timeout)
        connection.set_tunnel(host, port, {"Proxy-Authorization": login} if (login := basic_auth(proxy)) else {})
        connection.connect()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OSError(f"through HTTPS_PROXY ({proxy.hostname}): {error}") from None
    tunnel: socket.socket = connection.sock
    return tunnel
