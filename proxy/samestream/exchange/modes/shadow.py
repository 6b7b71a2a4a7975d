"""Sends a copy of some requests to another backend, once the client has its answer, and compares the two."""

import functools
import random
from dataclasses import replace

from samestream.apis.openai import BY_KIND
from samestream.config.schema import SHADOW_RUN, Shadow
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.diff.answers import compare_answers
from samestream.exchange.attempts.live import live
from samestream.exchange.attempts.targets import first_target
from samestream.exchange.client import Discarding, Incoming
from samestream.exchange.conclusion import conclude
from samestream.exchange.finish import Started, carry_out
from samestream.exchange.opening import Exchange, open_exchange
from samestream.exchange.reading import Generation
from samestream.exchange.sinks import Sink
from samestream.upstream.backend import Backend

# Limits for each shadow backend, so that a stuck backend cannot tie up much memory.
_MOST_COPIES = 32
_MOST_BYTES = 16 << 20


def offer_copy(original: Exchange, generation: Generation, rule: Shadow, record: Record) -> None:
    gateway = original.gateway
    size = len(original.incoming.body)
    backend = gateway.backends.get(rule.backend)
    if not backend or record.outcome != "ok" or random.random() >= rule.share:
        return
    copies = backend.copies
    full = len(copies) >= _MOST_COPIES or (copies and sum(copies.values()) + size > _MOST_BYTES)
    # A backend that also serves clients keeps one slot free.
    reserved = gateway.is_live(backend.name)
    if full or not backend.pool.has_room(len(copies), reserved) or gateway.refuses_for_journal:
        gateway.metrics.shadow_skipped(backend.name).inc()
        return
    copies[record.id] = size
    gateway.tasks.start(
        _compare(original, generation, replace(record, raw=None, attempts=[], deltas=None), rule, backend)
    )


async def _compare(original: Exchange, generation: Generation, record: Record, rule: Shadow, backend: Backend) -> None:
    try:
        copy = await _ask_shadow(original, generation, record, rule)
    finally:
        del backend.copies[record.id]
    size = sum(map(len, copy.raw.pieces)) if copy.raw else 0
    difference = await offload(size, compare_answers, record, copy)
    original.gateway.metrics.shadow_compared(backend.name, difference.verdict).inc()


async def _ask_shadow(original: Exchange, generation: Generation, record: Record, rule: Shadow) -> Record:
    """The copy has the original's rules and seed.

    It has no fingerprint, so it never becomes a pin, an offline recording or a cause of drift.
    """
    # The copy has none of the caller's headers, so no credential reaches the shadow backend.
    headers = {"x-samestream-run": SHADOW_RUN + rule.backend}
    first = original.incoming
    incoming = Incoming(
        "POST", first.path, first.body, headers, first.request_id, key_name=first.key_name, original=record
    )
    question = original.accepted.question
    ruled = question.ruled | {"model": rule.model} if rule.model else question.ruled
    accepted = original.accepted._replace(
        question=replace(question, ruled=ruled, caller=""),
        backend_model=rule.model or original.accepted.backend_model,
        settings=original.accepted.settings.model_copy(update={"backend": rule.backend}),
        streamed=False,
        reported=False,
    )
    exchange = open_exchange(original.gateway, incoming, Discarding(), accepted)._replace(seed=original.seed)

    async def start(exchange: Exchange) -> Started:
        sink = Sink()
        return Started(exchange, sink, live(exchange, generation.plan, await first_target(exchange), sink))

    plain = generation._replace(api=BY_KIND[generation.api.kind], request=generation.request._replace(stream=False))
    return await carry_out(exchange, start, functools.partial(conclude, plain, plain.encoder(exchange, plain.api)))
