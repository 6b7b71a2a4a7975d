"""The whole life of a chat, a completion, a Responses or a Messages request."""

import functools

from samestream.apis.base import Api, Encoder
from samestream.core.record import Record
from samestream.exchange.answer import Answer
from samestream.exchange.attempts.live import live
from samestream.exchange.attempts.targets import first_target
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.conclusion import conclude
from samestream.exchange.finish import Started, carry_out
from samestream.exchange.gateway import Gateway
from samestream.exchange.headers import begin_events
from samestream.exchange.modes.playing import from_recording, from_run, pinned, query_for
from samestream.exchange.modes.shadow import offer_copy
from samestream.exchange.opening import Exchange, open_exchange
from samestream.exchange.reading import Generation, identified, is_repeatable, read_generation
from samestream.exchange.sinks import ClientStream, Sink
from samestream.policy.plan import Plan
from samestream.stream.recorded import recorded_answer


async def generate(api: Api, gateway: Gateway, incoming: Incoming, client: Responder) -> Record:
    """Raises ApiError for a request that is too malformed to become an exchange."""
    generation = await read_generation(gateway, api, incoming)
    exchange = open_exchange(gateway, incoming, client, generation.accepted)
    encoder = generation.encoder(exchange, api)
    start = functools.partial(_start, generation, encoder)
    return await carry_out(exchange, start, functools.partial(conclude, generation, encoder))


async def _start(generation: Generation, encoder: Encoder, exchange: Exchange) -> Started:
    exchange, plan = await identified(exchange, generation.plan)
    sink = Sink()
    if generation.request.stream:
        keep_alive = (exchange.gateway.config.timeouts.keep_alive, encoder.keep_alive)
        sink = ClientStream(exchange.client, functools.partial(begin_events, exchange), encoder.encode, keep_alive)
    afterwards = None
    if plan.settings.shadow:
        afterwards = functools.partial(offer_copy, exchange, generation._replace(plan=plan), plan.settings.shadow)
    return Started(exchange, sink, _answer(exchange, plan, sink), afterwards)


async def _answer(exchange: Exchange, plan: Plan, sink: Sink) -> Answer:
    """Finds the answer: among the recordings, the run's answers or the pins, or at a backend."""
    if exchange.gateway.offline:
        return await from_recording(exchange, query_for(exchange, plan), recorded_answer, sink)
    if exchange.gateway.run and (answer := await from_run(exchange, recorded_answer, sink)):
        return answer
    target = await first_target(exchange, falls_back=True)
    if exchange.gateway.pins and is_repeatable(plan.request):
        return await pinned(exchange, plan, target, sink)
    return await live(exchange, plan, target, sink)
