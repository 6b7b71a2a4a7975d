"""The rate and concurrency limits of one name in `auth.keys`."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping

from samestream.config.schema import Team
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.scheduling.places import Demand
from samestream.upstream.places import Places

_MOST_WAITING = 1000  # per key name, so that one name cannot use up limits.requests_in_flight


class _Bucket:
    """A token bucket with a minute's allowance.

    The level may go negative, because an answer's cost is known only at its end.
    """

    def __init__(self, per_minute: int, spent: float = 0) -> None:
        self.limit = per_minute
        self._level = per_minute - spent
        self._at = monotonic()

    def take(self, amount: float) -> float:
        """Returns what is left."""
        now = monotonic()
        self._level = min(self._level + (now - self._at) * self.limit / 60, self.limit) - amount
        self._at = now
        return self._level

    def seconds_until(self, level: float) -> float:
        return max(level - self._level, 0) * 60 / self.limit


class Quota:
    """One quota serves a name across reloads, so that running requests count against the new limits."""

    def __init__(self, name: str, places: Places) -> None:
        self.waiting_bytes = 0
        self._name = name
        self._places = places
        self._place_name = f"key {name}"
        self._spent: Counter[str] = Counter()  # by this proxy since it started
        self._buckets: dict[str, _Bucket] = {}
        self._max_concurrency: int | None = None
        self._running = 0
        self._waiting: dict[asyncio.Event, float] = {}  # in the order of arrival, with its time
        places.users.add(self)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def configure(self, team: Team | None) -> None:
        """`team` is None if the name has been removed. Its waiting requests then go on, to be refused."""
        rates = {"requests": team.requests_per_minute, "tokens": team.tokens_per_minute} if team else {}
        spent = {unit: bucket.limit - bucket.take(0) for unit, bucket in self._buckets.items()}
        self._buckets = {unit: _Bucket(rate, spent.get(unit, 0)) for unit, rate in rates.items() if rate}
        self._max_concurrency = team.max_concurrency if team else None
        self.admit()

    async def enter(self, headers: dict[str, str], size: int, most_bytes: float) -> None:
        """Waits for a place, or raises a 429. Adds OpenAI's rate limit headers to `headers`.

        The request holds `size` bytes while it waits, and all that wait may hold `most_bytes`.
        """
        if len(self._waiting) >= _MOST_WAITING or (self._waiting and self.waiting_bytes + size > most_bytes):
            raise self._refusal(f"has {len(self._waiting)} requests waiting for its max_concurrency", 1)
        self.count(headers)
        if not self._waiting and self._has_place():
            self._take_place()
            return
        placed = asyncio.Event()
        self._waiting[placed] = time.time()
        self.waiting_bytes += size
        self._places.note_change()
        try:
            await placed.wait()
            self.count(headers, requests=0)  # earlier requests may have spent the tokens meanwhile
        except BaseException:
            self._waiting.pop(placed, None)
            if placed.is_set():
                self.leave()
            raise
        finally:
            self.waiting_bytes -= size

    def charge(self, tokens: int) -> None:
        self._spend("tokens", tokens)

    def _spend(self, unit: str, amount: int) -> None:
        if bucket := self._buckets.get(unit):
            self._spent[unit] += amount
            # While the proxies cannot talk, each takes the others to spend as much as it does.
            bucket.take(amount * (1 if self._places.rank is None else self._places.proxies))

    def report(self) -> Object:
        return {unit: [self._spent[unit], bucket.take(0)] for unit, bucket in self._buckets.items()}

    def take_report(self, report: Mapping[str, list[float]], before: Mapping[str, list[float]]) -> None:
        """Counts what another proxy has spent. From its first report, it takes what is left, if that is less."""
        for unit in report.keys() & self._buckets.keys():
            bucket = self._buckets[unit]
            spent, left = report[unit]
            bucket.take(spent - before[unit][0] if unit in before else max(bucket.take(0) - left, 0))

    def leave(self) -> None:
        self._running -= 1
        if self._max_concurrency:
            self.admit()
            self._places.note_change()

    def _has_place(self) -> bool:
        most = self._max_concurrency
        return not most or self._places.has_place(self._place_name, self._running, most)

    def _take_place(self) -> None:
        self._running += 1
        self._places.take(self._place_name)

    def demands(self) -> Iterator[tuple[str, Demand]]:
        if self._max_concurrency:
            yield self._place_name, Demand(self._max_concurrency, self._running, list(self._waiting.values()))

    def admit(self) -> None:
        while self._waiting and self._has_place():
            first = next(iter(self._waiting))
            del self._waiting[first]
            self._take_place()
            first.set()

    def count(self, headers: dict[str, str], requests: int = 1) -> None:
        """Counts a request against the rates, or raises a 429."""
        needs = {"requests": requests, "tokens": 1}
        spent = {unit: bucket for unit, bucket in self._buckets.items() if bucket.take(0) < needs[unit]}
        if not spent:
            self._spend("requests", requests)
        for unit, bucket in self._buckets.items():
            left = bucket.take(0)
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
