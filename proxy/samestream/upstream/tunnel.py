"""Reaching an https backend through the proxy that HTTPS_PROXY names."""

import asyncio
import base64
import re
import ssl
import urllib.request
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

_LONGEST_HEAD = 1 << 16


def basic_auth(url: SplitResult) -> str:
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return f"Basic {base64.b64encode(login.encode()).decode()}" if url.username else ""


class _Reply(asyncio.Protocol):
    """The head of the proxy's answer to CONNECT."""

    def __init__(self) -> None:
        self.head = b""
        self.ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.head += data
        if re.search(rb"\n\r?\n", self.head) or len(self.head) > _LONGEST_HEAD:
            self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


class Tunnel:
    def __init__(self, proxy: SplitResult, ca_file: Path | None) -> None:
        self._proxy = proxy
        self._tls = ssl.create_default_context() if proxy.scheme == "https" else None
        if self._tls and ca_file:
            self._tls.load_verify_locations(ca_file)

    async def open(self, host: str, port: int) -> asyncio.Transport:
        """Raises OSError."""
        proxy = self._proxy
        transport = None
        try:
            if proxy.scheme not in ("http", "https"):
                raise ValueError(f"{proxy.scheme}:// is not supported; use http:// or https://")
            transport, reply = await asyncio.get_running_loop().create_connection(
                _Reply, proxy.hostname or "", proxy.port or (443 if self._tls else 80), ssl=self._tls
            )
            target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            login = f"Proxy-Authorization: {basic_auth(proxy)}\r\n" if proxy.username else ""
            transport.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
            await reply.ended.wait()
            if not (status := re.match(rb"HTTP/1\.[01] (\d{3})", reply.head)) or status[1][:1] != b"2":
                raise OSError(f"it answered CONNECT with {status[1].decode() if status else 'no status'}")
        except BaseException as error:
            if transport:
                transport.abort()
            if isinstance(error, OSError | ValueError):
                raise OSError(f"through HTTPS_PROXY ({proxy.hostname}): {error}") from None
            raise
        return transport


def tunnel_for(authority: str, ca_file: Path | None) -> Tunnel | None:
    proxies = urllib.request.getproxies_environment()
    if "https" not in proxies or urllib.request.proxy_bypass_environment(authority, proxies):  # type: ignore[attr-defined]
        return None
    return Tunnel(urlsplit(proxies["https"] if "://" in proxies["https"] else f"http://{proxies['https']}"), ca_file)
