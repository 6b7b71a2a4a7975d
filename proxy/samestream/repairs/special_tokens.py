"""Drops a model's special tokens where they leaked into its answer."""

from collections.abc import Sequence

from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.markers import Markers, markers
from samestream.repairs.stage import Bypass, Progress, Stage


class EndTokens(Stage):
    """Drops end-of-turn tokens that leaked into the very end of an answer."""

    def __init__(self, after: Stage, progress: Progress, tokens: Markers) -> None:
        super().__init__(after, progress)
        self._tokens = tokens
        self._whole: list[str] = []  # complete end tokens with no ordinary text after them yet
        self._tail = ""

    def trigger(self) -> str | None:
        return None if self._whole or self._tail else self._tokens.beginning

    def content(self, text: str) -> None:
        if not (self._whole or self._tail or self._tokens.may_begin(text)):
            self.after.content(text)
            return
        text = self._tail + text
        start = end = self._tokens.tail(text)
        while token := next((token for token in self._tokens.strings if text.endswith(token, 0, start)), None):
            start -= len(token)
        if start:
            self.emit("".join(self._whole) + text[:start])
            self._whole.clear()
        if start < end:
            self._whole.append(text[start:end])
        self._tail = text[end:]

    def close(self, complete: bool) -> None:
        if self._tail or not complete:
            self.emit("".join(self._whole) + self._tail)
        elif self._whole:
            self.repaired(Repair.drop_end_token)
        self.after.close(complete)


class Wrappers(Stage):
    """Drops the markers that some models put around their answer."""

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
        tail = self._tail
        self._tail = ""
        self.emit(tail)
