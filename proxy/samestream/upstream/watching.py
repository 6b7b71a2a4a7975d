"""The background tasks that keep a backend's replicas current: health checks, and discovery by DNS."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from samestream.config.schema import DNS, BackendConfig
from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.upstream.fetch import Fetched
from samestream.upstream.hosting import address_of
from samestream.upstream.pool import Pool
from samestream.upstream.replica import Replica

Probe = Callable[[Replica], Awaitable[Fetched]]


async def watch_replicas(pool: Pool, config: BackendConfig, sleeps: bool, probe: Probe) -> None:
    def worth_checking(replica: Replica) -> bool:
        # Running requests already show its health, and some servers abort them for a new request.
        if replica.outstanding:
            return False
        if len(pool.replicas) > 1 or "health_interval" in config.model_fields_set:
            return True
        # Checks would keep a hosted model awake, and disturb a server that others call directly.
        return replica.ejected and not sleeps

    while True:
        await asyncio.sleep(config.health_interval)
        await asyncio.gather(*(_check(pool, replica, probe) for replica in pool.replicas if worth_checking(replica)))


async def _check(pool: Pool, replica: Replica, probe: Probe) -> None:
    async with pool.spare(replica):
        try:
            status = (await probe(replica)).status
            pool.report(replica, ApiError(502, "", "backend_unreachable") if status >= 500 else None)
        except ApiError as error:
            pool.report(replica, ApiError(502, error.message, "backend_unreachable"))


def _look_up(url: str) -> list[str]:
    """Returns a URL for each address. Blocks, and raises OSError."""
    parts = urlsplit(address_of(url))
    port = parts.port or 80
    user = parts.netloc[: parts.netloc.rfind("@") + 1]
    hosts = {str(found[4][0]) for found in socket.getaddrinfo(parts.hostname, port, type=socket.SOCK_STREAM)}
    return [f"http://{user}{f'[{host}]' if ':' in host else host}:{port}{parts.path}" for host in sorted(hosts)]


async def discover_replicas(name: str, pool: Pool, config: BackendConfig) -> None:
    """Keeps the replicas in step with DNS.

    Until its first successful lookup, a name counts as a single replica. A failed lookup keeps the last list.
    """
    found = {url: [address_of(url)] for url in config.url}
    failing = set[str]()
    while True:
        for url in (url for url in found if url.startswith(DNS)):
            try:
                found[url] = await asyncio.to_thread(_look_up, url) or found[url]
                failing.discard(url)
            except (OSError, UnicodeError) as error:
                if url not in failing:
                    log(logging.WARNING, "a lookup failed, so the replicas stay", backend=name, reason=str(error))
                failing.add(url)
        known = {replica.address: replica for replica in pool.replicas}
        addresses = dict.fromkeys(address for some in found.values() for address in some)
        if addresses.keys() != known.keys():
            pool.replace([known.get(address) or Replica(address, config.ca_file) for address in addresses])
            log(logging.INFO, "the replicas changed", backend=name, url=[one.url for one in pool.replicas])
        await asyncio.sleep(config.health_interval)
