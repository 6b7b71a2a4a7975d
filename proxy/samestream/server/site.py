"""Puts an aiohttp handler on a listening socket."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from samestream.server.listener import LAST_SECONDS, accepting


@contextlib.asynccontextmanager
async def aiohttp_site(
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], host: str, port: int
) -> AsyncIterator[str]:
    """Yields the URL. Handlers that still run at the end are cancelled."""
    server = web.Server(handler, handler_cancellation=True, access_log=None)
    try:
        async with accepting(server, host, port) as url:
            yield url
    finally:
        server.pre_shutdown()
        await server.shutdown(LAST_SECONDS)
