"""The metrics that are read at each scrape."""

from collections.abc import Callable

from samestream.core.clock import monotonic
from samestream.exchange.gateway import Gateway
from samestream.server.listener import Traffic
from samestream.telemetry.metrics import Series
from samestream.upstream.backend import Backend
from samestream.upstream.replica import Replica

_OF_REPLICA: dict[str, tuple[str, Callable[[Replica], float | None]]] = {
    "up": ("Whether it answers.", lambda one: not one.ejected),
    "verified": ("Whether it matches the baseline.", lambda one: one.verified),
    "slow": ("Whether it is avoided for being far slower than its peers.", lambda one: bool(one.load.slow_until)),
    "running": ("Requests that this proxy has there.", lambda one: one.outstanding),
    "first_output_seconds": ("Its usual time until a first output of late.", lambda one: one.load.latency(monotonic())),
    "budget_tokens": ("The tokens of sessions that its cache can keep.", lambda one: one.load.budget.tokens or None),
    "prompt_tokens_total": ("Prompt tokens, where it named the cached ones.", lambda one: one.load.prompt_tokens),
    "cached_tokens_total": ("Prompt tokens that it had in its cache.", lambda one: one.load.cached_tokens),
}
_OF_BACKEND: dict[str, tuple[str, Callable[[Backend], float]]] = {
    "queue_depth": (
        "Requests that wait for a replica.",
        lambda one: sum(pool.waiting for pool in one.pool.lineage.pools),
    ),
    "held_turns": ("Turns that wait for room in a cache.", lambda one: len(one.pool.scheduler.holding.held)),
    "held_tokens": (
        "The room that the held turns need.",
        lambda one: sum(
            turn.chat.tokens - turn.chat.prefix_tokens for turn in one.pool.scheduler.holding.held if turn.chat
        ),
    ),
}


def watch_gauges(current: Callable[[], Gateway], traffic: Traffic) -> None:
    metrics = current().metrics

    def of_replicas(read: Callable[[Backend, Replica], float | None], shadows: bool) -> Series:
        gateway = current()
        backends = [one for one in gateway.backends.values() if shadows or gateway.is_live(one.name)]
        values = {(one.name, replica.url): read(one, replica) for one in backends for replica in one.pool.replicas}
        return {labels: value for labels, value in values.items() if value is not None}

    def watch_replicas(name: str, meaning: str, read: Callable[[Backend, Replica], float | None]) -> None:
        shadows = name == "verified"  # otherwise, a shadow backend's trouble must fire no alert
        metrics.watch_each(f"replica_{name}", meaning, ["backend", "replica"], lambda: of_replicas(read, shadows))

    def watch_backends(name: str, meaning: str, read: Callable[[Backend], float]) -> None:
        metrics.watch_each(
            name, meaning, ["backend"], lambda: {(one.name,): read(one) for one in current().backends.values()}
        )

    def of_replica(read: Callable[[Replica], float | None]) -> Callable[[Backend, Replica], float | None]:
        return lambda _, replica: read(replica)

    def waiting_of_keys() -> Series:
        return {(name,): quota.waiting for name, quota in current().quotas.items()}

    for name, (meaning, read) in _OF_REPLICA.items():
        watch_replicas(name, meaning, of_replica(read))
    watch_replicas(
        "resident_tokens",
        "The tokens of the sessions that are there.",
        lambda backend, replica: backend.pool.scheduler.holding.residents.tokens_on(replica.url),
    )
    for name, (meaning, read_backend) in _OF_BACKEND.items():
        watch_backends(name, meaning, read_backend)
    metrics.watch("requests_in_flight", "Requests being served.", lambda: len(traffic.busy))
    metrics.watch("proxies", "The proxies on this journal.", lambda: current().places.proxies)
    metrics.watch_each("key_queue_depth", "Requests that wait for their key's limit.", ["key"], waiting_of_keys)
