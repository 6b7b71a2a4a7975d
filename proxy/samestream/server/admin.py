"""The routes for probes and Prometheus: the proxy's own, and those that it relays to the model server."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qs

from samestream.config import units
from samestream.core.errors import ApiError, bad_request
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.server.listener import Traffic
from samestream.server.responder import HttpResponder
from samestream.telemetry import metrics
from samestream.upstream.call import Message

Route = Callable[[Incoming, HttpResponder], Awaitable[None]]


class Admin:
    def __init__(self, gateway: Callable[[], Gateway], traffic: Traffic) -> None:
        """`gateway` returns the current gateway, because a reload replaces the gateway."""
        self._gateway = gateway
        self._traffic = traffic
        self.routes: dict[tuple[str, str], Route] = {
            (method, path): route
            for path, route in {"/healthz": self._health, "/readyz": self._ready, "/metrics": self._metrics}.items()
            for method in ("GET", "HEAD")
        }
        # Only the admin listener has /idle. On the main listener, the /idle request itself would keep the proxy busy.
        self.own_routes = self.routes | {("GET", "/idle"): self._idle}
        self._watch(gateway().metrics)

    def _watch(self, gauges: metrics.Metrics) -> None:
        def depths() -> metrics.Series:
            return {(name,): backend.pool.waiting for name, backend in self._gateway().backends.items()}

        def health() -> metrics.Series:
            gateway = self._gateway()  # a shadow backend's failures must fire no alert
            backends = [pair for pair in gateway.backends.items() if gateway.is_live(pair[0])]
            return {(name, one.url): not one.ejected for name, backend in backends for one in backend.pool.replicas}

        def verified() -> metrics.Series:
            replicas = ((name, one) for name, own in self._gateway().backends.items() for one in own.pool.replicas)
            return {(name, one.url): one.verified for name, one in replicas if one.verified is not None}

        gauges.watch("requests_in_flight", "Requests being served.", lambda: len(self._traffic.busy))
        gauges.watch_each("queue_depth", "Requests that wait for a replica.", ["backend"], depths)
        gauges.watch_each("replica_up", "Whether a replica answers.", ["backend", "replica"], health)
        gauges.watch_each(
            "replica_verified", "Whether a replica matches the baseline.", ["backend", "replica"], verified
        )

    async def _health(self, incoming: Incoming, client: HttpResponder) -> None:
        await _send_status(client, "ok")

    async def _ready(self, incoming: Incoming, client: HttpResponder) -> None:
        refusing = self._gateway().refuses_for_journal
        await _send_status(
            client, "draining" if self._traffic.draining else "journal_unavailable" if refusing else "ok"
        )

    async def _metrics(self, incoming: Incoming, client: HttpResponder) -> None:
        await client.send(200, metrics.CONTENT_TYPE, self._gateway().metrics.exposition())

    async def _idle(self, incoming: Incoming, client: HttpResponder) -> None:
        """For a model's preStop hook: answers once no request is under way, but not before `after`."""
        try:
            after = units.seconds(parse_qs(incoming.query).get("after", ["0"])[-1])
        except ValueError as error:
            raise bad_request(f"`after`: {error}") from None
        state = "busy"
        with contextlib.suppress(TimeoutError), self._traffic.shedding():
            async with asyncio.timeout(self._gateway().config.timeouts.drain):
                await asyncio.sleep(after)
                await self._traffic.until_idle()
                state = "ok"
        await _send_status(client, state)


async def _send_status(client: HttpResponder, state: str) -> None:
    await client.send_json({"status": state}, 200 if state == "ok" else 503)


async def relay_probe(gateway: Gateway, incoming: Incoming, client: HttpResponder) -> None:
    """Relays one of the `status_routes`.

    The route needs no key, so the backend's configured key is never sent. The request skips the queue, and is neither
    recorded nor counted.
    """
    if not (backend := next((one for name, one in gateway.backends.items() if gateway.is_live(name)), None)):
        return await client.send_error(ApiError(404, "there is no backend to ask", "unknown_route"))
    given = incoming.headers.get("authorization") if backend.credentials.forwarded else None
    message = Message("GET", incoming.path, {"authorization": given} if given else {})
    try:
        answer = await backend.fetch(message, min(backend.pool.replicas, key=lambda one: one.ejected), patient=False)
        if 300 <= answer.status < 400:
            raise backend.error_in(answer, message.headers)
    except ApiError as error:
        return await client.send_error(error)
    if incoming.path == "/metrics" and answer.status in (200, 404):
        theirs = answer.body.rstrip().removesuffix(b"# EOF") + b"\n" if answer.status == 200 else b""
        return await client.send(200, metrics.CONTENT_TYPE, theirs + gateway.metrics.exposition())
    return await client.send(answer.status, answer.headers.get("content-type", "text/plain"), answer.body)
