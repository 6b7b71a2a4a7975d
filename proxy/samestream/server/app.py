"""The routes. One handler does its own dispatch, which costs less than a router and middlewares."""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from samestream import metrics
from samestream.apis import APIS, openai
from samestream.config.units import show_size
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_request, internal_error
from samestream.core.text import one_line
from samestream.exchange.client import Incoming
from samestream.exchange.exchange import Exchange
from samestream.exchange.gateway import Gateway
from samestream.exchange.models import describe_model, list_models
from samestream.exchange.relay import RELAYED, Relay
from samestream.server.access import Access
from samestream.server.outlet import HttpOutlet

Route = Callable[[Incoming, HttpOutlet], Awaitable[None]]
_SANE_ID = re.compile(r"[\w.:/=+@-]{1,128}", re.ASCII)
_MODEL = "/v1/models/"
_JSON = "application/json"


class App:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.draining = False
        self.idle = asyncio.Event()
        self.idle.set()
        self._in_flight = 0
        self._access = Access(gateway.config)
        self._admin: dict[tuple[str, str], Route] = {
            (method, path): route
            for path, route in {"/healthz": self._health, "/readyz": self._ready, "/metrics": self._metrics}.items()
            for method in ("GET", "HEAD")
        }
        self._routes: dict[tuple[str, str], Route] = {
            **{("POST", path): self._generate for path in APIS},
            **dict.fromkeys(RELAYED, self._relay),
            ("GET", "/v1/models"): self._models,
            ("GET", _MODEL): self._model,
            ("GET", "/v1/cluster/auth"): self._cluster_auth,
        }
        gateway.metrics.in_flight.set_function(lambda: self._in_flight)

    async def handle_admin(self, request: web.BaseRequest) -> web.StreamResponse:
        outlet, incoming = self._open(request)
        if route := self._admin.get((request.method, incoming.path)):
            await route(incoming, outlet)
        else:
            await outlet.refuse(ApiError(404, "this listener serves /healthz, /readyz and /metrics", "unknown_route"))
        return outlet.response

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        outlet, incoming = self._open(request)
        path = _MODEL if incoming.path.startswith(_MODEL) else incoming.path
        key = (request.method, path)
        self._in_flight += 1
        self.idle.clear()
        try:
            self._access.admit(request.headers, outlet.headers)
            if route := self._routes.get(key):
                if self.draining:
                    raise ApiError(503, "samestream is shutting down", "shutting_down", retry_after="1")
                incoming.body = await self._body(request)
                await route(incoming, outlet)
            elif route := self._admin.get(key):
                await route(incoming, outlet)
            elif request.method == "OPTIONS" and "access-control-allow-methods" in outlet.headers:
                await outlet.reply(204, _JSON, b"")
            else:
                raise self._no_route(request.method, path, outlet)
        except ConnectionError:
            pass  # the exchange has recorded that its client left
        except Exception as error:
            refusal = error if isinstance(error, ApiError) else internal_error()
            self.gateway.metrics.refused(path if key in self._routes else "other", refusal.status)
            await outlet.refuse(refusal)
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self.idle.set()
        return outlet.response

    def _open(self, request: web.BaseRequest) -> tuple[HttpOutlet, Incoming]:
        path, headers = request.path.rstrip("/"), request.headers
        api = APIS.get(path, openai.CHAT)
        outlet = HttpOutlet(request, api.error_body, self.gateway.config.timeouts.slow_client)
        given = headers.get("x-request-id", "")
        request_id = outlet.headers["x-request-id"] = given if _SANE_ID.fullmatch(given) else secrets.token_hex(12)
        return outlet, Incoming(request.method, path, b"", headers, request_id, request.rel_url.raw_query_string)

    async def _body(self, request: web.BaseRequest) -> bytes:
        limit = self.gateway.config.limits.request_body
        size = request.content_length or 0
        pieces: list[bytes] = []
        if size <= limit:
            if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            size = 0
            try:
                while size <= limit and (piece := await request.content.readany()):
                    pieces.append(piece)
                    size += len(piece)
            except (web.RequestPayloadError, HttpProcessingError):
                raise bad_request("the request body is cut short, or not in its content-encoding") from None
        if size > limit:
            message = f"the request body is larger than limits.request_body ({show_size(limit)})"
            raise ApiError(413, message, "request_too_large")
        return b"".join(pieces)

    def _no_route(self, method: str, path: str, outlet: HttpOutlet) -> ApiError:
        if allowed := [known for known, other in (*self._routes, *self._admin) if other == path]:
            outlet.headers["allow"] = ", ".join(allowed)
            return ApiError(405, f"{path} takes {' or '.join(allowed)}", "method_not_allowed")
        hint = "; end the client's base_url with /v1" if (method, f"/v1{path}") in self._routes else ""
        hint = "; the client's base_url has /v1 once too often" if path.startswith("/v1/v1/") else hint
        return ApiError(
            404, f"samestream has no route {one_line(method)} {one_line(path or '/')}{hint}", "unknown_route"
        )

    async def _generate(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        await Exchange(self.gateway, APIS[incoming.path], incoming, outlet).run()

    async def _relay(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        await Relay(self.gateway, incoming, outlet).run()

    async def _models(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        cards = await list_models(self.gateway, incoming.headers)
        await outlet.reply(200, _JSON, jsonio.dumps({"object": "list", "data": cards}))

    async def _model(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        card = await describe_model(self.gateway, incoming.path.removeprefix(_MODEL), incoming.headers)
        await outlet.reply(200, _JSON, jsonio.dumps(card))

    async def _cluster_auth(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        # Xinference's client sends its key only after `true`, and takes `true` in its stride when it has none.
        wanted = any(backend.forwards_credentials for backend in self.gateway.backends.values())
        await outlet.reply(200, _JSON, jsonio.dumps({"auth": wanted}))

    async def _health(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        await outlet.reply(200, _JSON, b'{"status":"ok"}')

    async def _ready(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        writer = self.gateway.writer
        refusing = writer and not writer.healthy and self.gateway.config.journal.on_error == "refuse"
        state = "draining" if self.draining else "journal_unavailable" if refusing else "ok"
        await outlet.reply(200 if state == "ok" else 503, _JSON, jsonio.dumps({"status": state}))

    async def _metrics(self, incoming: Incoming, outlet: HttpOutlet) -> None:
        await outlet.reply(200, metrics.CONTENT_TYPE, self.gateway.metrics.exposition())
