"""Keeps one of two equal calls, when a server sends a call both as text and as structure."""

from samestream.core import jsonio
from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.stage import Bypass, Progress, Stage


class DoubledCalls(Stage):
    """This stage runs after `CallIdentity`, so each call has one index, and a lifted call arrives in one piece."""

    def __init__(self, after: Stage, progress: Progress) -> None:
        super().__init__(after, progress)
        self._lifted: list[Call] = []  # this and `_structured` hold the calls that have no duplicate yet
        self._structured: dict[int | None, tuple[str | None, list[str]]] = {}  # each one's name and arguments
        self._held: list[Call] = []  # all pieces since a structured call that may duplicate a lifted call
        self._indexes: dict[int | None, int] = {}

    def allows(self, bypass: Bypass) -> bool:
        return not bypass.call or (not self._held and self._indexes.get(bypass.call.index) == bypass.call.index)

    def call(self, piece: Call) -> None:
        if piece.lifted and not self._held and self._take_double(piece):
            return
        if piece.lifted:
            self._lifted.append(Call(None, None, piece.name, piece.arguments))
        else:
            self._structured.setdefault(piece.index, (piece.name, []))[1].append(piece.arguments)
        if self._held or (not piece.lifted and any(piece.name == one.name for one in self._lifted)):
            self._held.append(piece)
        else:
            self._send(piece)

    def close(self, complete: bool) -> None:
        unsent = set(self._structured) - set(self._indexes)
        for index in set(self._structured) - unsent:
            del self._structured[index]
        for lifted in self._lifted if unsent else ():
            self._take_double(lifted)
        dropped = unsent - set(self._structured)
        held = self._held
        self._held = []
        for piece in held:
            if piece.index not in dropped:
                self._send(piece)
        self.after.close(complete)

    def _take_double(self, lifted: Call) -> bool:
        for index, (name, parts) in self._structured.items():
            if name == lifted.name and _same(lifted.arguments, "".join(parts)):
                self.repaired(Repair.drop_doubled_call)
                del self._structured[index]
                return True
        return False

    def _send(self, piece: Call) -> None:
        piece.index = self._indexes.setdefault(piece.index, len(self._indexes))
        self.after.call(piece)


def _same(one: str, other: str) -> bool:
    return jsonio.canonical(one) == jsonio.canonical(other)
