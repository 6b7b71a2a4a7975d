"""Gets an answer from a backend, in as many attempts as it takes."""

import asyncio
import functools
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence

from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, as_api_error
from samestream.core.events import Ending
from samestream.core.tasks import offload
from samestream.dialects.dialect import Outgoing
from samestream.exchange.answer import Answer, answer_of, provenance_of
from samestream.exchange.attempts.continuation import carried_on
from samestream.exchange.attempts.overflow import checked_for_overflow
from samestream.exchange.attempts.placement import chat_of, is_placed_by_session, note_answer, turn_of
from samestream.exchange.attempts.sending import Hop, send
from samestream.exchange.attempts.targets import facts_of, moved_target, release, remember_lessons
from samestream.exchange.opening import Exchange
from samestream.exchange.prepare import Prepared, prepare
from samestream.exchange.sinks import Sink
from samestream.exchange.steps import (
    FOR_GENERATION,
    Attempt,
    Recovery,
    Reply,
    Situation,
    Step,
    Target,
    Way,
    lessons_of,
    next_step,
)
from samestream.policy.plan import Plan
from samestream.policy.tries import asked_again
from samestream.stream.pipeline import Pipeline
from samestream.upstream.call import Message
from samestream.upstream.replica import Replica


async def live(exchange: Exchange, plan: Plan, target: Target, sink: Sink) -> Answer:
    attempt = functools.partial(_attempt, exchange, plan, sink)
    attempts = await run_steps(exchange, target, attempt, FOR_GENERATION, sink)
    last = attempts[-1]
    if last.pipeline:
        attempts[-1] = _given_up(last, last.pipeline, sink, exchange.incoming.arrived)
    if lessons := lessons_of(attempts):
        await remember_lessons(exchange, plan, last.step.target, lessons)
    return answer_of(attempts, plan.request.n, exchange.incoming.arrived)


async def run_steps(
    exchange: Exchange,
    target: Target,
    make_attempt: Callable[[Step], Awaitable[Attempt]],
    recoveries: Sequence[Recovery],
    sink: Sink,
) -> list[Attempt]:
    """Makes attempts until there is no next step. A failure, even the client's leaving, is part of its attempt."""
    attempts: list[Attempt] = []
    step: Step | None = Step(Way.first, target)
    while step:
        try:
            if step.pause:
                await asyncio.sleep(step.pause)
            if step.way is Way.moved:
                moved = await moved_target(exchange, step.target)
                if not moved:
                    break
                step = Step(Way.moved, moved)
            if attempts and not step.pipeline:
                sink.rewind(step.kept)
            attempt = await make_attempt(step)
        except (Exception, asyncio.CancelledError) as error:
            attempt = _unsent(step, error, sink)
        attempts.append(attempt)
        step = next_step(attempt, Situation(sink.delivered, exchange.gateway.setup.packs, random.random()), recoveries)
    return attempts


async def _attempt(exchange: Exchange, plan: Plan, sink: Sink, step: Step) -> Attempt:
    """Prepares the request, waits for a replica, and sends it there."""
    gateway = exchange.gateway
    incoming = exchange.incoming
    backend = gateway.backends[step.target.backend]
    plan = asked_again(gateway.policy.for_model(plan, step.target.model), step.amendments.faulty_tries)
    facts = step.facts or await facts_of(exchange, plan, backend, step.amendments.lessons)
    prepared = await offload(len(incoming.body), prepare, plan, facts, gateway.setup.packs, step.amendments)
    chat = None
    if plan.conversation and is_placed_by_session(incoming, backend, plan.request):
        chat = await chat_of(exchange, backend, plan.conversation)
    turn = turn_of(incoming, step, sink, chat)
    try:
        lease = await backend.pool.acquire(turn, lambda: sink.expect(provenance_of(step.target, prepared)))
    except (ApiError, asyncio.CancelledError) as error:
        return _unsent(step, error, sink, prepared)._replace(held=turn.held)
    headers = backend.credentials.headers(incoming.headers)
    try:
        attempt = await _send_to(lease.replica, exchange, step, prepared, headers, sink)
    except (Exception, asyncio.CancelledError) as error:
        attempt = _unsent(step, error, sink, prepared, lease.replica.url)
    release(lease, backend, attempt, headers, note_answer(exchange, backend, lease, attempt))
    return attempt._replace(held=turn.held) if turn.held else attempt


async def _send_to(
    replica: Replica, exchange: Exchange, step: Step, prepared: Prepared, headers: dict[str, str], sink: Sink
) -> Attempt:
    incoming = exchange.incoming
    backend = exchange.gateway.backends[step.target.backend]
    if not sink.delivered:
        incoming.check_access(incoming.model)
    prepared = await carried_on(prepared, step, len(sink.output), backend, replica, incoming)
    sink.expect(provenance_of(step.target, prepared))
    outgoing = prepared.outgoing
    if outgoing.before:
        await backend.run(outgoing.before, headers, replica)
    pipeline = _pipeline_for(step, prepared, exchange.gateway.config.limits.event)
    # A script has already set the server to work, so its last request must not meet a stale connection.
    new_connection = step.way is Way.reconnect or outgoing.before is not None
    hop = Hop(incoming, backend, replica, pipeline, sink)
    reply = await send(await _message(outgoing, headers, len(incoming.body)), hop, new_connection)
    has_answered = reply.produced or not reply.ending.error
    return Attempt(
        step,
        await checked_for_overflow(reply, prepared, hop, headers),
        prepared,
        None if pipeline.closed else pipeline,
        frozenset(pipeline.notes.repairs),
        frozenset(pipeline.notes.flags),
        tuple(pipeline.notes.calls),
        complete=len(reply.ending.finishes) >= outgoing.expected.choices or pipeline.decoder.done,
        output_end=len(sink.output),
        sent=outgoing.body,
        answered_by=pipeline.decoder.model or (step.target.model if has_answered else ""),
    )


def _unsent(
    step: Step, error: BaseException, sink: Sink, prepared: Prepared | None = None, replica: str = ""
) -> Attempt:
    """An attempt that failed before its request was sent."""
    now = monotonic()
    ending = Ending(error=as_api_error(error))
    may_have_run_script = bool(replica and prepared and prepared.outgoing.before)
    reply = Reply(ending, now, replica, dispatched=now if replica else None, still_working=may_have_run_script)
    return Attempt(step, reply, prepared, step.pipeline, output_end=len(sink.output))


async def _message(outgoing: Outgoing, headers: Mapping[str, str], size: int) -> Message:
    body = await offload(size, jsonio.dumps, outgoing.body) if outgoing.method == "POST" else b""
    return Message(outgoing.method, outgoing.path, headers, body)


def _pipeline_for(step: Step, prepared: Prepared, longest_event: int) -> Pipeline:
    expected = prepared.outgoing.expected
    if step.pipeline:
        step.pipeline.resume(expected, *prepared.given)
        return step.pipeline
    resumable = expected.stream and step.target.resumes
    dialect = prepared.facts.dialect
    return Pipeline(dialect, expected, prepared.plan.text, longest_event, step.amendments.choice, resumable)


def _given_up(attempt: Attempt, pipeline: Pipeline, sink: Sink, arrived: float) -> Attempt:
    """Passes on the text that the repairs held back. An answer that lacks only its usage is still a success."""
    now = monotonic()
    held, ending = pipeline.abandon(int((now - arrived) * 1000))
    if held:
        sink.take(held, now, 0)
    if ending and not (attempt.error and attempt.error.cancelled):
        attempt = attempt._replace(reply=attempt.reply._replace(ending=ending))
    notes = pipeline.notes
    return attempt._replace(repairs=frozenset(notes.repairs), flags=frozenset(notes.flags), output_end=len(sink.output))
