"""The sessions whose prompts should be in each replica's cache."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

from samestream.scheduling.turn import AnswerKind

_SAMPLES = 200
_FEWEST_SAMPLES = 5
_RARELY = 0.25  # the share of conversations that go on, below which none is waited for


class Resident(NamedTuple):
    """A session's latest turn."""

    key: int
    replica: str
    tokens: int
    prefix: int
    prefix_tokens: int
    leaves: float  # when it is likely to have left; infinite while it runs


class Residents:
    """Those that this proxy served last, and those that the other proxies have reported."""

    def __init__(self) -> None:
        self.own: dict[int, Resident] = {}
        self.gone: dict[int, float] = {}  # when this proxy saw them go on or yield, which the others have to learn
        self._all: dict[int, Resident] = {}
        self._tokens: Counter[str] = Counter()
        self._sessions: Counter[str] = Counter()
        self._sharers: dict[tuple[str, int], tuple[int, int]] = {}  # of each prefix: its users, and its tokens

    def tokens_on(self, replica: str) -> int:
        return self._tokens[replica]

    def sessions_on(self, replica: str) -> int:
        return self._sessions[replica]

    def has_prefix(self, replica: str, prefix: int) -> bool:
        return (replica, prefix) in self._sharers

    def add(self, resident: Resident) -> None:
        self._take_out(resident.key)
        self.gone.pop(resident.key, None)
        self.own[resident.key] = resident
        self._put_in(resident)

    def remove(self, key: int, now: float) -> None:
        if not self.own.pop(key, None):
            self.gone[key] = now
        self._take_out(key)

    def expire(self, now: float, forgotten: float) -> None:
        for resident in [one for one in self._all.values() if one.leaves <= now]:
            self.own.pop(resident.key, None)
            self._take_out(resident.key)
        self.gone = {key: at for key, at in self.gone.items() if at > forgotten}

    def merge(self, reported: Iterable[Resident], gone: set[int]) -> None:
        self.own = {key: one for key, one in self.own.items() if key not in gone}
        others = {one.key: one for one in reported if one.key not in gone and one.key not in self.gone}
        wanted = others | self.own
        for key in [key for key, one in self._all.items() if wanted.get(key) != one]:
            self._take_out(key)
        for key in wanted.keys() - self._all.keys():
            self._put_in(wanted[key])

    def _put_in(self, resident: Resident) -> None:
        self._all[resident.key] = resident
        place = (resident.replica, resident.prefix)
        users, shared = self._sharers.get(place, (0, resident.prefix_tokens))
        self._sharers[place] = (users + 1, shared)
        self._tokens[resident.replica] += resident.tokens - (shared if users else 0)
        self._sessions[resident.replica] += 1

    def _take_out(self, key: int) -> None:
        if not (resident := self._all.pop(key, None)):
            return
        place = (resident.replica, resident.prefix)
        users, shared = self._sharers.pop(place)
        if users > 1:
            self._sharers[place] = (users - 1, shared)
        self._tokens[resident.replica] -= resident.tokens - (shared if users > 1 else 0)
        self._sessions[resident.replica] -= 1


class Pauses:
    """How long conversations pause after one kind of answer, and how often they go on at all."""

    def __init__(self, ending: AnswerKind) -> None:
        self._seconds: deque[float] = deque(maxlen=_SAMPLES)
        self.usual = math.inf  # most pauses are shorter
        self._ended = 0.0
        self._continued = 0.0
        self._follows_soon = ending == "calls"
        self._longest: float | None = None

    def ended(self) -> None:
        fading = 1 - 1 / _SAMPLES
        self._ended = self._ended * fading + 1
        self._continued *= fading

    def continued(self, seconds: float) -> None:
        self._continued += 1
        self._seconds.append(seconds)
        if len(self._seconds) >= _FEWEST_SAMPLES:
            ordered = sorted(self._seconds)
            self.usual = ordered[len(ordered) * 80 // 100]
            self._longest = ordered[len(ordered) * 97 // 100]

    def patience(self, most: float) -> float:
        """How long such a conversation counts as resident after its answer."""
        if self._longest is None:
            return most if self._follows_soon else 0
        return min(self._longest, most) if self._continued >= _RARELY * self._ended else 0
