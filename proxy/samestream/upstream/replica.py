"""One server's address, its state, and the idle connections to it."""

import asyncio
import functools
import math
import os
import ssl
import typing
from pathlib import Path
from urllib.parse import urlsplit

from samestream.core.errors import ApiError
from samestream.scheduling.load import Load
from samestream.upstream.connection import Connection, IdleConnections
from samestream.upstream.tunnel import basic_auth, tunnel_for


class Replica:
    def __init__(self, url: str, ca_file: Path | None = None) -> None:
        parts = urlsplit(url)
        self.address = url
        self.authority = parts.netloc.rpartition("@")[2]
        self.prefix = parts.path
        self.url = f"{parts.scheme}://{self.authority}{self.prefix}"  # without credentials, so safe to show
        self.basic_auth = basic_auth(parts)
        self.idle = IdleConnections()
        self.load = Load()  # its pool gives it the scheduler's
        self.failures = 0
        self.ejected = False
        self.served_at = -math.inf  # when the server last answered a client
        # The state of this replica's check against a baseline.
        self.verified: bool | None = None
        self.examined = False  # a check has ended since the replica joined, with or without a verdict
        self.verify_at = 0.0
        self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        self._tunnel = tunnel_for(self.authority, ca_file) if self._tls else None
        self._host = parts.hostname or ""
        self._port = parts.port or (443 if self._tls else 80)

    @property
    def outstanding(self) -> int:
        return self.load.running

    @functools.cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # cached, because each call costs a system call

    async def connect(self, timeout: float) -> Connection:
        try:
            async with asyncio.timeout(timeout):
                return await self._open(Connection(self.idle, self.loop))
        except TimeoutError:
            reason = f"no connection within timeouts.connect ({timeout:g} s)"
        except OSError as error:
            plain = isinstance(error, ConnectionError) and error.errno
            reason = os.strerror(plain).lower() if plain else str(error) or type(error).__name__
        raise ApiError(502, f"cannot reach the backend at {self.url}: {reason}", "backend_unreachable")

    async def _open(self, connection: Connection) -> Connection:
        if self._tunnel and self._tls:
            tunnel = await self._tunnel.open(self._host, self._port)
            secured = await self.loop.start_tls(tunnel, connection, self._tls, server_hostname=self._host)
            connection.transport = typing.cast(asyncio.Transport, secured)
        else:
            await self.loop.create_connection(lambda: connection, self._host, self._port, ssl=self._tls)
        return connection
