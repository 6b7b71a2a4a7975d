"""The routes for probes and Prometheus: the proxy's own, and those that it relays to the model server."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qs

from samestream.config import units
from samestream.core.errors import ApiError, bad_request
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.server.gauges import watch_gauges
from samestream.server.listener import Traffic
from samestream.server.responder import HttpResponder
from samestream.server.worker import Worker
from samestream.telemetry import metrics
from samestream.upstream.call import Message

Route = Callable[[Incoming, HttpResponder], Awaitable[None]]


Routes = dict[tuple[str, str], Route]


class Admin:
    def __init__(self, gateway: Callable[[], Gateway], traffic: Traffic, worker: Worker | None) -> None:
        """`gateway` returns the current gateway, because a reload replaces the gateway."""
        self._gateway = gateway
        self._traffic = traffic
        self._worker = worker
        # What one worker asks of the others.
        self.worker_routes: Routes = {
            ("GET", "/readyz"): self._ready,
            ("GET", "/idle"): self._idle,
            ("GET", "/metrics"): self._own_metrics,
        }
        probes = {
            "/healthz": self._health,
            "/readyz": self._of_all if worker else self._ready,
            "/metrics": self._metrics,
        }
        self.routes: Routes = {(method, path): route for path, route in probes.items() for method in ("GET", "HEAD")}
        # Only the admin listener has /idle. On the main listener, the /idle request itself would keep the proxy busy.
        self.own_routes = self.routes | {("GET", "/idle"): self._of_all if worker else self._idle}
        watch_gauges(gateway, traffic)

    async def exposition(self) -> bytes:
        if not self._worker:
            return self._gateway().metrics.exposition()
        answers = await self._worker.ask_all("/metrics")
        return metrics.merged({str(number): body for number, (_, body) in answers.items()})

    async def _of_all(self, incoming: Incoming, client: HttpResponder) -> None:
        """The worst of the workers' answers."""
        assert self._worker
        answers = await self._worker.ask_all(f"{incoming.path}?{incoming.query}")
        status, body = max(answers.values(), default=(503, b'{"status":"starting"}'))
        await client.send(status, "application/json", body)

    async def _own_metrics(self, incoming: Incoming, client: HttpResponder) -> None:
        await client.send(200, metrics.CONTENT_TYPE, self._gateway().metrics.exposition())

    async def _health(self, incoming: Incoming, client: HttpResponder) -> None:
        await _send_status(client, "ok")

    async def _ready(self, incoming: Incoming, client: HttpResponder) -> None:
        refusing = self._gateway().refuses_for_journal
        await _send_status(
            client, "draining" if self._traffic.draining else "journal_unavailable" if refusing else "ok"
        )

    async def _metrics(self, incoming: Incoming, client: HttpResponder) -> None:
        await client.send(200, metrics.CONTENT_TYPE, await self.exposition())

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


async def relay_probe(gateway: Gateway, incoming: Incoming, client: HttpResponder, admin: Admin) -> None:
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
        return await client.send(200, metrics.CONTENT_TYPE, theirs + await admin.exposition())
    return await client.send(answer.status, answer.headers.get("content-type", "text/plain"), answer.body)
