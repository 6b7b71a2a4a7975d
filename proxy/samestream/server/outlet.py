"""Writes an answer straight to the client's socket.

aiohttp's response objects need a task switch before the first token, and a write of their own for the headers.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable
from email.utils import formatdate
from http.client import responses

from aiohttp import web

from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.server.connections import Traffic

_HIGH_WATER = 1 << 16  # the transport's own: above it, `drain` waits
_LAST_CHUNK = b"0\r\n\r\n"
_STREAMED = "cache-control: no-cache\r\nx-accel-buffering: no\r\n"


class _Written(web.StreamResponse):
    """Tells aiohttp that an answer is out, and whether its connection can carry another."""

    def __init__(self, reusable: bool) -> None:
        super().__init__()
        self._reusable = reusable

    @property
    def keep_alive(self) -> bool:
        return self._reusable

    async def prepare(self, request: web.BaseRequest) -> None: ...

    async def write_eof(self, data: bytes = b"") -> None: ...


_REUSE, _CLOSE = _Written(True), _Written(False)


@functools.lru_cache(64)
def _opening(status: int, second: int) -> str:
    return f"HTTP/1.1 {status} {responses.get(status, '')}\r\ndate: {formatdate(second, usegmt=True)}\r\n"


class HttpOutlet:
    def __init__(
        self, request: web.BaseRequest, error_body: Callable[[ApiError], Object], patience: float, traffic: Traffic
    ) -> None:
        self.headers: dict[str, str] = {}
        self.begun = False
        self._request = request
        self._transport = request.transport
        self._error_body = error_body
        self._patience = patience
        self._traffic = traffic
        self._head = b""  # it waits for the first bytes of the body
        self._chunked = self._reusable = self._ended = False

    @property
    def response(self) -> web.StreamResponse:
        """For the handler to return."""
        return _REUSE if self._ended and self._reusable and self._traffic.keeps_alive else _CLOSE

    def begin(self, status: int, content_type: str) -> None:
        self._chunked = self._request.version >= (1, 1) and status != 204
        framing = _STREAMED + "transfer-encoding: chunked\r\n" * self._chunked
        self._compose(status, content_type, framing, delimited=self._chunked)

    def _compose(self, status: int, content_type: str, framing: str, delimited: bool = True) -> None:
        request, headers = self._request, self.headers
        headers["content-type"] = content_type
        self._reusable = delimited and request.keep_alive and request.content.is_eof() and self._traffic.keeps_alive
        if not self._reusable:
            headers["connection"] = "close"
        elif request.version < (1, 1):
            headers["connection"] = "keep-alive"
        lines = "\r\n".join(map(": ".join, headers.items()))
        if not lines.count("\r") == lines.count("\n") == len(headers) - 1:
            raise ValueError("a header holds a line break")
        self._head = f"{_opening(status, int(time.time()))}{framing}{lines}\r\n\r\n".encode(errors="replace")
        self.begun = True

    def write(self, data: bytes, last: bool = False) -> bool:
        if self._chunked:
            data = b"%x\r\n%b\r\n%b" % (len(data), data, _LAST_CHUNK if last else b"") if data else _LAST_CHUNK * last
        transport = self._transport
        if transport is None or transport.is_closing():
            return False
        if self._head:
            data, self._head = self._head + data, b""
        transport.write(data)
        return transport.get_write_buffer_size() <= _HIGH_WATER

    async def drain(self) -> None:
        transport = self._transport
        while transport and not transport.is_closing():
            before = transport.get_write_buffer_size()
            if before <= _HIGH_WATER:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._patience):
                    # Shielded, since aiohttp cannot wait again once its own wait has been cancelled.
                    await asyncio.shield(self._request.writer.drain())
                    await asyncio.sleep(0)
                continue
            if transport.get_write_buffer_size() >= before:
                transport.abort()
        raise ConnectionResetError("the client has gone, or takes no more bytes")

    async def end(self, data: bytes) -> None:
        if not self.write(data, last=True):
            await self.drain()
        self._ended = True

    async def reply(self, status: int, content_type: str, body: bytes) -> None:
        self._compose(status, content_type, "" if status == 204 else f"content-length: {len(body)}\r\n")
        await self.end(b"" if self._request.method == "HEAD" else body)

    async def refuse(self, error: ApiError) -> None:
        if self.begun:
            self.write(b"")
            return  # without the end of the body, so that the client sees a failure
        if error.lasting:
            self.headers["x-should-retry"] = "false"
        if error.retry_after:
            self.headers["retry-after"] = error.retry_after
        with contextlib.suppress(ConnectionError):
            await self.reply(error.status, "application/json", jsonio.dumps(self._error_body(error)))
