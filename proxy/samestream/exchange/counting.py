"""Counts a request's input tokens. Counts are recorded, so that they can be given offline too."""

import asyncio
import functools
from dataclasses import replace
from typing import Any

from samestream.apis import messages, responses
from samestream.apis.base import Api
from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.exchange.answer import Provenance, answer_of, failure
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.finish import Conclusion, Exchange, close_record, finish, open_exchange
from samestream.exchange.gateway import Gateway
from samestream.exchange.playing import from_recording
from samestream.exchange.reading import read_generation
from samestream.exchange.sinks import Sink
from samestream.exchange.steps import FOR_COUNTING, Attempt, Reply, Step
from samestream.exchange.targets import first_target, known_lessons
from samestream.exchange.turn import run_steps
from samestream.journal.offline import RecordingQuery
from samestream.policy.fingerprint import fingerprint, masked, relay_form
from samestream.policy.fitting import fit
from samestream.policy.plan import Plan
from samestream.upstream.guard import require_key
from samestream.upstream.templates import template_for
from samestream.upstream.tokenizer import RemoteTokenizer


async def count_tokens(api: Api, gateway: Gateway, incoming: Incoming, client: Responder) -> None:
    generation = await read_generation(gateway, api, incoming)
    asked = replace(generation.asked, sampling="", ignored=(), streamed=False)  # nothing is generated
    exchange = open_exchange(gateway, incoming, client, asked)
    sink = Sink()
    try:
        incoming.check_access(incoming.model)
        form_of = functools.partial(_form_of, exchange)
        form = await offload(len(incoming.body), form_of, asked.resolved)
        exchange = exchange._replace(fingerprint=fingerprint(form))
        if gateway.offline:
            query = RecordingQuery(
                incoming.path,
                exchange.fingerprint,
                lambda: form,
                lambda recorded: (form_of(recorded.resolved), False),
                asked.settings.backend,
                incoming.key_name,
            )
            answer = await from_recording(exchange, query, _recorded_count, sink)
        else:
            attempt = functools.partial(_attempt, exchange, await gateway.with_equal_images(generation.plan), sink)
            attempts = await run_steps(exchange, await first_target(exchange), attempt, FOR_COUNTING, sink)
            answer = answer_of(attempts, 1, incoming.arrived)
            answer = replace(answer, provenance=replace(sink.provenance, backend=answer.provenance.backend))
    except (Exception, asyncio.CancelledError) as error:
        answer = failure(error, sink.provenance)
    response = sink.output.pop() if sink.output else None
    end = Conclusion(answer.ending.error, jsonio.dumps(response), response=response)
    await finish(exchange, close_record(exchange, answer, sink, end), answer, sink, end)


def _form_of(exchange: Exchange, chat: Object | None) -> Object:
    return masked(relay_form(exchange.incoming.path, chat, exchange.gateway.common), exchange.asked.settings.ignore)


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
    own_route = dialect.pack.tokenizer.count_messages if incoming.path == messages.COUNT_PATH else None
    if route := own_route or dialect.pack.tokenizer.chat:
        await require_key(backend, incoming.headers, f"POST {route.path}")
    if own_route:
        count = await tokenizer.ask(own_route, exchange.asked.body | {"model": plan.request.model}, int)
    elif dialect.pack.tokenizer.chat:
        template = await template_for(plan, backend, dialect, packs, incoming.headers)
        lessons = await known_lessons(exchange, plan.request, backend)
        fitted = await offload(size, fit, plan, dialect.pack, packs, template, lessons)
        sink.expect(Provenance(dialect=dialect.name, fitted=fitted.changes))
        count = await tokenizer.count_chat(fitted.plan.request.params)
    else:
        message = f"tokens cannot be counted: the dialect `{dialect.name}` has no route for counting chat tokens"
        raise ApiError(400, message, "count_unsupported")
    response: Object = {"input_tokens": count}
    if incoming.path == responses.COUNT_PATH:
        response = {"object": "response.input_tokens"} | response
    sink.take([response], monotonic(), 0)
    return Attempt(step, Reply(Ending(), monotonic()))
