"""Drops the markers that some models put around their answer."""

from collections.abc import Sequence

from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.markers import markers
from samestream.repairs.stage import Bypass, Progress, Stage


class Wrappers(Stage):
    def __init__(self, after: Stage, progress: Progress, wrappers: Sequence[str]) -> None:
        super().__init__(after, progress)
        self._wrappers = markers(*wrappers)
        self._tail = ""

    def allows(self, bypass: Bypass) -> bool:
        return not self._tail and (bypass.channel != "content" or bypass.unless(self._wrappers.beginning))

    def content(self, text: str) -> None:
        text = self._tail + text
        while found := self._wrappers.find(text):
            self.repaired(Repair.drop_wrapper)
            self.emit(text[: found[0]])
            text = text[found[0] + len(found[1]) :]
        held = self._wrappers.tail(text)
        self._tail = text[held:]
        self.emit(text[:held])

    def call(self, piece: Call) -> None:
        self._release()
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        self._release()
        self.after.close(complete)

    def _release(self) -> None:
        tail, self._tail = self._tail, ""
        self.emit(tail)
