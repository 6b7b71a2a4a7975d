"""Health checks of a backend's replicas."""

import asyncio
from collections.abc import Awaitable, Callable

from samestream.config.schema import BackendConfig
from samestream.core.errors import ApiError
from samestream.upstream.fetch import Fetched
from samestream.upstream.origin import Origin
from samestream.upstream.pool import Pool

Probe = Callable[[Origin], Awaitable[Fetched]]


async def watch_replicas(pool: Pool, config: BackendConfig, sleeps: bool, probe: Probe) -> None:
    def worth_checking(origin: Origin) -> bool:
        # Running requests already show its health, and some servers abort them for a new request.
        if origin.outstanding:
            return False
        if len(pool.replicas) > 1 or "health_interval" in config.model_fields_set:
            return True
        # Checks would keep a hosted model awake, and disturb a server that others call directly.
        return origin.ejected and not sleeps

    while True:
        await asyncio.sleep(config.health_interval)
        await asyncio.gather(*(_check(pool, origin, probe) for origin in pool.replicas if worth_checking(origin)))


async def _check(pool: Pool, origin: Origin, probe: Probe) -> None:
    async with pool.spare(origin):
        try:
            status = (await probe(origin)).status
            pool.report(origin, ApiError(502, "", "backend_unreachable") if status >= 500 else None)
        except ApiError as error:
            pool.report(origin, ApiError(502, error.message, "backend_unreachable"))
