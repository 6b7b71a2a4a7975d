"""Reads request bodies within the limits on one of them, and on all together."""

import asyncio

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from samestream.config.schema import Config, Limits
from samestream.config.units import show_size
from samestream.core.attachments import LARGE
from samestream.core.errors import ApiError, bad_request


class Bodies:
    def __init__(self) -> None:
        self._in_flight = 0  # bytes that have arrived: a declared length alone reserves nothing

    async def read(self, request: web.BaseRequest, config: Config) -> bytes:
        """The body counts as in flight until it is released."""
        pieces: list[bytes] = []
        try:
            if "content-encoding" not in request.headers and request.content.is_eof():  # most have arrived by now
                self._count(request.content.read_nowait(), pieces, config.limits)
            else:
                await self._await_rest(request, pieces, config)
            if len(pieces) > 1 and sum(map(len, pieces)) >= LARGE:
                return await asyncio.to_thread(b"".join, tuple(pieces))
            return b"".join(pieces)
        except BaseException as error:
            self._in_flight -= sum(map(len, pieces))
            pieces.clear()  # a traceback would keep them
            if isinstance(error, web.RequestPayloadError | HttpProcessingError):
                raise bad_request("the request body is cut short, or not in its content-encoding") from None
            raise

    def release(self, body: bytes) -> None:
        self._in_flight -= len(body)

    async def _await_rest(self, request: web.BaseRequest, pieces: list[bytes], config: Config) -> None:
        self._check(request.content_length or 0, config.limits)
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        size = 0
        try:
            async with asyncio.timeout(config.timeouts.request):
                while piece := await request.content.readany():
                    self._count(piece, pieces, config.limits, size)
                    size += len(piece)
        except TimeoutError:
            message = f"the request body did not arrive within timeouts.request ({config.timeouts.request:g} s)"
            raise ApiError(408, message, "request_timeout") from None

    def _count(self, piece: bytes, pieces: list[bytes], limits: Limits, before: int = 0) -> None:
        pieces.append(piece)
        self._in_flight += len(piece)
        self._check(before + len(piece), limits)

    def _check(self, size: int, limits: Limits) -> None:
        if size > limits.request_body:
            message = f"the request body is larger than limits.request_body ({show_size(limits.request_body)})"
            raise ApiError(413, message, "request_too_large")
        if size and self._in_flight > limits.bodies_in_flight:
            message = (
                f"the requests under way hold more than limits.bodies_in_flight ({show_size(limits.bodies_in_flight)})"
            )
            raise ApiError(503, message, "too_many_bytes_in_flight", retry_after="1")
