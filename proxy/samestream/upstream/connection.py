"""Kept-alive HTTP/1.1 connections that hand each read to a callback, with no task in between."""

import asyncio
import math
import typing
from typing import Protocol

import httptools
from multidict import CIMultiDict, MultiMapping

from samestream.core.clock import monotonic

_IDLE_SECONDS = 4  # most inference servers close an idle connection after five
_JOINED = 1 << 15
_LONGEST_HEAD = 1 << 17


class ResponseHandler(Protocol):
    def on_head(self, status: int, headers: MultiMapping[str]) -> None: ...
    def on_body(self, data: bytes, complete: bool) -> None: ...
    def on_lost(self, problem: str, stale: bool) -> None: ...
    def on_timer(self) -> None: ...


def _header_text(value: bytes) -> str:
    """Servers send UTF-8 in headers, or Latin-1 as HTTP once asked."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


class IdleConnections:
    """The connections to one server that wait for their next request."""

    def __init__(self) -> None:
        self.waiting: dict[Connection, None] = {}
        self.hang_ups = 0  # connections that the server closed before we would have

    def take(self) -> "Connection | None":
        while self.waiting:
            connection, _ = self.waiting.popitem()
            if not connection.transport.is_closing():
                return connection
        return None

    def close(self) -> None:
        while connection := self.take():
            connection.transport.abort()


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, idle: IdleConnections, loop: asyncio.AbstractEventLoop) -> None:
        self.handler: ResponseHandler | None = None
        self.reused = False
        self._is_last = False
        self._idle = idle
        self._loop = loop
        self._body: list[bytes] = []
        self.on_body = self._body.append  # a parser callback; the others are at the end of the class
        self._parser = httptools.HttpResponseParser(self)
        self._timer: asyncio.TimerHandle | None = None
        self._checks_at = math.inf
        self._closes_at = 0.0
        self._reset()

    def _reset(self) -> None:
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._head_bytes = self._status = 0
        self._head_reported = self._complete = self._keep_alive = False

    def send(self, head: bytes, body: bytes, handler: ResponseHandler, is_last: bool) -> None:
        """`is_last` says that the request asks the server to close the connection."""
        self.handler = handler
        self._is_last = is_last
        if self.transport.is_closing():
            self._fail("closed the connection without an answer")
        elif len(body) < _JOINED:  # uvloop has a quicker way for a single buffer
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))

    def release(self, linger: bool) -> None:
        """Ends the current request. A lingering connection is reused if its answer ends within a second."""
        self.handler = None
        if linger:
            self._close_after(1)
        else:
            self.transport.abort()

    def check_by(self, when: float) -> None:
        """Calls the handler's `on_timer` no later than `when`.

        One timer serves many requests, because timers are costly.
        """
        if when < self._checks_at:
            if self._timer:
                self._timer.cancel()
            self._checks_at = when
            self._timer = self._loop.call_later(when - monotonic() + 0.001, self._check)

    def _close_after(self, seconds: float) -> None:
        """Closes the connection after this delay, unless a request is using it by then."""
        self._closes_at = monotonic() + seconds
        self.check_by(self._closes_at)

    def _check(self) -> None:
        self._timer = None
        self._checks_at = math.inf
        if self.handler:
            self.handler.on_timer()
        elif monotonic() < self._closes_at:
            self.check_by(self._closes_at)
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
        if not self._head_reported:
            problem = self._report_head(len(data)) or problem
        elif len(self._body) == 1 and self.handler and not (self._complete or problem):  # as for most tokens
            self.handler.on_body(self._body.pop(), False)
            return
        handler = self.handler
        body = b"".join(self._body)
        complete = self._complete
        self._body.clear()
        if complete:
            self._finish(reusable=not problem)
        if handler and (body or complete):
            handler.on_body(body, complete)
        if problem and not complete:
            self._fail(problem)

    def _report_head(self, size: int) -> str | None:
        self._head_bytes += size
        if self in self._idle.waiting:
            return "sent data while no request was open"
        if self._status:
            self._head_reported = True
            if self.handler:
                self.handler.on_head(self._status, self._headers)
        elif self._head_bytes > _LONGEST_HEAD:
            return "sent endless headers"
        return None

    def _finish(self, reusable: bool) -> None:
        # A server may answer before it has read the whole request.
        reusable = reusable and self._keep_alive and not (self._is_last or self.transport.get_write_buffer_size())
        self.handler = None
        self._reset()
        if reusable and not self.transport.is_closing():
            self.reused = True
            self.transport.resume_reading()
            self._idle.waiting[self] = None
            self._close_after(_IDLE_SECONDS)
        else:
            self.transport.abort()

    def _fail(self, problem: str) -> None:
        handler = self.handler
        self.handler = None
        self.transport.abort()
        if handler:
            handler.on_lost(problem, stale=self.reused and not self._head_bytes)

    def connection_lost(self, exc: Exception | None) -> None:
        if self in self._idle.waiting:
            del self._idle.waiting[self]
            if monotonic() < self._closes_at:
                self._idle.hang_ups += 1
        if self._timer:
            self._timer.cancel()
        framed = "content-length" in self._headers or "transfer-encoding" in self._headers
        if self.handler and self._status and not framed and not exc:
            self.handler.on_body(b"", True)
        else:
            self._fail("closed the connection" + (" in mid-answer" if self._status else " without an answer"))
        self.handler = None
        del self._parser  # breaks a reference cycle

    # The parser's callbacks.

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second answer to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.add(name.decode(), value.decode() if value.isascii() else _header_text(value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._status = status
            self._keep_alive = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)
