"""The routes. One handler does its own dispatch, which costs less than a router and middlewares."""

import functools
import math
import re
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from samestream.apis import APIS, api_at, models
from samestream.config.load import Setup
from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, as_api_error, unavailable
from samestream.core.jsonio import Object
from samestream.core.memory import FOR_REQUEST, Claim, Memory
from samestream.core.record import new_id
from samestream.core.text import one_line
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.exchange import generate
from samestream.exchange.gateway import Gateway
from samestream.exchange.model_list import describe_model, list_models
from samestream.exchange.quota import Quota
from samestream.exchange.reporting import report_refusal
from samestream.exchange.routes.counting import count_tokens
from samestream.exchange.routes.relay import RELAYED, relay
from samestream.exchange.routes.responses import ID_PREFIX, PAST_RESPONSE, delete_response, read_response
from samestream.exchange.routes.server_routes import find_route, refuse_administration, relay_status
from samestream.policy.rulebook import KEY_NAME
from samestream.server.access import Access
from samestream.server.admin import Admin, Route, Routes, relay_probe
from samestream.server.bodies import Bodies
from samestream.server.listener import Traffic
from samestream.server.responder import HttpResponder
from samestream.server.worker import Worker
from samestream.upstream.credentials import PEER
from samestream.verify.baseline import baselines_in

_SANE_ID = re.compile(r"[\w.:/=+@-]{1,128}", re.ASCII)
_SANE_HOST = re.compile(r"[\w.:\[\]-]{1,260}", re.ASCII)
_MODEL = "/v1/models/"
_BY_START = {_MODEL: _MODEL, PAST_RESPONSE + ID_PREFIX: PAST_RESPONSE}  # routes that end in an id

_MEMORY_FOR_WAITING = 0.2  # of limits.memory, and beside it
_MOST_BUFFERED = 1 << 18  # bytes of a body that are received before anyone reads them


class App:
    def __init__(self, setup: Setup, worker: Worker | None = None) -> None:
        self._waiting_for_keys = 0
        self._recorded: set[Route] = set()  # the routes that count against a key's limits
        self.baselines = baselines_in(setup)
        self.gateway = gateway = Gateway(setup)
        self.traffic = Traffic(self._handle)
        if gateway.writer:
            gateway.writer.under_way = self.traffic.busy
        self._bodies = Bodies()
        self._memory = Memory()
        self._access = Access(gateway.config)
        self.admin = Admin(lambda: self.gateway, self.traffic, worker)
        self.admin_traffic = Traffic(functools.partial(self._handle_admin, self.admin.own_routes))
        self.worker_traffic = Traffic(functools.partial(self._handle_admin, self.admin.worker_routes))
        self._relay = self._exchange(relay)
        self._routes: dict[tuple[str, str], Route] = {
            **{("POST", path): self._exchange(functools.partial(generate, api)) for path, api in APIS.items()},
            **dict.fromkeys(RELAYED, self._relay),
            **{
                ("POST", api.counting.path): self._exchange(functools.partial(count_tokens, api, api.counting))
                for api in APIS.values()
                if api.counting
            },
            ("GET", PAST_RESPONSE): self._json(read_response),
            ("DELETE", PAST_RESPONSE): self._json(delete_response),
            **{(method, "/v1/models"): self._json(_models) for method in ("GET", "HEAD")},
            **{(method, _MODEL): self._json(_model) for method in ("GET", "HEAD")},
        }
        # These need no key.
        self._open_routes = self.admin.routes | {
            (one, "/v1/cluster/auth"): self._cluster_auth for one in ("GET", "HEAD")
        }

    def reconfigure(self, setup: Setup) -> None:
        baselines = baselines_in(setup)
        self.gateway = self.gateway.reconfigured(setup)
        self.baselines = baselines
        self._access = Access(setup.config)

    async def _handle_admin(self, routes: Routes, request: web.BaseRequest) -> web.StreamResponse:
        incoming, client = _accept(request, self.admin_traffic)
        try:
            if not (route := routes.get((request.method, incoming.path))):
                raise ApiError(404, "this listener serves /healthz, /readyz, /metrics and /idle", "unknown_route")
            await route(incoming, client)
        except ApiError as error:
            await client.send_error(error)
        return client.response

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        incoming, client = _accept(request, self.traffic)
        if (key := (request.method, incoming.path)) not in self._routes:
            key = (key[0], next((route for start, route in _BY_START.items() if key[1].startswith(start)), key[1]))
        incoming.route = key[1] if key in self._routes else ""
        self.traffic.busy.add(request.protocol)
        quota = None
        try:
            self._access.admit(incoming.headers, client.headers)
            if key[1] in self.gateway.config.status_routes and key[0] in ("GET", "HEAD"):
                await relay_probe(self.gateway, incoming, client, self.admin)
            elif route := self._open_routes.get(key):
                await route(incoming, client)
            elif request.method == "OPTIONS" and "access-control-allow-methods" in client.headers:
                await client.send(204, "application/json", b"")
            else:
                self._admit(incoming, client)
                fixed = self._routes.get((request.method, incoming.path))
                route = fixed or await self._other_route(key, incoming, client)
                if incoming.query and incoming.route:  # a `passthrough` route is the operator's own choice
                    refuse_administration(self.gateway.common, incoming)
                waited = 0.0
                if route in self._recorded:
                    self.gateway.require_journal()
                    if own := self.gateway.quotas.get(incoming.key_name):
                        waited = await self._wait_for_key(own, request, client)
                        quota = own
                if incoming.claim:
                    incoming.claim.grow(FOR_REQUEST)
                incoming.body = await self._bodies.read(request, self.gateway.config, incoming.claim)
                incoming.arrived = monotonic() - waited  # a slow upload must not count as the backend's latency
                await route(incoming, client)
        except ConnectionError:
            return web.Response()  # the client has gone, and its exchange has recorded that
        except Exception as error:
            report_refusal(self.gateway, incoming, refusal := as_api_error(error))
            await client.send_error(refusal)
        finally:
            if quota:
                quota.leave()
            self._bodies.release(incoming.body)
            if incoming.claim:
                incoming.claim.release()
            self.traffic.leave(request.protocol)
        return client.response

    def _admit(self, incoming: Incoming, client: HttpResponder) -> None:
        """Raises ApiError unless this caller may use the proxy now."""
        limits = self.gateway.config.limits
        if name := self._access.key_name(incoming.headers):
            incoming.key_name = incoming.headers[KEY_NAME] = name
        incoming.check_access = functools.partial(self._check_access, incoming.headers)
        if "websocket" in incoming.headers.get("upgrade", "").lower():  # on this status, Codex falls back to HTTP
            client.headers["upgrade"] = "HTTP/1.1"
            raise ApiError(426, "samestream does not speak WebSocket; send a plain HTTP request", "upgrade_required")
        if self.traffic.closed:
            raise unavailable("samestream is shutting down", "shutting_down")
        if len(self.traffic.busy) - self._waiting_for_keys > limits.requests_in_flight:
            message = f"more requests are under way than limits.requests_in_flight ({limits.requests_in_flight})"
            raise unavailable(message, "too_many_requests_in_flight")
        if limits.memory:
            incoming.claim = Claim(self._memory, limits.memory)

    async def _wait_for_key(self, quota: Quota, request: web.BaseRequest, client: HttpResponder) -> float:
        """Returns the seconds waited. The body stays unread meanwhile, so that it counts in no shared limit."""
        config = self.gateway.config
        most_bytes = (config.limits.memory or math.inf) * _MEMORY_FOR_WAITING / max(len(config.auth.keys), 1)
        buffered = min(request.content_length or _MOST_BUFFERED, _MOST_BUFFERED)
        began = monotonic()
        self._waiting_for_keys += 1
        try:
            await quota.enter(client.headers, FOR_REQUEST + buffered, most_bytes)
        finally:
            self._waiting_for_keys -= 1
        return monotonic() - began

    async def _other_route(self, key: tuple[str, str], incoming: Incoming, client: HttpResponder) -> Route:
        """For a path that is not one of the proxy's fixed ones. `key` has the start of a path that ends in an id."""
        with_id = self._routes.get(key)
        # A wide pattern, such as `/v1/*`, must not take over the proxy's own routes.
        path = self._access.passes_through(incoming.method, incoming.path, within=key[1] if with_id else "")
        if path and (incoming.method, path) not in self._routes:  # or it would bypass the rules and the journal
            incoming.path = path
            incoming.route = ""
            return self._relay
        if with_id:
            return with_id
        if not (route := await find_route(self.gateway, incoming)):
            raise self._no_route(*key, client)
        incoming.server_route = route
        incoming.route = route.pattern
        if route.kind != "status":
            return self._relay
        return lambda incoming, client: relay_status(self.gateway, incoming, client)

    def _check_access(self, headers: Mapping[str, str], model: str) -> None:
        if name := self._access.key_name(headers):
            self.gateway.require_model({KEY_NAME: name}, model)

    def _no_route(self, method: str, path: str, client: HttpResponder) -> ApiError:
        if allowed := [known for known, other in (*self._routes, *self.admin.routes) if other == path]:
            client.headers["allow"] = ", ".join(allowed)
            return ApiError(405, f"{path} takes {' or '.join(allowed)}", "method_not_allowed")
        hint = "; end the client's base_url with /v1" if (method, f"/v1{path}") in self._routes else ""
        hint = "; the client's base_url has /v1 once too often" if path.startswith("/v1/v1/") else hint
        return ApiError(404, f"samestream has no route {method} {one_line(path or '/')}{hint}", "unknown_route")

    def _exchange(self, handle: Callable[[Gateway, Incoming, Responder], Awaitable[object]]) -> Route:
        """A route that is recorded, and that counts against its caller's quota."""

        async def route(incoming: Incoming, client: Responder) -> None:
            await handle(self.gateway, incoming, client)

        self._recorded.add(route)
        return route

    def _json(self, find: Callable[[Gateway, Incoming], Awaitable[Object]]) -> Route:
        async def route(incoming: Incoming, client: Responder) -> None:
            await client.send(200, "application/json", jsonio.dumps(await find(self.gateway, incoming)))

        return route

    async def _cluster_auth(self, incoming: Incoming, client: HttpResponder) -> None:
        # Xinference's client sends its key only after `true`, and accepts `true` when it has no key.
        forwarded = any(backend.credentials.forwarded for backend in self.gateway.backends.values())
        await client.send_json({"auth": self.gateway.config.auth.required or forwarded})


async def _models(gateway: Gateway, incoming: Incoming) -> Object:
    entries = await list_models(gateway, incoming.headers)
    return models.listing([one for one in entries if gateway.allows(incoming.headers, one["id"])], incoming.headers)


async def _model(gateway: Gateway, incoming: Incoming) -> Object:
    gateway.require_model(incoming.headers, name := incoming.path.removeprefix(_MODEL))
    entry = await describe_model(gateway, name, incoming.headers)
    return models.for_client(entry, incoming.headers)


def _accept(request: web.BaseRequest, traffic: Traffic) -> tuple[Incoming, HttpResponder]:
    path = request.path.rstrip("/")
    headers = request.headers.copy()
    headers[PEER] = request.remote or ""
    api = api_at(path)
    client = HttpResponder(request, traffic, api.error_body)
    given = headers.get("x-request-id")
    request_id = given if given and _SANE_ID.fullmatch(given) else new_id()
    headers["x-request-id"] = request_id
    client.headers["x-request-id"] = request_id
    host = headers.get("host", "")
    address = f"{request.scheme}://{host}" if _SANE_HOST.fullmatch(host) else ""
    return Incoming(request.method, path, b"", headers, request_id, request.rel_url.raw_query_string, address), client
