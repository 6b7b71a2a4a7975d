"""Writes an HTTP answer straight to the client's socket."""

import contextlib
import functools
import time
from collections.abc import Callable
from email.utils import formatdate
from http.client import responses

from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.server.inbound import Inbound
from samestream.server.requests import HttpRequest

_LAST_CHUNK = b"0\r\n\r\n"
_STREAMED = "cache-control: no-cache\r\nx-accel-buffering: no\r\n"


@functools.lru_cache(64)
def _opening(status: int, second: int) -> str:
    return f"HTTP/1.1 {status} {responses.get(status, '')}\r\ndate: {formatdate(second, usegmt=True)}\r\n"


class HttpOutlet:
    def __init__(
        self, connection: Inbound, request: HttpRequest, error_body: Callable[[ApiError], Object], patience: float
    ) -> None:
        self.headers: dict[str, str] = {}
        self.begun = False
        self._connection = connection
        self._request = request
        self._error_body = error_body
        self._patience = patience
        self._head = b""  # it waits for the first bytes of the body
        self._chunked = self._reusable = self._ended = False

    @property
    def reusable(self) -> bool:
        """Whether the connection can carry another request."""
        return self._ended and self._reusable and self._connection.traffic.keeps_alive

    def begin(self, status: int, content_type: str) -> None:
        self._chunked = not self._request.old_version and status != 204
        framing = _STREAMED + "transfer-encoding: chunked\r\n" * self._chunked
        self._compose(status, content_type, framing, delimited=self._chunked)

    def _compose(self, status: int, content_type: str, framing: str, delimited: bool = True) -> None:
        request, headers = self._request, self.headers
        headers["content-type"] = content_type
        self._reusable = delimited and request.keep_alive and request.complete and self._connection.traffic.keeps_alive
        if not self._reusable:
            headers["connection"] = "close"
        elif request.old_version:
            headers["connection"] = "keep-alive"
        lines = "\r\n".join(map(": ".join, headers.items()))
        if not lines.count("\r") == lines.count("\n") == len(headers) - 1:
            raise ValueError("a header holds a line break")
        self._head = f"{_opening(status, int(time.time()))}{framing}{lines}\r\n\r\n".encode(errors="replace")
        self.begun = True

    def write(self, data: bytes, last: bool = False) -> bool:
        if self._chunked:
            data = b"%x\r\n%b\r\n%b" % (len(data), data, _LAST_CHUNK if last else b"") if data else _LAST_CHUNK * last
        connection = self._connection
        if connection.transport.is_closing():
            return False
        if self._head:
            data, self._head = self._head + data, b""
        connection.transport.write(data)
        return not connection.congested

    async def drain(self) -> None:
        connection, transport = self._connection, self._connection.transport
        waiting, deadline = 0, 0.0
        while not transport.is_closing():
            if not connection.congested:
                return
            now, before, waiting = time.monotonic(), waiting, transport.get_write_buffer_size()
            if waiting < before or not deadline:
                deadline = now + self._patience
            if now < deadline:
                await connection.bell.wait(deadline - now + 0.001)
            else:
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
