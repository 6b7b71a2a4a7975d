"""The routes. One handler does its own dispatch, which costs less than a router and middlewares."""

import logging
import re
import time

from samestream.apis import APIS, messages, openai
from samestream.config.load import Setup
from samestream.core import jsonio
from samestream.core.errors import ApiError, internal_error
from samestream.core.log import log
from samestream.core.record import new_id
from samestream.core.text import one_line
from samestream.exchange.client import Incoming, Outlet
from samestream.exchange.counting import count_tokens
from samestream.exchange.exchange import Exchange
from samestream.exchange.gateway import Gateway
from samestream.exchange.intake import take_in
from samestream.exchange.models import describe_model, list_models
from samestream.exchange.relay import Relay
from samestream.exchange.routes import RELAYED
from samestream.server.access import Access
from samestream.server.admin import Admin, Route
from samestream.server.bodies import Bodies
from samestream.server.inbound import Inbound
from samestream.server.outlet import HttpOutlet
from samestream.server.requests import HttpRequest
from samestream.server.traffic import Traffic

_SANE_ID = re.compile(r"[\w.:/=+@-]{1,128}", re.ASCII)
_MODEL = "/v1/models/"
_JSON = "application/json"


class App:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.traffic = Traffic()
        if gateway.writer:
            gateway.writer.under_way = self.traffic.busy
        self._bodies = Bodies()
        self._access = Access(gateway.config)
        self._admin = Admin(lambda: self.gateway, self.traffic)
        self._routes: dict[tuple[str, str], Route] = {
            **{("POST", path): self._generate for path in APIS},
            **dict.fromkeys(RELAYED, self._relay),
            ("POST", messages.COUNT_PATH): self._count,
            ("GET", "/v1/models"): self._models,
            ("GET", _MODEL): self._model,
        }
        self._open_routes = self._admin.routes | {("GET", "/v1/cluster/auth"): self._cluster_auth}  # they need no key

    async def handle_admin(self, connection: Inbound, request: HttpRequest) -> bool:
        outlet, incoming = self._open(connection, request)
        try:
            if request.fault:
                raise request.fault
            if not (route := self._admin.own_routes.get((request.method, incoming.path))):
                raise ApiError(404, "this listener serves /healthz, /readyz, /metrics and /idle", "unknown_route")
            await route(incoming, outlet)
        except ApiError as error:
            await outlet.refuse(error)
        except ConnectionError:
            pass  # a probe that gave up
        return outlet.reusable

    def reconfigure(self, setup: Setup) -> None:
        self.gateway, self._access = self.gateway.reconfigured(setup), Access(setup.config)

    async def handle(self, connection: Inbound, request: HttpRequest) -> bool:
        outlet, incoming = self._open(connection, request)
        key = (request.method, _MODEL if incoming.path.startswith(_MODEL) else incoming.path)
        try:
            if request.fault:
                raise request.fault
            self._access.admit(request.headers, outlet.headers)
            if route := self._open_routes.get(key):
                await route(incoming, outlet)
            elif request.method == "OPTIONS" and "access-control-allow-methods" in outlet.headers:
                await outlet.reply(204, _JSON, b"")
            else:
                route = self._route(key, incoming, outlet)
                incoming.body = await self._bodies.read(connection, request, self.gateway.config)
                try:
                    incoming.arrived = time.monotonic()  # a slow upload is not the backend's time
                    await route(incoming, outlet)
                finally:
                    self._bodies.release(incoming.body)
        except ConnectionError:
            pass  # the exchange has recorded that its client left
        except Exception as error:
            await outlet.refuse(self._refusal(error, key, incoming))
        return outlet.reusable

    def _refusal(self, error: Exception, key: tuple[str, str], incoming: Incoming) -> ApiError:
        """Counts and logs it."""
        refusal = error if isinstance(error, ApiError) else internal_error()
        route = key[1] if key in self._routes else "other"
        self.gateway.metrics.refused(route, refusal.status)
        log(
            logging.INFO,
            "refused",
            request_id=incoming.request_id,
            route=route,
            status=refusal.status,
            code=refusal.code,
        )
        return refusal

    def _route(self, key: tuple[str, str], incoming: Incoming, outlet: HttpOutlet) -> Route:
        """Raises ApiError unless this caller may use it now."""
        limits = self.gateway.config.limits
        incoming.key_name = self._access.key_name(incoming.headers)
        if not (route := self._routes.get(key)):
            path = self._access.passes_through(incoming.method, incoming.path)
            if not path or (incoming.method, path) in self._routes:  # no way round the rules and the journal
                raise self._no_route(*key, outlet)
            route, incoming.path = self._relay, path
        if self.traffic.closed:
            raise ApiError(503, "samestream is shutting down", "shutting_down", retry_after="1")
        if len(self.traffic.busy) > limits.requests_in_flight:
            message = f"more requests are under way than limits.requests_in_flight ({limits.requests_in_flight})"
            raise ApiError(503, message, "too_many_requests_in_flight", retry_after="1")
        return route

    def _open(self, connection: Inbound, request: HttpRequest) -> tuple[HttpOutlet, Incoming]:
        target, headers = request.target, request.headers
        path, query = (target, "") if target in APIS else request.path_and_query()
        api = messages.API if messages.API.path in path else openai.CHAT
        outlet = HttpOutlet(connection, request, api.error_body, self.gateway.config.timeouts.slow_client)
        given = headers.get("x-request-id")
        request_id = outlet.headers["x-request-id"] = given if given and _SANE_ID.fullmatch(given) else new_id()
        return outlet, Incoming(request.method, path, b"", headers, request_id, query)

    def _no_route(self, method: str, path: str, outlet: HttpOutlet) -> ApiError:
        if allowed := [known for known, other in (*self._routes, *self._admin.routes) if other == path]:
            outlet.headers["allow"] = ", ".join(allowed)
            return ApiError(405, f"{path} takes {' or '.join(allowed)}", "method_not_allowed")
        hint = "; end the client's base_url with /v1" if (method, f"/v1{path}") in self._routes else ""
        hint = "; the client's base_url has /v1 once too often" if path.startswith("/v1/v1/") else hint
        return ApiError(
            404, f"samestream has no route {one_line(method)} {one_line(path or '/')}{hint}", "unknown_route"
        )

    async def _generate(self, incoming: Incoming, outlet: Outlet) -> None:
        gateway, api = self.gateway, APIS[incoming.path]
        await Exchange(gateway, api, incoming, await take_in(gateway, api, incoming), outlet).run()

    async def _count(self, incoming: Incoming, outlet: Outlet) -> None:
        await count_tokens(self.gateway, incoming, outlet)

    async def _relay(self, incoming: Incoming, outlet: Outlet) -> None:
        await Relay(self.gateway, incoming, outlet).run()

    async def _models(self, incoming: Incoming, outlet: Outlet) -> None:
        cards = await list_models(self.gateway, incoming.headers)
        await outlet.reply(200, _JSON, jsonio.dumps({"object": "list", "data": cards}))

    async def _model(self, incoming: Incoming, outlet: Outlet) -> None:
        card = await describe_model(self.gateway, incoming.path.removeprefix(_MODEL), incoming.headers)
        await outlet.reply(200, _JSON, jsonio.dumps(card))

    async def _cluster_auth(self, incoming: Incoming, outlet: Outlet) -> None:
        # Xinference's client sends its key only after `true`, and takes `true` in its stride when it has none.
        wanted = bool(self.gateway.config.auth.keys) or any(
            backend.forwards_credentials for backend in self.gateway.backends.values()
        )
        await outlet.reply(200, _JSON, jsonio.dumps({"auth": wanted}))
