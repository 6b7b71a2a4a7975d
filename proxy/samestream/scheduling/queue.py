"""A queue in which callers take turns, so that a caller with a thousand requests cannot starve the others."""

import itertools
from collections.abc import Iterator

from samestream.scheduling.turn import Turn


class FairQueue:
    def __init__(self) -> None:
        self._by_caller: dict[str, dict[Turn, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_caller)

    def __len__(self) -> int:
        return sum(map(len, self._by_caller.values()))

    def __iter__(self) -> Iterator[Turn]:
        """In the order of service: each caller's oldest, then each caller's second oldest, and so on."""
        rounds = itertools.zip_longest(*self._by_caller.values())
        return filter(None, itertools.chain.from_iterable(rounds))

    def add(self, turn: Turn) -> None:
        own = self._by_caller.setdefault(turn.caller, {})
        if turn.again:
            self._by_caller[turn.caller] = {turn: None} | own
        else:
            own[turn] = None

    def discard(self, turn: Turn) -> None:
        own = self._by_caller.get(turn.caller, {})
        own.pop(turn, None)
        if not own:
            self._by_caller.pop(turn.caller, None)

    def serve(self, turn: Turn) -> None:
        """Takes the turn out, and sends its caller to the back."""
        self._by_caller[turn.caller] = self._by_caller.pop(turn.caller)
        self.discard(turn)

    def clients(self) -> dict[str, list[Turn]]:
        """The waiting requests of each caller, without the proxy's own."""
        return {caller: [turn for turn in own if not turn.own] for caller, own in self._by_caller.items()}
