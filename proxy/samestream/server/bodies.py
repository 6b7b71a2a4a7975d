"""Reads request bodies within the limits on one of them, and on all together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from samestream.config.schema import Config, Limits
from samestream.config.units import show_size
from samestream.core.errors import ApiError, bad_request


class Bodies:
    def __init__(self) -> None:
        self._in_flight = 0  # bytes that have arrived: a declared length alone reserves nothing

    @contextlib.asynccontextmanager
    async def read(self, request: web.BaseRequest, config: Config) -> AsyncIterator[bytes]:
        """The body counts as in flight until the block ends."""
        pieces: list[bytes] = []
        size = 0
        try:
            self._check(request.content_length or 0, config.limits)
            if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            try:
                # Most bodies have arrived already, and need no timer.
                async with asyncio.timeout(None if request.content.is_eof() else config.timeouts.request):
                    while piece := await request.content.readany():
                        pieces.append(piece)
                        size += len(piece)
                        self._in_flight += len(piece)
                        self._check(size, config.limits)
            except (web.RequestPayloadError, HttpProcessingError):
                raise bad_request("the request body is cut short, or not in its content-encoding") from None
            except TimeoutError:
                message = f"the request body did not arrive within timeouts.request ({config.timeouts.request:g} s)"
                raise ApiError(408, message, "request_timeout") from None
            pieces = [b"".join(pieces)]
            yield pieces[0]
        finally:
            self._in_flight -= size
            pieces.clear()  # a traceback would keep them

    def _check(self, size: int, limits: Limits) -> None:
        if size > limits.request_body:
            message = f"the request body is larger than limits.request_body ({show_size(limits.request_body)})"
            raise ApiError(413, message, "request_too_large")
        if size and self._in_flight > limits.bodies_in_flight:
            message = (
                f"the requests under way hold more than limits.bodies_in_flight ({show_size(limits.bodies_in_flight)})"
            )
            raise ApiError(503, message, "too_many_bytes_in_flight", retry_after="1")
