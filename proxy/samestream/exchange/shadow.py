"""Sends a copy of some requests to another backend, once the client has its answer, and compares the two."""

import random
from dataclasses import replace

from samestream.apis.openai import BY_KIND
from samestream.config.schema import SHADOW_RUN, Shadow
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.diff.answers import compare_answers
from samestream.exchange.client import Incoming
from samestream.exchange.exchange import Exchange
from samestream.exchange.generation import Generation
from samestream.exchange.local import Discarding
from samestream.exchange.operation import Parsed
from samestream.telemetry.metrics import Metrics
from samestream.upstream.backend import Backend

# Limits for each shadow backend, so that a stuck backend cannot tie up much memory.
_MOST_COPIES, _MOST_BYTES = 32, 16 << 20


class _Copy(Generation):
    """A shadow copy. The copy reuses the original's plan, so that both have the same rules, defaults and seed."""

    falls_back = False
    reported = False

    def __init__(self, original: Generation, record: Record, rule: Shadow) -> None:
        # The copy has none of the caller's headers, so no credential reaches the shadow backend.
        headers = {"x-samestream-run": SHADOW_RUN + rule.backend}
        incoming = Incoming("POST", record.path, original.incoming.body, headers, record.request_id)
        incoming.key_name, incoming.replay_of = record.key_name, record.id
        super().__init__(original.gateway, incoming, BY_KIND[record.kind])
        plan, self._asked = original.plan, original._asked
        request = replace(plan.request, model=rule.model or plan.request.model, params={**plan.request.params}, memo={})
        self.plan = replace(plan, request=request, settings=plan.settings.model_copy(update={"backend": rule.backend}))
        self.parsed = replace(original.parsed, backend_model=request.model, settings=self.plan.settings, caller="")
        if rule.model:
            self.parsed.ruled = self.parsed.ruled | {"model": rule.model}
        self._encoder = self._new_encoder(self._api)

    async def parse(self) -> Parsed:
        return self.parsed

    async def fingerprints(self) -> tuple[str, str]:
        """A copy has no fingerprint, so it never becomes a pin, an offline recording or a cause of drift."""
        return "", ""


def offer_copy(original: Generation, record: Record, rule: Shadow) -> None:
    gateway, size = original.gateway, len(original.incoming.body)
    backend = gateway.backends.get(rule.backend)
    if not backend or record.outcome != "ok" or "total" not in record.timings or random.random() >= rule.share:
        return
    copies = backend.copies
    full = len(copies) >= _MOST_COPIES or (copies and sum(copies.values()) + size > _MOST_BYTES)
    # A backend that also serves clients keeps one slot free.
    reserved = gateway.is_live(backend.name)
    if full or not backend.pool.has_room(len(copies), reserved) or gateway.refuses_for_journal:
        gateway.metrics.shadow_skipped(backend.name).inc()
        return
    exchange = Exchange(_Copy(original, record, rule), Discarding())
    copies[exchange.record.id] = size
    gateway.tasks.start(_compare(replace(record, raw=None, deltas=None), exchange, backend, gateway.metrics))


async def _compare(live: Record, exchange: Exchange, backend: Backend, metrics: Metrics) -> None:
    try:
        await exchange.run()
    finally:
        del backend.copies[exchange.record.id]
    size = sum(map(len, exchange.record.raw.pieces)) if exchange.record.raw else 0
    parting = await offload(size, compare_answers, live, exchange.record)
    metrics.shadow_compared(backend.name, parting.verdict).inc()
