"""The rate and concurrency limits of one name in `auth.keys`, for this proxy process."""

import asyncio
import math
import time

from samestream.config.schema import Team
from samestream.core.errors import ApiError

_MOST_WAITING = 1000  # per key name, so that one name cannot use up limits.requests_in_flight


class _Bucket:
    """A token bucket with a minute's allowance.

    The level may go negative, because an answer's cost is known only at its end.
    """

    def __init__(self, per_minute: int) -> None:
        self.limit = per_minute
        self._level, self._at = float(per_minute), time.monotonic()

    def take(self, amount: int) -> float:
        """Returns what is left."""
        now = time.monotonic()
        self._level, self._at = min(self._level + (now - self._at) * self.limit / 60, self.limit) - amount, now
        return self._level

    def seconds_until(self, level: float) -> float:
        return max(level - self._level, 0) * 60 / self.limit


class Quota:
    def __init__(self, name: str, team: Team) -> None:
        self.limits = team.max_concurrency, team.requests_per_minute, team.tokens_per_minute
        self._name = name
        rates = {"requests": team.requests_per_minute, "tokens": team.tokens_per_minute}
        self._buckets = {unit: _Bucket(rate) for unit, rate in rates.items() if rate}
        self._places = asyncio.Semaphore(team.max_concurrency) if team.max_concurrency else None
        self._waiting = 0

    async def enter(self, headers: dict[str, str]) -> None:
        """Waits for a concurrency slot, or raises a 429. Adds OpenAI's rate limit headers to `headers`."""
        if self._waiting >= _MOST_WAITING:
            raise self._refusal(f"has {_MOST_WAITING} requests waiting for its max_concurrency", 1)
        self._admit(headers, 1)
        if not self._places:
            return
        waits, self._waiting = self._places.locked(), self._waiting + 1
        try:
            await self._places.acquire()
        finally:
            self._waiting -= 1
        try:
            if waits:  # earlier requests may have spent the tokens meanwhile
                self._admit(headers, 0)
        except ApiError:
            self._places.release()
            raise

    def leave(self, tokens: int) -> None:
        if self._places:
            self._places.release()
        if bucket := self._buckets.get("tokens"):
            bucket.take(tokens)

    def _admit(self, headers: dict[str, str], requests: int) -> None:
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
        message, wait = f"the key `{self._name}` {problem}", str(max(math.ceil(seconds), 1))
        return ApiError(
            429, f"{message}; try again in {wait} s", "rate_limit_exceeded", retry_after=wait, fault="client"
        )
