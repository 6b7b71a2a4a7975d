"""Shares out the places under a `max_concurrency` among proxies, in the order in which their requests came."""

from collections.abc import Sequence
from typing import NamedTuple


class Demand(NamedTuple):
    limit: int
    running: int
    waiting: Sequence[float]  # when each waiting request came, in seconds since 1970


class PlaceClaim(NamedTuple):
    """What a proxy tells the others about one limit."""

    places: int  # it uses no more than these until it says otherwise
    waiting: Sequence[float]  # the requests that have none of them


def claim_for(demand: Demand, others: Sequence[PlaceClaim]) -> PlaceClaim:
    """Call this while no other proxy can change its claim."""
    free = max(demand.limit - demand.running - sum(one.places for one in others), 0)
    own = sorted(demand.waiting)[: demand.limit]
    everyone = [*((since, False) for since in own), *((since, True) for one in others for since in one.waiting)]
    granted = sum(not is_others for _, is_others in sorted(everyone)[:free])
    return PlaceClaim(demand.running + granted, own[granted:])


def share_of(limit: int, rank: int, proxies: int) -> int:
    """A proxy's part of a limit while the proxies cannot talk. It is at least 1, so that each can go on."""
    return max(limit // proxies + (rank < limit % proxies), 1)
