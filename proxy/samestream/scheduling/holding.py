"""Serves as many sessions as the replicas' caches can keep, and has the others take turns."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import get_args

from samestream.scheduling.budget import (
    Budget,
    Cache,
    CounterReading,
    Tally,
    first_guess,
    lost_since,
    remembered,
    revised,
)
from samestream.scheduling.load import Load
from samestream.scheduling.queue import FairQueue
from samestream.scheduling.residents import Pauses, Resident, Residents
from samestream.scheduling.turn import Answered, AnswerKind, Chat, Turn

SMALLEST_SESSION = 256  # tokens
_SMALL = 0.04  # of the budget
_LEAST_FREE = 0.03  # of the budget, which a session that comes in has to leave
_MOST_FREE = 0.13
_SURELY_CACHED = 0.98  # a server caches whole blocks, and a template may write the last turn in another way
_LOST = 0.8


class Holding:
    def __init__(self) -> None:
        self.max_hold = 0.0
        self.loads: defaultdict[str, Load] = defaultdict(Load)
        self.residents = Residents()
        self.held = FairQueue()
        self.held_elsewhere = 0  # by the other proxies
        self.held_elsewhere_since = math.inf
        self._pauses: Mapping[AnswerKind, Pauses] = {ending: Pauses(ending) for ending in get_args(AnswerKind)}

    def admits(self, turn: Turn, usable: Sequence[str], now: float) -> bool:
        """Gives the turn its home. If it may not go now, it is held."""
        turn.arrived = now
        if not (chat := turn.chat):
            return True
        usable = self.quick(usable)
        if chat.parent and chat.parent.replica in usable:
            turn.home = chat.parent.replica
        if chat.tokens < SMALLEST_SESSION:
            return True
        if chat.parent_key:
            self.residents.remove(chat.parent_key, now)
        is_warm = self._was_resident(turn, chat, now)
        if turn.again or turn.avoid or not self.max_hold or self.is_small(turn, usable):
            return True
        if not any(self.loads[name].budget.tokens for name in usable):
            return True
        if is_warm and self._room(turn.home, chat) >= 0:
            self._settle(turn, chat, turn.home)
            return True
        is_next = not (self.held or self.held_elsewhere)
        if is_next and (replica := self._with_room(turn, chat, usable)):
            self._settle(turn, chat, replica)
            return True
        turn.expected = 0
        self.held.add(turn)
        return False

    @property
    def has_budget(self) -> bool:
        return any(load.budget.tokens for load in self.loads.values())

    def quick(self, replicas: Sequence[str]) -> Sequence[str]:
        """Those that are not slow, unless all are."""
        return [name for name in replicas if not self.loads[name].slow_until] or replicas

    def is_small(self, turn: Turn, usable: Sequence[str]) -> bool:
        return turn.tokens < max(SMALLEST_SESSION, *(_SMALL * self.loads[name].budget.tokens for name in usable))

    def _was_resident(self, turn: Turn, chat: Chat, now: float) -> bool:
        if not (parent := chat.parent) or not parent.tokens or turn.again or turn.avoid:
            return False
        pauses = self._pauses[parent.ending]
        pause = max(now - parent.ended, 0)
        if turn.home and pause <= pauses.patience(self.max_hold):
            turn.expected = parent.tokens
        turn.came_late = pause > pauses.usual
        pauses.continued(pause)
        return bool(turn.home) and pause <= self.max_hold

    def _room(self, replica: str, chat: Chat) -> float:
        """What would be left of the budget. One session always fits."""
        budget = self.loads[replica].budget.tokens
        if not (budget and self.residents.sessions_on(replica)):
            return math.inf
        shared = chat.prefix_tokens if self.residents.has_prefix(replica, chat.prefix) else 0
        return budget - self.residents.tokens_on(replica) - chat.tokens + shared

    def _with_room(self, turn: Turn, chat: Chat, usable: Sequence[str]) -> str | None:
        """Sessions grow, and `max_hold` forces held turns in. Without free room, both would push residents out."""
        sessions = sum(map(self.residents.sessions_on, usable))
        turn_seconds = max(self.loads[name].seconds_a_request for name in usable)
        forced_meanwhile = (len(self.held) + self.held_elsewhere) * turn_seconds / (self.max_hold or math.inf)
        free = min(_LEAST_FREE + forced_meanwhile / max(sessions, 1), _MOST_FREE)
        roomy = [name for name in usable if self._room(name, chat) >= free * self.loads[name].budget.tokens]
        return turn.home if turn.home in roomy else max(roomy, key=lambda name: self._rank(name, chat), default=None)

    def _rank(self, replica: str, chat: Chat) -> tuple[float, int]:
        return self._room(replica, chat) - self.loads[replica].unread, -self.residents.tokens_on(replica)

    def released(self, usable: Sequence[str], now: float) -> list[Turn]:
        """The held turns that may go now, in order. After `max_hold`, a turn goes in even if there is no room."""
        usable = self.quick(usable)
        released = []
        may_take_room = True
        for turn in list(self.held):
            assert turn.chat
            may_take_room &= turn.arrived <= self.held_elsewhere_since
            replica = self._with_room(turn, turn.chat, usable) if may_take_room else None
            if not replica and now - turn.arrived >= self.max_hold:
                replica = max(usable, key=functools.partial(self._rank, chat=turn.chat))
            if not replica:
                may_take_room = False
                continue
            self.held.serve(turn)
            turn.held = now - turn.arrived
            self._settle(turn, turn.chat, replica)
            released.append(turn)
        return released

    def _settle(self, turn: Turn, chat: Chat, replica: str) -> None:
        if replica != turn.home:
            turn.expected = 0
        turn.home = replica
        if chat.key not in self.residents.own:
            turn.shared = chat.prefix_tokens if self.residents.has_prefix(replica, chat.prefix) else 0
        self.residents.add(Resident(chat.key, replica, chat.tokens, chat.prefix, chat.prefix_tokens, math.inf))

    def started(self, turn: Turn) -> None:
        if turn.chat and turn.tokens >= SMALLEST_SESSION:
            self._settle(turn, turn.chat, turn.replica)

    def began_to_answer(self, turn: Turn) -> None:
        """By now the server's counters have counted this prompt."""
        if turn.chat:
            cached = turn.expected or turn.shared
            self.loads[turn.replica].count(Tally(int(cached * _SURELY_CACHED), max(turn.tokens - cached, 0)))

    def ended(self, turn: Turn, answered: Answered | None, now: float) -> None:
        """`answered` is None if the turn failed or was cancelled."""
        if not (chat := turn.chat) or chat.tokens < SMALLEST_SESSION:
            return
        self.residents.remove(chat.key, now)
        if not answered:
            return
        pauses = self._pauses[answered.ending]
        pauses.ended()
        if answered.ending != "final" and (patience := pauses.patience(self.max_hold)):
            tokens = answered.prompt_tokens + answered.output_tokens or chat.tokens
            shared = min(chat.prefix_tokens, tokens)
            self.residents.add(Resident(chat.key, turn.replica, tokens, chat.prefix, shared, now + patience))
        self._check_usage(turn, answered)

    def _check_usage(self, turn: Turn, answered: Answered) -> None:
        load = self.loads[turn.replica]
        if not answered.prompt_tokens:
            return
        cached = answered.cached_tokens or 0  # some servers leave out a count of 0
        load.names_hits |= cached > 0
        checked = min(turn.expected, answered.prompt_tokens) if load.names_hits and not turn.came_late else 0
        lost = checked - cached if cached < _LOST * checked else 0
        load.count(Tally(0, answered.prompt_tokens - turn.tokens, checked, lost))

    # The evidence.

    def wants_reading(self, replica: str) -> bool:
        """The counters are read only as often as sessions that share the replica have used its cache."""
        load = self.loads[replica]
        is_shared = self.residents.sessions_on(replica) > 1 or load.budget.tokens or load.budget.futile
        if not (self.max_hold and load.leads and is_shared) or load.names_hits or load.tally.checked:
            return False
        return not load.readings or load.tally.expected - load.judged.expected > self.residents.tokens_on(replica) / 4

    def read_counters(self, replica: str, reading: CounterReading, published: int) -> None:
        load = self.loads[replica]
        load.published = published
        expected = reading.tally.expected - load.judged.expected if load.readings else 0
        self._revise(replica, expected, lost_since(load.readings, reading))
        load.readings = remembered(load.readings, reading)
        load.judged = load.judged._replace(expected=reading.tally.expected)

    def judge_usage(self) -> None:
        for replica, load in self.loads.items():
            if load.tally.checked > load.judged.checked:
                if load.leads:
                    self._revise(replica, load.tally.checked - load.judged.checked, load.tally.lost - load.judged.lost)
                load.judged = load.tally

    def _revise(self, replica: str, expected: int, lost: int) -> None:
        load = self.loads[replica]
        is_binding = bool(self.held or self.held_elsewhere)
        cache = Cache(
            self.residents.tokens_on(replica),
            self.residents.sessions_on(replica),
            load.published,
            load.fitted,
            is_binding,
        )
        if lost:  # they were late because of that
            load.latencies.clear()
        was_set = load.budget.tokens
        load.budget = revised(load.budget, expected, lost, cache)
        if load.budget.tokens and not was_set:
            # Its peers are about to get its sessions. They begin with the same guess, or their own if larger.
            for peer in self.loads.values():
                if peer.budget == Budget(lost=peer.budget.lost):
                    peer.budget = Budget(max(load.budget.tokens, first_guess(peer.published)))
