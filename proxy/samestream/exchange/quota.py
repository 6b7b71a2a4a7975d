"""The rate and concurrency limits of one name in `auth.keys`, for this proxy process."""

import asyncio
import math

from samestream.config.schema import Team
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError

_MOST_WAITING = 1000  # per key name, so that one name cannot use up limits.requests_in_flight


class _Bucket:
    """A token bucket with a minute's allowance.

    The level may go negative, because an answer's cost is known only at its end.
    """

    def __init__(self, per_minute: int, spent: float = 0) -> None:
        self.limit = per_minute
        self._level = per_minute - spent
        self._at = monotonic()

    def take(self, amount: int) -> float:
        """Returns what is left."""
        now = monotonic()
        self._level = min(self._level + (now - self._at) * self.limit / 60, self.limit) - amount
        self._at = now
        return self._level

    def seconds_until(self, level: float) -> float:
        return max(level - self._level, 0) * 60 / self.limit


class Quota:
    """One quota serves a name across reloads, so that running requests count against the new limits."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._buckets: dict[str, _Bucket] = {}
        self._max_concurrency: int | None = None
        self._running = 0
        self._waiting: dict[asyncio.Event, None] = {}  # in the order of arrival

    def configure(self, team: Team | None) -> None:
        """`team` is None if the name has been removed. Its waiting requests then go on, to be refused."""
        rates = {"requests": team.requests_per_minute, "tokens": team.tokens_per_minute} if team else {}
        spent = {unit: bucket.limit - bucket.take(0) for unit, bucket in self._buckets.items()}
        self._buckets = {unit: _Bucket(rate, spent.get(unit, 0)) for unit, rate in rates.items() if rate}
        self._max_concurrency = team.max_concurrency if team else None
        self._give_places()

    async def enter(self, headers: dict[str, str]) -> None:
        """Waits for a concurrency slot, or raises a 429. Adds OpenAI's rate limit headers to `headers`."""
        if len(self._waiting) >= _MOST_WAITING:
            raise self._refusal(f"has {_MOST_WAITING} requests waiting for its max_concurrency", 1)
        self.admit(headers)
        if self._has_place():
            self._running += 1
            return
        placed = asyncio.Event()
        self._waiting[placed] = None
        try:
            await placed.wait()
            self.admit(headers, requests=0)  # earlier requests may have spent the tokens meanwhile
        except BaseException:
            self._waiting.pop(placed, None)
            if placed.is_set():
                self.leave()
            raise

    def charge(self, tokens: int) -> None:
        if bucket := self._buckets.get("tokens"):
            bucket.take(tokens)

    def leave(self) -> None:
        self._running -= 1
        self._give_places()

    def _has_place(self) -> bool:
        return self._max_concurrency is None or self._running < self._max_concurrency

    def _give_places(self) -> None:
        while self._waiting and self._has_place():
            first = next(iter(self._waiting))
            del self._waiting[first]
            self._running += 1
            first.set()

    def admit(self, headers: dict[str, str], requests: int = 1) -> None:
        """Counts a request against the rates, or raises a 429."""
        needs = {"requests": requests, "tokens": 1}
        spent = {unit: bucket for unit, bucket in self._buckets.items() if bucket.take(0) < needs[unit]}
        for unit, bucket in self._buckets.items():
            left = bucket.take(requests if unit == "requests" and not spent else 0)
            headers[f"x-ratelimit-limit-{unit}"] = str(bucket.limit)
            headers[f"x-ratelimit-remaining-{unit}"] = str(max(int(left), 0))
            headers[f"x-ratelimit-reset-{unit}"] = f"{round(bucket.seconds_until(bucket.limit), 3):g}s"
        if spent:
            wait, unit = max((bucket.seconds_until(needs[unit]), unit) for unit, bucket in spent.items())
            raise self._refusal(f"has used its {unit}_per_minute ({spent[unit].limit})", wait)

    def _refusal(self, problem: str, seconds: float) -> ApiError:
        message = f"the key `{self._name}` {problem}"
        wait = str(max(math.ceil(seconds), 1))
        return ApiError(
            429, f"{message}; try again in {wait} s", "rate_limit_exceeded", retry_after=wait, fault="client"
        )
