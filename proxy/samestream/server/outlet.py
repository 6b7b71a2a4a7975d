"""Writing an answer through aiohttp, with tokens going straight to the socket."""

import asyncio
import contextlib
from collections.abc import Callable

from aiohttp import web

from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object

_HIGH_WATER = 1 << 16  # the transport's own: above it, `drain` waits
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class HttpOutlet:
    def __init__(self, request: web.BaseRequest, error_body: Callable[[ApiError], Object], patience: float) -> None:
        self.headers: dict[str, str] = {}
        self.begun = False
        self.response = web.StreamResponse()
        self._request = request
        self._transport = request.transport
        self._chunked = request.version >= (1, 1)
        self._error_body = error_body
        self._patience = patience

    async def begin(self, status: int, content_type: str) -> None:
        self.begun = True
        self._chunked &= status != 204
        self.response.set_status(status)
        self.response.headers.update(self.headers | _STREAM_HEADERS | {"content-type": content_type})
        await self.response.prepare(self._request)

    def write(self, data: bytes) -> bool:
        transport = self._transport
        if transport is None or transport.is_closing():
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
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
        await self.drain()
        await self.response.write_eof(data)

    async def reply(self, status: int, content_type: str, body: bytes) -> None:
        if len(body) > _HIGH_WATER:  # written here, so that a slow client is timed and a drain waits for it
            self.response.content_length, self._chunked = len(body), False
            await self.begin(status, content_type)
            self.write(body)
            await self.end(b"")
            return
        self.response = web.Response(status=status, body=body, headers=self.headers | {"content-type": content_type})

    async def refuse(self, error: ApiError) -> None:
        if self.begun:
            if self._transport:
                self._transport.close()  # without the end of the body, so that the client sees a failure
            return
        if error.lasting:
            self.headers["x-should-retry"] = "false"
        if error.retry_after:
            self.headers["retry-after"] = error.retry_after
        await self.reply(error.status, "application/json", jsonio.dumps(self._error_body(error)))
