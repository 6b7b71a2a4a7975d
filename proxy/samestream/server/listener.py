"""aiohttp on a listening socket: its connections, its certificate and the requests under way."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import ContentEncodingError, LineTooLong

from samestream.apis.openai import error_body
from samestream.config.schema import Timeouts, Tls
from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, UsageError, as_api_error, bad_request
from samestream.core.record import new_id

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
BACKLOG = 4096
_LONGEST_LINE = 1 << 16
_FOLLOW_UP_SECONDS = 0.5
_LAST_SECONDS = 0.25  # at shutdown, the grace time for running handlers


def protocol_error(error: BaseException | None) -> ApiError:
    """The error for a request that aiohttp could not parse."""
    if isinstance(error, LineTooLong):
        return ApiError(431, f"the address or a header is longer than {_LONGEST_LINE} bytes", "headers_too_large")
    if isinstance(error, ContentEncodingError):
        return bad_request("the request body is cut short or not in its content-encoding; use gzip, deflate or zstd")
    reason = str(getattr(error, "message", error)).partition("\n")[0].rstrip(":")  # further lines quote the request
    return bad_request(f"the request is not valid HTTP: {reason}")


class ClientConnection(web.RequestHandler):
    """Adds two things to aiohttp's connection: errors in OpenAI's form, and a timeout for clients that stop reading."""

    __slots__ = ("_patience", "_watch", "congested")

    def __init__(self, server: web.Server, timeouts: Timeouts) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=timeouts.request,  # this also closes a connection with incomplete headers
            access_log=None,  # type: ignore[arg-type]
            max_line_size=_LONGEST_LINE,
            max_field_size=_LONGEST_LINE,
        )
        self.congested = False  # the client is behind with its reading
        self._patience = timeouts.slow_client
        self._watch: asyncio.TimerHandle | None = None

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if request.writer.output_size:
            raise ConnectionError("the response has begun")
        error = as_api_error(exc) if status == 500 and isinstance(exc, Exception) else protocol_error(exc)
        headers = {"content-type": "application/json", "x-request-id": new_id()}
        response = web.Response(status=error.status, body=jsonio.dumps(error_body(error)), headers=headers)
        response.force_close()
        return response

    def pause_writing(self) -> None:
        super().pause_writing()
        self.congested = True
        self._watch_progress(self.transport)

    def resume_writing(self) -> None:
        super().resume_writing()
        self.congested = False
        self._watch_progress(None)

    def force_close(self) -> None:
        self._watch_progress(self.transport)  # closing waits for the unsent bytes
        super().force_close()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._watch_progress(None)

    def _watch_progress(self, transport: asyncio.Transport | None, before: float = float("inf")) -> None:
        if self._watch:
            self._watch.cancel()
        if transport and (unsent := transport.get_write_buffer_size()):
            if unsent < before:
                self._watch = self._loop.call_later(self._patience, self._watch_progress, transport, unsent)
            else:
                transport.abort()


@contextlib.asynccontextmanager
async def listening(
    handler: Handler | web.Server,
    host: str,
    port: int,
    timeouts: Callable[[], Timeouts] = Timeouts,
    tls: ssl.SSLContext | None = None,
    inherited: socket.socket | None = None,
) -> AsyncIterator[str]:
    """Yields the URL. Handlers that still run at the end are cancelled. An `inherited` socket listens already."""
    server = handler if isinstance(handler, web.Server) else web.Server(handler, handler_cancellation=True)
    place: dict[str, Any] = {"sock": inherited} if inherited else {"host": host, "port": port}
    try:
        listener = await asyncio.get_running_loop().create_server(
            lambda: ClientConnection(server, timeouts()), **place, backlog=BACKLOG, ssl=tls
        )
    except OSError as error:
        raise cannot_listen(host, port, error) from None
    try:
        yield url_of(host, listener.sockets[0], bool(tls))
    finally:
        listener.close()
        server.pre_shutdown()
        await server.shutdown(_LAST_SECONDS)


def cannot_listen(host: str, port: int, error: OSError) -> UsageError:
    reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
    return UsageError(f"cannot listen on {host}:{port}: {reason}")


def url_of(host: str, listener: Any, is_secure: bool) -> str:
    shown = f"[{host}]" if ":" in host else host
    return f"{'https' if is_secure else 'http'}://{shown}:{listener.getsockname()[1]}"


def server_context(files: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without this, OpenSSL would prompt for a password.
        context.load_cert_chain(files.cert, files.key, password=b"")
    except OSError as error:
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            mismatch = "MISMATCH" in str(error.reason)
            reason = (
                "the key does not match the certificate" if mismatch else "both files must be PEM, with no passphrase"
            )
        raise UsageError(f"tls: {files.cert} and {files.key} cannot be used: {reason}") from None
    return context


def renew(context: ssl.SSLContext, files: Tls) -> None:
    """New connections switch to a new context, because OpenSSL would keep an old certificate of another key type."""
    renewed = server_context(files)
    context.sni_callback = lambda connection, *_: setattr(connection, "context", renewed)


class Traffic:
    def __init__(self, handler: Handler) -> None:
        self.server = web.Server(handler, handler_cancellation=True)
        self.busy: set[web.RequestHandler] = set()  # the connections whose request is being handled
        self.draining = False
        self.closed = False  # to new requests
        self._idle = asyncio.Event()
        self._shedders = 0

    @property
    def keeps_alive(self) -> bool:
        return not (self.draining or self._shedders)

    def leave(self, connection: web.RequestHandler) -> None:
        """The connection stays as its response said. Closing it now would reset the client's next request."""
        self.busy.discard(connection)
        if not self.busy:
            self._idle.set()

    async def until_idle(self) -> None:
        while self.busy:
            self._idle.clear()
            await self._idle.wait()

    async def until_quiet(self) -> None:
        """Waits for the running requests. A client that follows its last answer with a request still gets a 503."""
        await self.until_idle()
        deadline = monotonic() + _FOLLOW_UP_SECONDS
        while self.server.connections and monotonic() < deadline:
            await asyncio.sleep(0.02)

    @contextlib.contextmanager
    def shedding(self) -> Iterator[None]:
        """Makes clients reconnect, so that a load balancer can send them elsewhere."""
        self._shedders += 1
        try:
            yield
        finally:
            self._shedders -= 1
        for connection in set(self.server.connections) - self.busy:
            connection.force_close()
