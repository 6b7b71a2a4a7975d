"""Drops white space beside lifted tool calls and, under `trim`, around the answer."""

from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.edges import Edges
from samestream.repairs.stage import Bypass, Progress, Stage


class Spacing(Stage):
    def __init__(self, after: Stage, progress: Progress, trim: bool) -> None:
        super().__init__(after, progress)
        self._trim = trim
        self._edges = Edges(at_start=trim)

    def allows(self, bypass: Bypass) -> bool:
        if bypass.channel == "content":
            return bypass.unless(self._edges.trigger())
        return bypass.channel == "reasoning" or self._trim or not self._edges.held

    def content(self, text: str) -> None:
        self.emit(self._edges.feed(text))

    def call(self, piece: Call) -> None:
        if piece.lifted:
            self._edges.restart()
        elif not self._trim:
            self.emit(self._edges.release())
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        if self._trim and complete:
            self._edges.restart()
            if self._edges.dropped:
                self.repaired(Repair.trim)
        self.emit(self._edges.release())
        self.after.close(complete)
