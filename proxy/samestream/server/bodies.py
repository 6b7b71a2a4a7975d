"""Reads request bodies, and enforces the size limit for each body and for all bodies together."""

import asyncio

from aiohttp import HttpVersion11, web

from samestream.config.schema import Config, Limits
from samestream.config.units import show_size
from samestream.core.errors import ApiError, unavailable
from samestream.core.memory import FOR_ARRIVING_BYTE, Claim
from samestream.core.tasks import LARGE, offload
from samestream.server.listener import protocol_error


class Bodies:
    """A body counts as in flight until it is released. Sizes are counted after aiohttp's decompression."""

    def __init__(self) -> None:
        self._in_flight = 0  # bytes that have arrived: a declared length alone reserves nothing

    async def read(self, request: web.BaseRequest, config: Config, claim: Claim | None) -> bytes:
        content = request.content
        limits = config.limits
        pieces = []
        size = 0
        patience = config.timeouts.request
        try:
            if content.is_eof():  # most bodies have fully arrived by now
                pieces.append(content.read_nowait())
                size = self._count(0, len(pieces[0]), limits, claim)
            else:
                self._check(request.content_length or 0, 0, limits)
                if request.headers.get("expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
                    await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                async with asyncio.timeout(patience):
                    async for piece in content.iter_any():
                        size = self._count(size, len(piece), limits, claim)
                        pieces.append(piece)
                        if size > LARGE:
                            await asyncio.sleep(0)  # decompression never waits, and would block the event loop
            body = await offload(size, b"".join, pieces)
            size = 0
        except TimeoutError:
            message = f"the request body did not arrive within timeouts.request ({patience:g} s)"
            raise ApiError(408, message, "request_timeout") from None
        except web.RequestPayloadError as error:
            raise protocol_error(error.__cause__) from None
        finally:
            self._in_flight -= size
            pieces.clear()  # a traceback would keep them
        return body

    def release(self, body: bytes) -> None:
        self._in_flight -= len(body)

    def _count(self, size: int, more: int, limits: Limits, claim: Claim | None) -> int:
        self._check(size + more, more, limits)
        if claim:
            claim.grow(more * FOR_ARRIVING_BYTE)
        self._in_flight += more
        return size + more

    def _check(self, size: int, more: int, limits: Limits) -> None:
        """Checks a body of `size` bytes, of which `more` bytes are not yet counted as in flight."""
        if size > limits.request_body:
            message = f"the request body is larger than limits.request_body ({show_size(limits.request_body)})"
            raise ApiError(413, message, "request_too_large")
        if size and self._in_flight + more > limits.bodies_in_flight:
            message = (
                f"the requests under way hold more than limits.bodies_in_flight ({show_size(limits.bodies_in_flight)})"
            )
            raise unavailable(message, "too_many_bytes_in_flight")
