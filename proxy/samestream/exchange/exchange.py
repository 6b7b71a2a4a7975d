"""The whole life of a chat, a completion, a Responses or a Messages request."""

import asyncio
import functools
from dataclasses import replace

from samestream.apis.base import Api
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.exchange.answer import Answer, failure
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.conclusion import conclude
from samestream.exchange.finish import Exchange, begin_events, close_record, finish, open_exchange
from samestream.exchange.gateway import Gateway
from samestream.exchange.playing import from_recording, pinned, query_for
from samestream.exchange.reading import identified, is_repeatable, read_generation
from samestream.exchange.shadow import offer_copy
from samestream.exchange.sinks import ClientStream, Sink, flushed
from samestream.exchange.targets import first_target
from samestream.exchange.turn import live
from samestream.policy.plan import Plan
from samestream.stream.recorded import recorded_answer


async def generate(api: Api, gateway: Gateway, incoming: Incoming, client: Responder) -> Record:
    """Raises ApiError for a request that is too malformed to become an exchange."""
    generation = await read_generation(gateway, api, incoming)
    exchange = open_exchange(gateway, incoming, client, generation.asked)
    encoder = generation.encoder(exchange, api)
    plan = generation.plan
    sink = Sink()
    try:
        incoming.check_access(incoming.model)
        exchange, plan = await identified(exchange, plan)
        if generation.request.stream:
            keep_alive = (gateway.config.timeouts.keep_alive, encoder.keep_alive)
            sink = ClientStream(client, functools.partial(begin_events, exchange), encoder.encode, keep_alive)
        answer = await _answer(exchange, plan, sink)
    except (Exception, asyncio.CancelledError) as error:
        answer = failure(error, sink.provenance)
    answer = await flushed(answer, sink)
    end = await offload(sink.size, conclude, exchange, generation, encoder, sink.output, answer.ending)
    record = close_record(exchange, answer, sink, end)
    try:
        await finish(exchange, record, answer, sink, end)
    finally:  # a client may hang up as soon as it has read the ending
        if plan.settings.shadow:
            offer_copy(exchange, replace(generation, plan=plan), record, plan.settings.shadow)
    return record


async def _answer(exchange: Exchange, plan: Plan, sink: Sink) -> Answer:
    """Finds the answer: among the recordings, among the pins, or at a backend."""
    if exchange.gateway.offline:
        return await from_recording(exchange, query_for(exchange, plan), recorded_answer, sink)
    target = await first_target(exchange, falls_back=True)
    if exchange.gateway.pins and is_repeatable(plan.request):
        return await pinned(exchange, plan, target, sink)
    return await live(exchange, plan, target, sink)
