"""The model server's own status routes, for a proxy that has taken over that server's Service."""

from samestream.core.errors import ApiError
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.server.responder import HttpResponder
from samestream.telemetry import metrics
from samestream.upstream.call import Message


async def relay_status(gateway: Gateway, incoming: Incoming, client: HttpResponder) -> None:
    """Relays a status route.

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
