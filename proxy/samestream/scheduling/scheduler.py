"""Chooses the replica for each request to one backend."""

import statistics
from collections.abc import Sequence

from samestream.scheduling.holding import SMALLEST_SESSION, Holding
from samestream.scheduling.load import Load, averaged
from samestream.scheduling.parents import Parents
from samestream.scheduling.slowness import is_far_later, slow_among
from samestream.scheduling.turn import Answered, Turn

_USUAL_PROMPT = 2000  # tokens that are not cached
_TOKENS_LIKE_A_WAIT = 32
FORGOTTEN_SECONDS = 5  # a proxy that is silent for so long is taken to be gone


class Scheduler:
    """It outlives reloads. Replicas are known by their URLs."""

    def __init__(self) -> None:
        self.holding = Holding()
        self.loads = self.holding.loads
        self.parents = Parents()
        self.trial_interval = 5.0  # between the requests that a slow replica gets
        self._rotation = 0
        self._usual_latency = 0.0  # of the replicas that are not slow

    def choose(self, turn: Turn, usable: Sequence[str], free: Sequence[str], now: float) -> str | None:
        """`free` are the usable replicas that are below their limit. None if the turn should wait."""
        if len(usable) == 1 or not free:
            return free[0] if free else None
        quick = self.holding.quick(usable)
        if not (turn.home or turn.avoid) and (on_trial := self._due_for_trial(free, now)):
            return on_trial
        if not (free := [name for name in free if name in quick]):
            return None
        self._rotation += 1
        start = self._rotation % len(free)
        free = [*free[start:], *free[:start]]
        least = min(self.loads[name].busy for name in free)
        # A cached prompt justifies some extra load on a replica, up to this limit.
        free = [name for name in free if self.loads[name].busy <= 2 * least + 4 or self._is_settled(turn, name)]
        if self.holding.is_small(turn, usable):
            return self._for_small(turn, free, quick)
        if turn.home in free:
            return turn.home
        return min(free, key=self.holding.residents.tokens_on)

    def _is_settled(self, turn: Turn, replica: str) -> bool:
        return replica == turn.home and bool(self.loads[replica].budget.tokens)

    def _for_small(self, turn: Turn, free: Sequence[str], quick: Sequence[str]) -> str:
        """Where sessions take turns, one of them may be reading its whole prompt. A small request avoids that."""
        if any(self.loads[name].budget.tokens for name in quick):
            return min(free, key=lambda name: self.loads[name].unread + (name != turn.home) * turn.tokens)
        return turn.home if turn.home in free else min(free, key=lambda name: self.loads[name].busy)

    def waits_for_home(self, turn: Turn, ahead: int, limit: int, now: float) -> bool:
        """Whether waiting behind `ahead` turns at its full home is quicker than reading its prompt elsewhere."""
        if not (turn.chat and turn.chat.parent):
            return False
        load = self.loads[turn.home]
        reading = turn.chat.parent.tokens * load.seconds_a_token
        return max((ahead + 1) * load.seconds_a_request / limit, now - turn.arrived) < reading

    def _due_for_trial(self, free: Sequence[str], now: float) -> str | None:
        for name in free:
            load = self.loads[name]
            if 0 < load.slow_until <= now and not load.unanswered:
                load.slow_until = now + self.trial_interval
                return name
        return None

    def start(self, turn: Turn, replica: str, now: float) -> None:
        turn.replica = replica
        turn.started = now
        load = self.loads[replica]
        load.running += 1
        if not turn.own:
            load.unanswered[turn] = None
            self.holding.started(turn)
            if len(self.loads) > 1 and turn.chat:
                turn.work = max(load.unread / _USUAL_PROMPT, 1)

    def finish(self, turn: Turn, answered: Answered | None, now: float, gave_up: bool = False) -> None:
        """`gave_up` says that the caller or a timeout ended it."""
        load = self.loads[turn.replica]
        load.running -= 1
        self._notice_output(load, turn, answered.output_tokens if answered else 0, now)
        load.answering.pop(turn, None)
        if turn in load.unanswered:
            del load.unanswered[turn]
            # Its answer would have come later still.
            if gave_up and is_far_later(waited := (now - turn.started) / turn.work, self._usual_latency):
                load.latencies.append(waited)
        if answered:
            load.seconds_a_request = averaged(load.seconds_a_request, now - turn.started)
            if answered.cached_tokens is not None:
                load.prompt_tokens += answered.prompt_tokens
                load.cached_tokens += answered.cached_tokens
        self.holding.ended(turn, answered, now)
        turn.replica = ""

    def _notice_output(self, load: Load, turn: Turn, output_tokens: int, now: float) -> None:
        if turn not in load.unanswered or not (began := turn.first_output()):
            return
        del load.unanswered[turn]
        load.answering[turn] = None
        self.holding.began_to_answer(turn)
        if began < turn.started:  # the output is an earlier attempt's
            return
        latency = began - turn.started
        if now - began < latency / 100:  # it came whole, so its length would count as slowness
            latency /= 1 + output_tokens / _TOKENS_LIKE_A_WAIT
        if (unread := turn.tokens - (turn.expected or turn.shared)) >= SMALLEST_SESSION:
            load.seconds_a_token = averaged(load.seconds_a_token, latency / unread)
        latency /= turn.work
        if load.slow_until and not is_far_later(latency, self._usual_latency):
            load.slow_until = 0
            load.latencies.clear()
        load.latencies.append(latency)

    def tick(self, usable: Sequence[str], now: float) -> None:
        """Call this a few times a second."""
        for load in self.loads.values():
            for turn in list(load.unanswered):
                self._notice_output(load, turn, 0, now)
            load.fitted = max(load.fitted, load.in_use + load.in_use_elsewhere)
        self.holding.residents.expire(now, now - FORGOTTEN_SECONDS)
        self.holding.judge_usage()
        if len(usable) > 1:
            self._find_slow({name: self.loads[name] for name in usable}, now)

    def _find_slow(self, loads: dict[str, Load], now: float) -> None:
        quick = {name: load for name, load in loads.items() if not load.slow_until}
        latencies = {}
        typical = {}
        for name, load in quick.items():
            latency = load.latency(now)
            if load.latencies:
                typical[name] = max(statistics.median(load.latencies), latency or 0)
            # A replica whose cache is too small is overloaded, and moving its sessions would only spread that.
            if latency is not None and not load.budget.lost:
                latencies[name] = latency
        self._usual_latency = statistics.median_low(typical.values()) if typical else 0
        for name in slow_among(latencies, typical):
            loads[name].slow_until = now + self.trial_interval
