"""The routes that only some kinds of server have: which backend has one, and how a status route is answered."""

import asyncio
from urllib.parse import parse_qsl

from samestream.config.packs import Common
from samestream.config.routes import ServerRoute
from samestream.config.schema import Settings
from samestream.core.errors import ApiError
from samestream.core.text import one_line
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.gateway import Gateway
from samestream.exchange.routes.relayed_request import request_target
from samestream.upstream.backend import Backend
from samestream.upstream.call import Message
from samestream.upstream.fetch import Fetched
from samestream.upstream.guard import require_key


async def find_route(gateway: Gateway, incoming: Incoming) -> ServerRoute | None:
    """The route, if a backend has it. Raises ApiError if a backend that might have it cannot be reached."""
    matches = (pack.routes.find(incoming.method, incoming.path) for pack in gateway.setup.packs.dialects.values())
    in_any_pack = next(filter(None, matches), None)
    if not in_any_pack or gateway.offline:
        return in_any_pack
    return next(iter((await _routes_by_backend(gateway, incoming)).values()), None)


async def backend_name_for(gateway: Gateway, incoming: Incoming, settings: Settings, model: str) -> str | None:
    """Many of these routes take no model. If only one backend has the route, the request is for that one."""
    if settings.backend or model or not incoming.server_route:
        return settings.backend
    names = list(await _routes_by_backend(gateway, incoming))
    return names[0] if len(names) == 1 else None


async def require_route(backend: Backend, incoming: Incoming) -> None:
    """One server's inference route may be another server's administration, and its key may not guard it."""
    if incoming.server_route and not await _route_of(backend, incoming):
        problem = f"the backend `{backend.name}` has no route {incoming.method} {one_line(incoming.path or '/')}"
        raise ApiError(404, problem, "unknown_route")
    await require_key(backend, incoming.headers, f"{incoming.method} {incoming.path or '/'}")


def refuse_administration(common: Common, incoming: Incoming) -> None:
    for name, value in parse_qsl(incoming.query, keep_blank_values=True):
        if common.administration.fullmatch(f"{name}={value}"):
            problem = f"`{one_line(name)}` in the query would change the server's state, so it is not relayed"
            raise ApiError(403, problem, "query_not_allowed")


async def _route_of(backend: Backend, incoming: Incoming) -> ServerRoute | None:
    dialect = await backend.identify(incoming.headers)
    return dialect.pack.routes.find(incoming.method, incoming.path)


async def _routes_by_backend(gateway: Gateway, incoming: Incoming) -> dict[str, ServerRoute]:
    live = [backend for name, backend in gateway.backends.items() if gateway.is_live(name)]
    routes: dict[str, ServerRoute] = {}
    failure = None
    # A backend that is down or asleep must not hold up a request that another one can take.
    for backend in sorted(live, key=lambda one: not one.dialect):
        if routes and not backend.dialect:
            break
        try:
            if route := await _route_of(backend, incoming):
                routes[backend.name] = route
        except ApiError as error:
            failure = error
    if failure and not routes:
        raise failure
    return routes


async def relay_status(gateway: Gateway, incoming: Incoming, client: Responder) -> None:
    """Waits in no queue, because an abort has to overtake the request that it ends."""
    route = incoming.server_route
    assert route
    incoming.check_access(route.model)
    if quota := gateway.quotas.get(incoming.key_name):
        quota.count(client.headers)
    if gateway.offline:
        raise ApiError(404, f"{route.pattern} is never recorded, so it cannot be answered offline", "replay_miss")
    settings = gateway.policy.rulebook.settings_for(route.model, incoming.path, incoming.headers)
    model = route.model and (settings.model or route.model)
    named = await backend_name_for(gateway, incoming, settings, model)
    backend = await gateway.router.backend_for(named, model, incoming.headers)
    await require_route(backend, incoming)
    target = request_target(route.path_for(model), incoming.query)
    message = Message(incoming.method, target, backend.credentials.headers(incoming.headers), incoming.body)
    answer = await _best_answer(backend, message, from_all=bool(route.id))
    if answer.status >= 300:
        raise backend.error_in(answer, message.headers)
    await client.send(answer.status, answer.headers.get("content-type", "text/plain"), answer.body)


async def _best_answer(backend: Backend, message: Message, from_all: bool) -> Fetched:
    """Any replica may be running the request that a message is about, so such a message goes to all."""
    replicas = backend.pool.replicas if from_all else [min(backend.pool.replicas, key=lambda one: one.ejected)]
    asking = (backend.fetch(message, replica, patient=False) for replica in replicas)
    outcomes = await asyncio.gather(*asking, return_exceptions=True)
    answers = [outcome for outcome in outcomes if isinstance(outcome, Fetched)]
    if not answers:
        raise next(outcome for outcome in outcomes if isinstance(outcome, BaseException))
    return min(answers, key=lambda answer: answer.status)
