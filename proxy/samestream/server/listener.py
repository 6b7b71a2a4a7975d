"""A listening socket, from its binding until its last connection has gone."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable

from samestream.core.errors import UsageError
from samestream.server.inbound import Handler, Inbound
from samestream.server.traffic import Traffic

LAST_SECONDS = 0.25  # for handlers that still run at the end


@contextlib.asynccontextmanager
async def accepting(protocol: Callable[[], asyncio.Protocol], host: str, port: int) -> AsyncIterator[str]:
    """Yields the URL."""
    try:
        server = await asyncio.get_running_loop().create_server(protocol, host, port, backlog=4096)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UsageError(f"cannot listen on {host}:{port}: {reason}") from None
    with contextlib.closing(server):
        for listener in server.sockets:  # its connections inherit this
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.sockets[0].getsockname()[1]}"


@contextlib.asynccontextmanager
async def serving(handler: Handler, traffic: Traffic, host: str, port: int) -> AsyncIterator[str]:
    try:
        async with accepting(lambda: Inbound(handler, traffic), host, port) as url:
            yield url
    finally:
        with contextlib.suppress(TimeoutError), traffic.shedding():
            await asyncio.wait_for(traffic.until_idle(), LAST_SECONDS)
        for connection in list(traffic.connections):
            connection.transport.abort()
        await traffic.until_idle()  # so that each has handed in its record
