"""Ends a choice's content at the first stop string."""

from collections.abc import Sequence

from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.markers import Markers
from samestream.repairs.stage import Bypass, Progress, Stage


class Stops(Stage):
    def __init__(self, after: Stage, progress: Progress, stops: Sequence[str]) -> None:
        super().__init__(after, progress)
        self._stops = Markers(stops)
        self._tail = ""
        self._hit = False

    def allows(self, bypass: Bypass) -> bool:
        return not (self._hit or self._tail) and (bypass.channel != "content" or bypass.unless(self._stops.beginning))

    def content(self, text: str) -> None:
        if self._hit:
            return
        text = self._tail + text
        self._tail = ""
        if not self._stops.may_begin(text):
            self.after.content(text)
        elif hit := self._stops.find(text):
            self.emit(text[: hit[0]])
            self.after.close(True)
            self._hit = True
            self.progress.cut = "stop"
            self.progress.stop = hit[1]
            self.repaired(Repair.cut_stop)
        else:
            held = self._stops.tail(text)
            self._tail = text[held:]
            self.emit(text[:held])

    def reasoning(self, text: str) -> None:
        if not self._hit:
            self.after.reasoning(text)

    def call(self, piece: Call) -> None:
        if not self._hit:
            self._release()
            self.after.call(piece)

    def close(self, complete: bool) -> None:
        if not self._hit:
            self._release()
            self.after.close(complete)

    def _release(self) -> None:
        self.emit(self._tail)
        self._tail = ""
