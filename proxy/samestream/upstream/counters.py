"""Reads a server's prefix-cache counters, which show whether sessions lose their cache."""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Callable

from prometheus_client.parser import text_string_to_metric_families

from samestream.config.dialect_pack import CacheCounters
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.tasks import Tasks
from samestream.scheduling.budget import CounterReading
from samestream.upstream.pool import Pool
from samestream.upstream.replica import Replica
from samestream.upstream.watching import Probe

_TICK_SECONDS = 0.25
_ABSENT_SECONDS = 60  # between tries on a server that has no counters


def counted_in(page: bytes, names: CacheCounters) -> tuple[int, int, int]:
    """The queried tokens, the hits and the cache's size, over all engines. Raises ValueError."""
    wanted = tuple(name.encode() for name in (names.queries, *names.hits, names.size))
    lines = b"\n".join(line for line in page.splitlines() if line.startswith(wanted))
    totals: Counter[str] = Counter()
    for family in text_string_to_metric_families(lines.decode()):
        for sample in family.samples:
            factors = [float(sample.labels.get(label, 0)) for label in names.size_labels if sample.name == names.size]
            amount = sample.value * math.prod(factors)
            totals[sample.name] += int(amount) if math.isfinite(amount) else 0
    if names.queries not in totals:
        raise ValueError("the server has no prefix-cache counters")
    return totals[names.queries], sum(totals[name] for name in names.hits), totals[names.size]


async def watch_caches(pool: Pool, counters: Callable[[], CacheCounters | None], fetch: Probe, tasks: Tasks) -> None:
    holding = pool.scheduler.holding
    not_before: dict[Replica, float] = {}

    async def read(replica: Replica, names: CacheCounters) -> None:
        with contextlib.suppress(ApiError, ValueError):
            tally = replica.load.tally  # first, because it must not be ahead of the counters
            queries, hits, size = counted_in((await fetch(replica)).body, names)
            holding.read_counters(replica.url, CounterReading(queries, hits, tally), size)
            not_before.pop(replica, None)

    while True:
        await asyncio.sleep(_TICK_SECONDS)
        pool.tick()
        now = monotonic()
        not_before = {replica: at for replica, at in not_before.items() if at > now}
        for replica in pool.replicas if (names := counters()) else ():
            if names and replica not in not_before and holding.wants_reading(replica.url):
                not_before[replica] = now + _ABSENT_SECONDS
                tasks.start(read(replica, names))
