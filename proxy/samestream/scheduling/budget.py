"""Learns how many tokens of sessions a replica can keep, from the hits that they should have had and did not get."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_EPOCH = 2.5  # the budget changes once this many budgets of hits were expected
_TOLERATED = 0.01  # the share of them that may be lost
_HARMFUL = 0.04
_OUTWEIGHED = 0.1  # before there is a budget, hits cancel this share of losses
_RISE = 0.005
_FASTER = 1.6
_LARGEST_RISE = 0.25
_LARGEST_FALL = 0.25
_LEAST_FALL = 0.05
_FILLED = 0.95  # a budget that was not filled so far has not been tried
_OF_FITTED = 0.9
_OF_PUBLISHED = 0.9
_LONE_LOSSES = 3  # the last two turns of a crowd lose their cache too, and then seem to have been alone
_WINDOW = 8  # readings of the counters


class Tally(NamedTuple):
    """Prompt tokens since a proxy started."""

    expected: int = 0  # they should have been in the cache
    fresh: int = 0  # the other ones
    checked: int = 0  # the expected ones of turns whose usage named the cached tokens
    lost: int = 0  # the checked ones that were not cached

    def plus(self, other: Sequence[int], times: int = 1) -> "Tally":
        return Tally(*(own + times * more for own, more in zip(self, other, strict=True)))


class CounterReading(NamedTuple):
    """A server's prefix-cache counters, beside the proxies' tally at that moment."""

    queries: int
    hits: int
    tally: Tally

    @property
    def missing_hits(self) -> int:
        return self.tally.expected - self.hits

    @property
    def extra_misses(self) -> int:
        return self.queries - self.hits - self.tally.fresh


def lost_since(earlier: Sequence[CounterReading], latest: CounterReading) -> int:
    """A loss shows as missing hits and as extra misses. Other traffic, or a late count, shows as only one of them."""
    if not earlier or latest.queries < earlier[-1].queries:  # the server has restarted
        return 0
    # The tally trails the counters, so the reading with the most missing hits is the truest.
    truest = max(earlier, key=lambda one: one.missing_hits)
    return max(min(latest.missing_hits - truest.missing_hits, latest.extra_misses - truest.extra_misses), 0)


def remembered(earlier: Sequence[CounterReading], latest: CounterReading) -> list[CounterReading]:
    starts_anew = lost_since(earlier, latest) or (earlier and latest.queries < earlier[-1].queries)
    return [latest] if starts_anew else [*earlier[-_WINDOW:], latest]


class Budget(NamedTuple):
    tokens: int = 0  # 0 while nothing shows that the cache is too small
    expected: int = 0  # this and the next four are since the budget last changed
    lost: int = 0
    was_binding: bool = False
    was_shared: bool = False
    peak: int = 0  # of the resident tokens
    rise: float = _RISE
    lone_losses: int = 0  # how often in a row a session that was alone lost its cache
    futile: bool = False  # a session alone lost its cache too, so holding would not help


class Cache(NamedTuple):
    """What is known about a replica's cache at the moment."""

    resident_tokens: int
    sessions: int
    published: int  # its size, or 0
    fitted: int  # the most tokens that it was seen to work on at once
    is_binding: bool  # turns are held


def revised(budget: Budget, expected: int, lost: int, cache: Cache) -> Budget:
    """The budget after more evidence."""
    if budget.futile:
        return Budget() if expected and not lost else budget
    if not budget.tokens:
        return _first(budget, expected, lost, cache)
    budget = budget._replace(
        expected=budget.expected + expected,
        lost=budget.lost + lost,
        was_binding=budget.was_binding or cache.is_binding,
        peak=max(budget.peak, cache.resident_tokens),
        was_shared=budget.was_shared or cache.sessions > 1,
    )
    if budget.expected < _EPOCH * budget.tokens and budget.lost < budget.tokens / 2:
        return budget
    share = budget.lost / max(budget.expected, budget.lost)
    if share > 0.5 and not budget.was_shared:
        lone_losses = budget.lone_losses + 1
        return Budget(futile=True) if lone_losses >= _LONE_LOSSES else Budget(budget.tokens, lone_losses=lone_losses)
    # The losses count against the fullest moment, which a turn that `max_hold` forced in may have caused.
    if share > _HARMFUL:
        lower = min(budget.peak * (1 - _LEAST_FALL - min(share / 2, _LARGEST_FALL)), budget.tokens)
        return Budget(int(max(lower, min(cache.fitted * _OF_FITTED, budget.tokens))) or 1)
    if share > _TOLERATED or not budget.was_binding or budget.peak < _FILLED * budget.tokens:
        return Budget(budget.tokens, rise=_RISE if budget.lost else budget.rise)
    # While nothing at all is lost, it rises faster and faster.
    rise = _RISE if budget.lost else min(budget.rise * _FASTER, _LARGEST_RISE)
    return Budget(int(budget.tokens * (1 + rise)) + 1, rise=rise)


def first_guess(published: int) -> int:
    return int(_OF_PUBLISHED * published)


def _first(budget: Budget, expected: int, lost: int, cache: Cache) -> Budget:
    """A restart loses every session once, so it takes more than that. Hits outweigh old losses."""
    lost = max(budget.lost + lost - int(_OUTWEIGHED * expected), 0)
    if cache.sessions <= 1:
        return Budget(lost=min(lost, budget.lost))
    # A restart shows in the counters, from which the published size comes too.
    if lost <= min(cache.resident_tokens, max(cache.published, cache.fitted) if cache.published else math.inf):
        return Budget(lost=lost)
    guess = max(first_guess(cache.published) or cache.resident_tokens / 3, cache.fitted)
    return Budget(int(min(guess, _OF_PUBLISHED * cache.resident_tokens)) or 1)
