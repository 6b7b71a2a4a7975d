"""Reads a relayed request: which model it names, and what the backend gets after the rules."""

from urllib.parse import quote

from samestream.apis.embeddings import RERANK, check_request
from samestream.apis.forms import model_field
from samestream.config.packs import Packs
from samestream.config.schema import Settings
from samestream.core import jsonio
from samestream.core.jsonio import Object
from samestream.core.paths import EMBEDDINGS
from samestream.core.record import Question
from samestream.core.tasks import offload
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.exchange.opening import Accepted
from samestream.exchange.request_body import parsed_body
from samestream.upstream.call import Message

_LONGEST_MODEL = 1024


async def read_relayed(gateway: Gateway, incoming: Incoming, recorded: bool) -> tuple[Accepted, Message]:
    kind = incoming.headers.get("content-type", "application/json")
    data = incoming.body
    body = None
    model = ""
    span = None
    if kind.lower().startswith("multipart/"):
        if span := await offload(len(data), model_field, data, kind, _LONGEST_MODEL):
            model = data[span].decode(errors="replace")
    elif data and (recorded or ("json" in kind.lower() and data.lstrip()[:1] == b"{")):
        body = await parsed_body(incoming, gateway.config.limits)
        kind = "application/json"
        model = body["model"][:_LONGEST_MODEL] if isinstance(body.get("model"), str) else ""

    rules = gateway.policy.rulebook.matching(model, incoming.path, incoming.headers)
    settings = gateway.policy.rulebook.settings(rules)
    backend_model = model and (settings.model or model)
    sent = body
    if backend_model != model and span:
        data = b"".join([data[: span.start], backend_model.encode(), data[span.stop :]])
    elif backend_model != model and body:
        sent = body | {"model": backend_model}
    if sent is not None and incoming.path in (EMBEDDINGS, *RERANK):
        sent = _under_rules(sent, settings, gateway.setup.packs)
        check_request(incoming.path, sent)
    if sent != body:
        data = await offload(len(data), jsonio.dumps, sent)
    question = Question(model=model, rules=list(rules), request=body)
    accepted = Accepted(question, backend_model, settings, sent=sent, streamed=True, recorded=recorded)
    return accepted, Message(incoming.method, request_target(incoming.path, incoming.query), {}, data, kind)


def request_target(path: str, query: str) -> str:
    return quote(path or "/") + (f"?{query}" if query else "")


def _under_rules(body: Object, settings: Settings, packs: Packs) -> Object:
    """A rule for every model is mostly meant for chats, so the parameters of generation are left out."""
    given = {name: value for name, value in body.items() if value is not None and name not in settings.drop}
    for_generation = packs.generation_parameters if settings.defaults or settings.force else ()
    defaults, forced = (
        {name: value for name, value in values.items() if name not in for_generation}
        for values in (settings.defaults, settings.force)
    )
    return {name: value for name, value in (defaults | given | forced).items() if value is not None}
