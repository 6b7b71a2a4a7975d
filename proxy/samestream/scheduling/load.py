"""What the scheduler knows about one replica."""

from collections import deque
from dataclasses import dataclass, field

from samestream.scheduling.budget import Budget, CounterReading, Tally
from samestream.scheduling.slowness import SAMPLES, usual_latency
from samestream.scheduling.turn import Turn


@dataclass(slots=True, eq=False)
class Load:
    running: int = 0  # this proxy's requests
    unanswered: dict[Turn, None] = field(default_factory=dict)  # those that have no output yet
    answering: dict[Turn, None] = field(default_factory=dict)
    running_elsewhere: int = 0  # as the other proxies have reported it
    unread_elsewhere: int = 0
    in_use_elsewhere: int = 0
    # Its speed.
    latencies: deque[float] = field(default_factory=lambda: deque(maxlen=SAMPLES))
    seconds_a_request: float = 0
    seconds_a_token: float = 0  # of a prompt that is not cached
    slow_until: float = 0  # 0 unless it is slow; from then on, it gets one request to show that it has recovered
    # Its cache.
    prompt_tokens: int = 0  # of this proxy's requests whose usage named the cached ones
    cached_tokens: int = 0
    own_tally: Tally = field(default_factory=Tally)
    tally: Tally = field(default_factory=Tally)  # of all proxies
    judged: Tally = field(default_factory=Tally)  # the part of it that the budget has taken in
    names_hits: bool = False  # its usage says how many tokens were cached
    readings: list[CounterReading] = field(default_factory=list)
    published: int = 0
    fitted: int = 0  # the most tokens that it was seen to work on at once
    budget: Budget = field(default_factory=Budget)
    leads: bool = True  # this proxy sets the budget, and the others copy it

    @property
    def busy(self) -> int:
        return self.running + self.running_elsewhere

    @property
    def unread(self) -> int:
        """The prompt tokens that it has to read before it comes to a new request."""
        own = (
            max(turn.tokens - (turn.expected or turn.shared), 0) for turn in self.unanswered if not turn.first_output()
        )
        return sum(own) + self.unread_elsewhere

    @property
    def in_use(self) -> int:
        """The tokens of this proxy's requests that must be in the cache now, without those that may be shared."""
        return sum(turn.chat.tokens - turn.chat.prefix_tokens for turn in self.answering if turn.chat)

    def latency(self, now: float) -> float | None:
        """Its usual time until a first output, counting the requests that still wait for one."""
        return usual_latency(self.latencies, [(now - turn.started) / turn.work for turn in self.unanswered])

    def count(self, more: Tally) -> None:
        self.own_tally = self.own_tally.plus(more)
        self.tally = self.tally.plus(more)


def averaged(old: float, new: float) -> float:
    return old + (new - old) / 8 if old else new
