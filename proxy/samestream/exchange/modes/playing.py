"""Answers from the journal: a recording in offline mode, and the pinned answer in pin mode."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from samestream.apis import openai
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Provenance, Record, Work, pin_key
from samestream.core.tasks import offload
from samestream.exchange.answer import Answer, failure, recorded_provenance
from samestream.exchange.attempts.live import live
from samestream.exchange.opening import Exchange
from samestream.exchange.sharing import SharedAnswer
from samestream.exchange.sinks import Sink
from samestream.exchange.steps import Target
from samestream.journal.reading.offline import RecordingQuery
from samestream.policy.fingerprint import canonical, fingerprint, masked, with_headers
from samestream.policy.plan import Plan
from samestream.stream.recorded import recorded_answer

_DELTA_BYTES = 200  # the rough size of one delta in a backend's stream

RecordingReader = Callable[[Record], tuple[list[Any], Ending]]


def query_for(exchange: Exchange, plan: Plan) -> RecordingQuery:
    gateway = exchange.gateway
    incoming = exchange.incoming

    def form_of(recorded: Record) -> tuple[Object, bool]:
        request = openai.parse(recorded.translated, recorded.kind, recorded.thinking)
        then = gateway.policy.plan(request, incoming.path, incoming.headers)
        form = canonical(then.request, then.settings, gateway.common, then.conversation)
        return masked(form, then.settings.ignore), (recorded.unmasked or recorded.fingerprint) == fingerprint(form)

    def form() -> Object:
        wanted = masked(canonical(plan.request, plan.settings, gateway.common, plan.conversation), plan.settings.ignore)
        return with_headers(wanted, gateway.answer_headers(incoming.headers))

    return RecordingQuery(
        incoming.path, exchange.identity.fingerprint, form, form_of, plan.settings.backend, incoming.key_name
    )


async def from_recording(exchange: Exchange, query: RecordingQuery, replay: RecordingReader, sink: Sink) -> Answer:
    gateway = exchange.gateway
    assert gateway.offline
    try:
        recording = await gateway.offline.next_outcome(query)
    except ApiError as miss:
        return failure(miss, Provenance(source="journal"))
    # Only generated output has times.
    paced = gateway.config.offline.pace == "recorded" and recording.is_generation
    return await play(recording, replay, sink, paced)


async def from_run(exchange: Exchange, replay: RecordingReader, sink: Sink) -> Answer | None:
    """Plays the answer that this run got before it was interrupted, if there is one."""
    run = exchange.gateway.run
    recording = await run.next_answer(exchange.arrival.run, exchange.identity.fingerprint) if run else None
    return await play(recording, replay, sink, paced=False) if recording else None


async def pinned(exchange: Exchange, plan: Plan, target: Target, sink: Sink) -> Answer:
    """Plays the pinned answer. Without one, the answer is generated once for all equal requests."""
    gateway = exchange.gateway
    key = pin_key(exchange.identity.fingerprint, target.backend, target.revision, exchange.accepted.question.caller)

    async def produce(fan_out: Sink) -> Answer:
        assert gateway.pins
        if recording := await gateway.pins.find(key):
            return await play(recording, recorded_answer, fan_out, paced=False)
        return await live(exchange, plan, target, fan_out)

    shared = gateway.shared_answers.get(key)
    if shared and shared.joinable:
        return await shared.follow(sink, joined=True)
    shared = gateway.shared_answers[key] = SharedAnswer(produce, gateway.shared_answers, key)
    return await shared.follow(sink, joined=False)


async def play(recording: Record, replay: RecordingReader, sink: Sink, paced: bool) -> Answer:
    """Gives the sink a recorded answer, at once or at its recorded pace."""
    began = monotonic()
    provenance = recorded_provenance(recording)
    sink.expect(provenance)
    size = sum(map(len, recording.raw.pieces)) if recording.raw else _DELTA_BYTES * len(recording.deltas or ())
    output, ending = await offload(size, replay, recording)
    answer = Answer(ending, provenance, Work(answered_by=recording.answered_by))
    if not paced:
        if output:
            sink.take(output, began, size)
        return answer
    for at, group in itertools.groupby(output, lambda delta: delta.at):
        await asyncio.sleep(began + at / 1000 - monotonic())
        items = list(group)
        sink.take(items, monotonic(), size * len(items) // len(output))
    await asyncio.sleep(began + recording.timings.get("total", 0) - monotonic())
    return answer
