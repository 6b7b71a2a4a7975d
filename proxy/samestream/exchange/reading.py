"""Reads a generation request: its protocol, the exchanges that it refers to, the rules, and its fingerprint."""

from typing import NamedTuple

from samestream.apis import openai
from samestream.apis.base import Api, Encoder, Translation
from samestream.core.pictures import names_outside_media
from samestream.core.record import Identity, Question
from samestream.core.request import Request
from samestream.core.tasks import offload
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.exchange.model_list import PLACEHOLDER, only_model
from samestream.exchange.opening import Accepted, Exchange
from samestream.exchange.request_body import parsed_body
from samestream.policy.fingerprint import fingerprints_of
from samestream.policy.plan import Plan
from samestream.policy.sampling import random_seed


class Generation(NamedTuple):
    api: Api
    request: Request  # as the client meant it, with the client's name for the model
    plan: Plan
    accepted: Accepted

    def encoder(self, exchange: Exchange, api: Api) -> Encoder:
        body = api.echo(self.accepted.question.request, self.plan.request.params)
        return api.encoder(self.request, exchange.id, int(exchange.arrival.started), body)


async def read_generation(gateway: Gateway, api: Api, incoming: Incoming) -> Generation:
    """Raises ApiError for a request that is too malformed to become an exchange."""
    headers = incoming.headers
    size = len(incoming.body)
    body = await parsed_body(incoming, gateway.config.limits)
    caller = gateway.caller(headers) if api.kind == "chat" or gateway.pins else ""
    translation = Translation(body)
    if api.translate:
        referred = {}
        if api.refers_to and gateway.history and (wanted := api.refers_to(body)):
            referred = await gateway.history.find(wanted, api.path, incoming.key_name, caller)
        translation = await offload(size, api.translate, body, referred)
    chat = translation.chat
    request = meant = openai.parse(chat, api.kind, translation.thinking, translation.reports_stop)
    if request.model == PLACEHOLDER and (model := await only_model(gateway, api.path, headers)):
        chat = chat | {"model": model}
        meant = request._replace(model=model)
    plan = await offload(size, gateway.policy.plan, meant, api.path, headers)
    question = Question(
        model=request.model,
        caller=caller,
        sampling=plan.request.decided.sampling,
        thinking=translation.thinking,
        rules=list(plan.rules),
        ruled=plan.ruled_values() if plan.rules else {},
        text_rules=plan.text_settings() if plan.rules else {},
        request=body,
        resolved=None if chat is body else chat,
        conversation=plan.conversation,
    )
    accepted = Accepted(
        question, plan.request.model, plan.settings, ignored=translation.ignored, streamed=request.stream
    )
    return Generation(api, request, plan, accepted)


async def identified(exchange: Exchange, plan: Plan) -> tuple[Exchange, Plan]:
    """Takes the fingerprint, and then draws the seed if the request is to have one of its own."""
    gateway = exchange.gateway
    plan = await gateway.with_equal_images(plan)  # so that one picture has one fingerprint, however it was sent
    headers = gateway.answer_headers(exchange.incoming.headers)
    digest, unmasked = await offload(len(exchange.incoming.body), fingerprints_of, plan, gateway.common, headers)
    seed = None
    if plan.request.decided.draws_seed and not gateway.offline:
        seed = random_seed()
        plan = plan.with_seed(seed)
    return exchange._replace(identity=Identity(fingerprint=digest, unmasked=unmasked), seed=seed), plan


def is_repeatable(request: Request) -> bool:
    """Whether the same request should get the same answer, so that the answer may be pinned."""
    return not (request.decided.draws_seed or names_outside_media(request.params.get("messages", ())))
