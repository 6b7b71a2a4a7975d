"""Reads request bodies within the limits on one of them, and on all together."""

import asyncio
import time
from collections.abc import AsyncIterator

from samestream.config.schema import Config, Limits
from samestream.config.units import show_size
from samestream.core.attachments import LARGE
from samestream.core.errors import ApiError
from samestream.server.encodings import COMPRESSED, expand
from samestream.server.inbound import Inbound
from samestream.server.requests import HttpRequest


class Bodies:
    """A body counts as in flight until it is released."""

    def __init__(self) -> None:
        self._in_flight = 0  # bytes that have arrived: a declared length alone reserves nothing

    async def read(self, connection: Inbound, request: HttpRequest, config: Config) -> bytes:
        limits = config.limits
        if request.complete:  # as most are by now
            body = connection.take_body(request)
            self._check(len(body), len(body), limits)
            self._in_flight += len(body)
        else:
            self._check(int(request.headers.get("content-length", 0)), 0, limits)
            body = await self._collect(_arriving(connection, request, config.timeouts.request), limits)
        if (encoding := request.headers.get("content-encoding")) and encoding.lower() in COMPRESSED:
            return await self._collect(_expanding(body, encoding.lower()), limits, counted=len(body))
        return body

    def release(self, body: bytes) -> None:
        self._in_flight -= len(body)

    async def _collect(self, source: AsyncIterator[bytes], limits: Limits, counted: int = 0) -> bytes:
        """The result takes the place of `counted` bytes that are in flight already."""
        pieces, size = [], 0
        try:
            async for piece in source:
                size += len(piece)
                self._check(size, more := max(size - counted, 0), limits)
                pieces.append(piece)
                counted += more
                self._in_flight += more
            body = await asyncio.to_thread(b"".join, tuple(pieces)) if size >= LARGE else b"".join(pieces)
            self._in_flight += size
            return body
        finally:
            self._in_flight -= counted
            pieces.clear()  # a traceback would keep them

    def _check(self, size: int, more: int, limits: Limits) -> None:
        """Of a body of `size`, `more` is not yet counted as in flight."""
        if size > limits.request_body:
            message = f"the request body is larger than limits.request_body ({show_size(limits.request_body)})"
            raise ApiError(413, message, "request_too_large")
        if size and self._in_flight + more > limits.bodies_in_flight:
            message = (
                f"the requests under way hold more than limits.bodies_in_flight ({show_size(limits.bodies_in_flight)})"
            )
            raise ApiError(503, message, "too_many_bytes_in_flight", retry_after="1")


async def _arriving(connection: Inbound, request: HttpRequest, patience: float) -> AsyncIterator[bytes]:
    if request.headers.get("expect", "").lower() == "100-continue" and not connection.transport.is_closing():
        connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    deadline = time.monotonic() + patience
    while True:
        yield connection.take_body(request)
        if request.complete:
            return
        if request.fault:
            raise request.fault
        if (left := deadline - time.monotonic()) <= 0:
            message = f"the request body did not arrive within timeouts.request ({patience:g} s)"
            raise ApiError(408, message, "request_timeout")
        await connection.bell.wait(left + 0.001)


async def _expanding(body: bytes, encoding: str) -> AsyncIterator[bytes]:
    for piece in expand(body, encoding):
        yield piece
        await asyncio.sleep(0)  # other streams go on meanwhile
