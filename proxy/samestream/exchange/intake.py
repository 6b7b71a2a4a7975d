"""From the body that a client sent, in any protocol, to a plan."""

from dataclasses import dataclass, replace

from samestream.apis import openai
from samestream.apis.base import Api, Translation, read_body
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.request import Request
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.exchange.models import PLACEHOLDER, only_model
from samestream.policy.plan import Plan

_PREVIEW = 80


@dataclass(slots=True)
class Intake:
    record: Record
    asked: Request  # under the client's name for the model
    plan: Plan
    ignored: list[str]  # what the client's protocol has, and chat has not


async def take_in(gateway: Gateway, api: Api, incoming: Incoming) -> Intake:
    """Raises ApiError for a request that is too malformed to become an exchange."""
    body = read_body(incoming.body, gateway.config.limits.json_depth)
    record = gateway.open_record(incoming)
    translation = await _translate(gateway, api, incoming, body, record) if api.translate else None
    plain = translation.chat if translation else body
    asked = meant = openai.parse(plain, api.kind)
    if asked.model == PLACEHOLDER and (model := await only_model(gateway, api.path, incoming.headers)):
        plain, meant = plain | {"model": model}, replace(asked, model=model)
    if translation:
        meant.reports_stop = translation.reports_stop
        if translation.thinking is not None and "chat_template_kwargs" not in meant.params:
            switch = gateway.policy.thinking_switch(meant.model, translation.thinking, api.path, incoming.headers)
            if switch:
                plain["chat_template_kwargs"] = meant.params["chat_template_kwargs"] = switch
    plan = gateway.policy.plan(meant, api.path, incoming.headers)
    record.request, record.resolved = body, None if plain is body else plain
    record.model, record.preview = asked.model, _preview(asked)
    if plan.rules:
        record.rules, record.ruled, record.text_rules = list(plan.rules), plan.ruled_values(), plan.text_settings()
    return Intake(record, asked, plan, translation.ignored if translation else [])


async def _translate(gateway: Gateway, api: Api, incoming: Incoming, body: Object, record: Record) -> Translation:
    assert api.translate
    earlier = {}
    if api.refers_to:
        record.caller = gateway.caller(incoming.headers)
        if (wanted := api.refers_to(body)) and gateway.earlier:
            earlier = await gateway.earlier.find(wanted, record)
    return api.translate(body, earlier)


def _preview(request: Request) -> str:
    last = request.params["messages"][-1].get("content") if request.kind == "chat" else request.prompts[0]
    if isinstance(last, list):
        last = next((part["text"] for part in last if isinstance(part, dict) and "text" in part), "")
    return last[:_PREVIEW] if isinstance(last, str) else ""
