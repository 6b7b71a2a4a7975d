"""Closes connections that hold a place but send no whole request, or take no answer."""

import asyncio
import time
from collections.abc import Callable, Container
from typing import Any

from aiohttp import web


async def close_idlers(server: web.Server, busy: Container[Any], patience: Callable[[], float]) -> None:
    """`busy` holds the connections whose request is being handled; those have timeouts of their own."""
    watched: dict[Any, tuple[float, object]] = {}
    while True:
        await asyncio.sleep(min(patience() / 4, 5))
        now, before, watched = time.monotonic(), watched, {}
        for connection in server.connections:
            if connection in busy or not (transport := connection.transport):
                continue
            # Bytes of a request do not count as progress: a slow drip of headers is the usual attack.
            progress = (getattr(connection, "_request_count", 0), transport.get_write_buffer_size())
            since, earlier = before.get(connection, (now, progress))
            watched[connection] = (since if progress == earlier else now, progress)
            if now - watched[connection][0] > patience():
                transport.abort()
