"""The console's server. The journal holds private text, so it listens on loopback and wants a token."""

import contextlib
import hmac
import secrets
from collections.abc import AsyncIterator

from aiohttp import web

from samestream.config.load import Setup
from samestream.console.pages import STATIC, render
from samestream.console.views import BadQuery, Views
from samestream.core.errors import UsageError
from samestream.core.hosts import host_of, is_loopback
from samestream.journal.database import Unavailable
from samestream.journal.opening import open_store
from samestream.journal.reading.reader import Reader
from samestream.server.listener import listening

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_DOWN = "The journal cannot be read at the moment. Check that its database is running, and then reload this page."
_STATIC = {"/console.css": "text/css", "/console.js": "text/javascript"}


class Console:
    def __init__(self, reader: Reader, views: Views) -> None:
        self.token = secrets.token_urlsafe(24)
        self._reader = reader
        self._views = views
        self._cookie = f"samestream-{secrets.token_hex(4)}"  # cookies ignore ports, and two consoles may run

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if not is_loopback(host_of(request.headers.get("host", ""))):
            return _answer(403, "The console answers only under a loopback name.", "text/plain")
        if request.method != "GET":
            return _answer(405, "The console only reads.", "text/plain")
        if request.path in _STATIC:
            return _answer(200, (STATIC / request.path[1:]).read_text(encoding="utf-8"), _STATIC[request.path])
        given = request.query.get("token") or request.cookies.get(self._cookie, "")
        if not hmac.compare_digest(given.encode(errors="replace"), self.token.encode()):
            return _problem(401, "Open the address that `samestream console` printed, with its token.")
        try:
            # Rendering happens on the reader's thread too: a large exchange must not stall a proxy in this process.
            response = _answer(
                200, await self._reader.read(lambda store: self._views.page(store, request.path, request.query))
            )
        except BadQuery as error:
            response = _problem(400, str(error))
        except UsageError as error:
            response = _problem(404, str(error))
        except Unavailable as error:
            response = _problem(503, _DOWN, str(error))
        response.set_cookie(self._cookie, self.token, httponly=True, samesite="Strict")
        return response


def _answer(status: int, text: str, kind: str = "text/html") -> web.Response:
    return web.Response(status=status, text=text, content_type=kind, headers=_HEADERS)


def _problem(status: int, message: str, detail: str = "") -> web.Response:
    return _answer(status, render("problem", message=message, detail=detail))


@contextlib.asynccontextmanager
async def console_running(where: str, setup: Setup, port: int) -> AsyncIterator[str]:
    """Yields the address to open."""
    render("list", rows=[], filters={}, tags={})  # compiles the templates before the first visit
    reader = Reader(open_store(where))
    console = Console(reader, Views(setup))
    try:
        async with listening(console.handle, "127.0.0.1", port) as url:
            yield f"{url}/?token={console.token}"
    finally:
        await reader.close()
