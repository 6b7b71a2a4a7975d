"""Drops white space beside lifted tool calls and, under `trim`, around the answer."""

from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.stage import Bypass, Progress, Stage


class Edges:
    """Holds white space back until it is known to stand between two pieces of text."""

    def __init__(self, at_start: bool) -> None:
        self._at_start = at_start
        self.held: list[str] = []
        self.dropped = False

    def trigger(self) -> str | None:
        return None if self._at_start or self.held else r"\s\Z"

    def feed(self, text: str) -> str:
        if self._at_start:
            rest = text.lstrip()
            self.dropped |= len(rest) < len(text)
            text = rest
            self._at_start = not rest
        body = text.rstrip()
        out = self.release() + body if body else ""
        if len(body) < len(text):
            self.held.append(text[len(body) :])
        return out

    def release(self) -> str:
        held = "".join(self.held)
        self.held.clear()
        return held

    def restart(self) -> None:
        """Drops the white space on both sides of this point."""
        self.dropped |= bool(self.release())
        self._at_start = True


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
