"""Kept-alive HTTP/1.1 connections that hand each read to a callback, with no task in between."""

import asyncio
import math
import os
import ssl
import time
import typing
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import httptools

from samestream.core.errors import ApiError
from samestream.upstream.tunnel import basic_auth, open_tunnel, proxy_for

_IDLE_SECONDS = 4  # most inference servers close an idle connection after five
_JOINED = 1 << 15
_LONGEST_HEAD = 1 << 17


class Listener(Protocol):
    def head(self, status: int, headers: dict[str, str]) -> None: ...
    def read(self, data: bytes, complete: bool) -> None: ...
    def lost(self, problem: str, untouched: bool) -> None: ...
    def check_time(self) -> None: ...


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, origin: "Origin") -> None:
        self.listener: Listener | None = None
        self.reused = False
        self._origin = origin
        self._body: list[bytes] = []
        self._fields: dict[bytes, bytes] = {}
        self.on_body, self.on_header = self._body.append, self._fields.__setitem__  # callbacks, like those at the end
        self._parser = httptools.HttpResponseParser(self)
        self._timer: asyncio.TimerHandle | None = None
        self._looks_at = math.inf
        self._closes_at = 0.0
        self._reset()

    def _reset(self) -> None:
        self._fields.clear()
        self._head_bytes = self._status = 0
        self._announced = self._complete = self._keep_alive = False

    def send(self, head: bytes, body: bytes, listener: Listener) -> None:
        self.listener = listener
        if len(body) < _JOINED:  # uvloop has a quicker way for a single buffer
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))

    def let_go(self, linger: bool) -> None:
        """Nobody listens any more. A lingering connection is reused if its answer ends within a second."""
        self.listener = None
        if linger:
            self._close_after(1)
        else:
            self.transport.abort()

    def look_by(self, when: float) -> None:
        """The listener, if there is one, checks the time by then. One timer serves many requests: timers are dear."""
        if when < self._looks_at:
            if self._timer:
                self._timer.cancel()
            self._looks_at = when
            self._timer = asyncio.get_running_loop().call_later(when - time.monotonic() + 0.001, self._look)

    def _close_after(self, seconds: float) -> None:
        """Unless it is in use by then."""
        self._closes_at = time.monotonic() + seconds
        self.look_by(self._closes_at)

    def _look(self) -> None:
        self._timer, self._looks_at = None, math.inf
        if self.listener:
            self.listener.check_time()
        elif time.monotonic() < self._closes_at:
            self.look_by(self._closes_at)
        else:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = typing.cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        problem = None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            problem = "did not answer in valid HTTP"
        if not self._announced:
            problem = self._announce(len(data)) or problem
        elif len(self._body) == 1 and self.listener and not (self._complete or problem):  # as for most tokens
            self.listener.read(self._body.pop(), False)
            return
        listener, body, complete = self.listener, b"".join(self._body), self._complete
        self._body.clear()
        if complete:
            self._finish(reusable=not problem)
        if listener and (body or complete):
            listener.read(body, complete)
        if problem and not complete:
            self._fail(problem)

    def _announce(self, size: int) -> str | None:
        self._head_bytes += size
        if self in self._origin.idle:
            return "spoke out of turn"
        if self._status:
            self._announced = True
            if self.listener:
                headers = {name.lower().decode("latin-1"): one.decode("latin-1") for name, one in self._fields.items()}
                self.listener.head(self._status, headers)
        elif self._head_bytes > _LONGEST_HEAD:
            return "sent endless headers"
        return None

    def _finish(self, reusable: bool) -> None:
        # A server may answer before it has read the whole request.
        reusable = reusable and self._keep_alive and not self.transport.get_write_buffer_size()
        self.listener = None
        self._reset()
        if reusable and not self.transport.is_closing():
            self.reused = True
            self.transport.resume_reading()
            self._origin.idle[self] = None
            self._close_after(_IDLE_SECONDS)
        else:
            self.transport.abort()

    def _fail(self, problem: str) -> None:
        listener, self.listener = self.listener, None
        self.transport.abort()
        if listener:
            listener.lost(problem, untouched=not self._head_bytes)

    def connection_lost(self, exc: Exception | None) -> None:
        self._origin.idle.pop(self, None)
        if self._timer:
            self._timer.cancel()
        framed = not {b"content-length", b"transfer-encoding"}.isdisjoint(map(bytes.lower, self._fields))
        if self.listener and self._status and not framed and not exc:
            self.listener.read(b"", True)
        else:
            self._fail("closed the connection" + (" in mid-answer" if self._status else " without an answer"))
        self.listener = None
        del self._parser  # it refers back to this connection

    # The parser's callbacks.

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second answer to one request")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._status = status
            self._keep_alive = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)


class Origin:
    """One server, and the idle connections to it."""

    def __init__(self, url: str, ca_file: Path | None = None) -> None:
        parts = urlsplit(url)
        self.authority = parts.netloc.rpartition("@")[2]
        self.prefix = parts.path
        self.url = f"{parts.scheme}://{self.authority}{self.prefix}"  # without credentials, so fit to show
        self.basic_auth = basic_auth(parts)
        self.idle: dict[Connection, None] = {}
        self.outstanding = self.failures = 0
        self.ejected = False
        self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        self._proxy = proxy_for(self.authority) if self._tls else None
        self._host, self._port = parts.hostname or "", parts.port or (443 if self._tls else 80)

    def take_idle(self) -> Connection | None:
        while self.idle:
            connection, _ = self.idle.popitem()
            if not connection.transport.is_closing():
                return connection
        return None

    async def connect(self, timeout: float) -> Connection:
        try:
            async with asyncio.timeout(timeout):
                where: dict[str, Any] = {"host": self._host, "port": self._port}
                if self._proxy:
                    tunnel = await asyncio.to_thread(open_tunnel, self._proxy, self._host, self._port, timeout)
                    where = {"sock": tunnel, "server_hostname": self._host}
                loop = asyncio.get_running_loop()
                return (await loop.create_connection(lambda: Connection(self), ssl=self._tls, **where))[1]
        except TimeoutError:
            reason = f"no connection within timeouts.connect ({timeout:g} s)"
        except OSError as error:
            plain = isinstance(error, ConnectionError) and error.errno
            reason = os.strerror(plain).lower() if plain else str(error) or type(error).__name__
        raise ApiError(502, f"cannot reach the backend at {self.url}: {reason}", "backend_unreachable")

    def close(self) -> None:
        while connection := self.take_idle():
            connection.transport.abort()
