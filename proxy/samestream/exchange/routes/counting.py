"""Counts a request's input tokens. Counts are recorded, so that they can be given offline too."""

import functools
from dataclasses import replace
from typing import Any

from samestream.apis.base import Api, Counting
from samestream.core import jsonio, paths
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Identity, Provenance, Record
from samestream.core.tasks import offload
from samestream.exchange.answer import Answer, answer_of
from samestream.exchange.attempts.live import run_steps
from samestream.exchange.attempts.targets import facts_of, first_target
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.finish import Conclusion, Started, carry_out
from samestream.exchange.gateway import Gateway
from samestream.exchange.modes.playing import from_recording
from samestream.exchange.opening import Exchange, open_exchange
from samestream.exchange.prepare import prepare
from samestream.exchange.reading import read_generation
from samestream.exchange.sinks import Sink
from samestream.exchange.steps import FOR_COUNTING, Attempt, Reply, Step
from samestream.journal.reading.offline import RecordingQuery
from samestream.policy.fingerprint import fingerprint, masked, relay_form
from samestream.policy.plan import Plan
from samestream.upstream.guard import require_key
from samestream.upstream.tokenizer import RemoteTokenizer


async def count_tokens(api: Api, counting: Counting, gateway: Gateway, incoming: Incoming, client: Responder) -> None:
    generation = await read_generation(gateway, api, incoming)
    question = replace(generation.accepted.question, sampling="")  # nothing is generated
    accepted = generation.accepted._replace(question=question, ignored=(), streamed=False)
    exchange = open_exchange(gateway, incoming, client, accepted)
    await carry_out(exchange, functools.partial(_start, generation.plan), functools.partial(_conclude, counting))


async def _start(plan: Plan, exchange: Exchange) -> Started:
    incoming = exchange.incoming
    form_of = functools.partial(_form_of, exchange)
    form = await offload(len(incoming.body), form_of, exchange.accepted.question.resolved)
    exchange = exchange._replace(identity=Identity(fingerprint=fingerprint(form)))
    sink = Sink()
    if not exchange.gateway.offline:
        return Started(exchange, sink, _live(exchange, plan, sink))
    query = RecordingQuery(
        incoming.path,
        exchange.identity.fingerprint,
        lambda: form,
        lambda recorded: (form_of(recorded.resolved), False),
        plan.settings.backend,
        incoming.key_name,
    )
    return Started(exchange, sink, from_recording(exchange, query, _recorded_count, sink))


async def _live(exchange: Exchange, plan: Plan, sink: Sink) -> Answer:
    plan = await exchange.gateway.with_equal_images(plan)
    if plan.settings.truncate:  # a client counts to learn whether its own text fits
        plan = plan._replace(settings=plan.settings.model_copy(update={"truncate": None}))
    attempt = functools.partial(_attempt, exchange, plan, sink)
    attempts = await run_steps(exchange, await first_target(exchange), attempt, FOR_COUNTING, sink)
    answer = answer_of(attempts, 1, exchange.incoming.arrived)
    known = sink.provenance
    return answer._replace(provenance=replace(answer.provenance, dialect=known.dialect, fitted=known.fitted))


def _conclude(counting: Counting, exchange: Exchange, answer: Answer, sink: Sink) -> Conclusion:
    response = counting.head | sink.output.pop() if sink.output else None
    return Conclusion(answer.ending.error, jsonio.dumps(response), response=response)


def _form_of(exchange: Exchange, chat: Object | None) -> Object:
    return masked(relay_form(exchange.incoming.path, chat, exchange.gateway.common), exchange.accepted.settings.ignore)


def _recorded_count(recording: Record) -> tuple[list[Any], Ending]:
    if recording.error:
        return [], Ending(error=recording.failure())
    return [recording.response], Ending()


async def _attempt(exchange: Exchange, plan: Plan, sink: Sink, step: Step) -> Attempt:
    """The output is a single item, the response."""
    incoming = exchange.incoming
    size = len(incoming.body)
    packs = exchange.gateway.setup.packs
    backend = exchange.gateway.backends[step.target.backend]
    dialect = await backend.identify(incoming.headers)
    sink.expect(Provenance(dialect=dialect.name))
    tokenizer = RemoteTokenizer(backend, dialect, incoming.headers, plan.request.model, "count_tokens")
    own_route = dialect.pack.tokenizer.count_messages if incoming.path.startswith(paths.MESSAGES) else None
    if route := own_route or dialect.pack.tokenizer.chat:
        await require_key(backend, incoming.headers, f"POST {route.path}")
    if own_route:
        count = await tokenizer.ask(own_route, exchange.accepted.question.request | {"model": plan.request.model}, int)
    elif dialect.pack.tokenizer.chat:
        facts = await facts_of(exchange, plan, backend)
        prepared = await offload(size, prepare, plan, facts, packs, step.amendments)
        sink.expect(Provenance(dialect=dialect.name, fitted=prepared.fitted))
        count = await tokenizer.count_chat(prepared.plan.request.params)
    else:
        message = f"tokens cannot be counted: the dialect `{dialect.name}` has no route for counting chat tokens"
        raise ApiError(400, message, "count_unsupported")
    sink.take([{"input_tokens": count}], monotonic(), 0)
    return Attempt(step, Reply(Ending(), monotonic()), answered_by=plan.request.model)
