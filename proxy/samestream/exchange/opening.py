"""A well-formed request becomes an exchange here, whatever its route."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from samestream.config.schema import Settings
from samestream.core.record import Arrival, Identity, Question, new_id
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.gateway import Gateway

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_LONGEST_RUN = 200


class Accepted(NamedTuple):
    """A well-formed request."""

    question: Question
    backend_model: str  # the name that the backend gets
    settings: Settings
    sent: Any = None  # of a relayed request
    ignored: Sequence[str] = ()
    streamed: bool = False
    recorded: bool = True
    reported: bool = True  # the request appears in the metrics and in the request log


class Exchange(NamedTuple):
    gateway: Gateway
    incoming: Incoming
    client: Responder
    accepted: Accepted
    id: str
    arrival: Arrival
    span: "Span | None"
    identity: Identity = Identity()
    seed: int | None = None


def _run_of(gateway: Gateway, incoming: Incoming) -> str:
    label = incoming.headers.get("x-samestream-run", "")[:_LONGEST_RUN]
    return gateway.run.labels[0] if gateway.run and label not in gateway.run.labels and not incoming.original else label


def open_exchange(gateway: Gateway, incoming: Incoming, client: Responder, accepted: Accepted) -> Exchange:
    span = None
    if gateway.traces and accepted.reported:
        span, onward = gateway.traces.begin(incoming.headers)
        incoming.headers.update(onward)
    question = accepted.question
    incoming.model = question.resolved["model"] if question.resolved else question.model
    arrival = Arrival(
        started=gateway.wall_clock(),
        path=incoming.path,
        address=incoming.address,
        key_name=incoming.key_name,
        request_id=incoming.request_id,
        run=_run_of(gateway, incoming),
        session=incoming.session,
        replay_of=incoming.original.id if incoming.original else "",
    )
    return Exchange(gateway, incoming, client, accepted, new_id(), arrival, span)
