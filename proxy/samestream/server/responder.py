"""Sends a response through aiohttp."""

import asyncio
import contextlib
import typing
from collections.abc import Callable

from aiohttp import HttpVersion11, web

from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.server.listener import ClientConnection, Traffic


class HttpResponder:
    response: web.StreamResponse

    def __init__(
        self, request: web.BaseRequest, traffic: Traffic, error_body: Callable[[ApiError], jsonio.Object]
    ) -> None:
        self.headers: dict[str, str] = {"server": "samestream"}
        self.begun = False
        self._request = request
        self._traffic = traffic
        self._error_body = error_body
        self._connection = typing.cast(ClientConnection, request.protocol)

    async def _prepare(self, response: web.StreamResponse, reusable: bool = True) -> None:
        if not (reusable and self._traffic.keeps_alive and self._request.content.is_eof()):
            response.force_close()
        self.response = response
        self.begun = True
        await response.prepare(self._request)

    async def begin(self, status: int, content_type: str) -> None:
        self.headers |= {"content-type": content_type, "cache-control": "no-cache", "x-accel-buffering": "no"}
        self._chunked = self._request.version >= HttpVersion11
        self._transport = typing.cast(asyncio.Transport, self._connection.transport)  # `prepare` raises if it is gone
        await self._prepare(web.StreamResponse(status=status, headers=self.headers), reusable=self._chunked)

    def write(self, data: bytes) -> bool:
        """Writes straight to the transport, because `await response.write` would cost a task switch for each token."""
        try:
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
        except RuntimeError:  # uvloop raises this for a closed transport
            return False
        return not self._connection.congested

    async def drain(self) -> None:
        if (transport := self._connection.transport) is None or transport.is_closing():
            raise ConnectionResetError("the client has gone")
        await self._request.writer.drain()

    async def end(self, data: bytes) -> None:
        await self.response.write_eof(data)

    async def send(self, status: int, content_type: str, body: bytes) -> None:
        self.headers["content-type"] = content_type
        await self._prepare(web.Response(status=status, body=body, headers=self.headers))
        await self.response.write_eof()

    async def send_json(self, value: object, status: int = 200) -> None:
        await self.send(status, "application/json", jsonio.dumps(value))

    async def send_error(self, error: ApiError) -> None:
        if self.begun:
            self._connection.force_close()  # without the end of the body, so that the client sees a failure
            return
        if error.permanent:
            self.headers["x-should-retry"] = "false"
        if error.retry_after:
            self.headers["retry-after"] = error.retry_after
        with contextlib.suppress(ConnectionError):
            await self.send_json(self._error_body(error), error.status)
