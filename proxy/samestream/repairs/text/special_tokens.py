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
    """Drops the markers that some models put around their answer. One with text on both sides is a part of it."""

    def __init__(self, after: Stage, progress: Progress, wrappers: Sequence[str]) -> None:
        super().__init__(after, progress)
        self._wrappers = markers(*wrappers)
        self._begun = False
        self._held: list[str] = []  # the wrappers and the white space since the last text
        self._tail = ""

    def allows(self, bypass: Bypass) -> bool:
        if self._tail or self._held:
            return False
        return bypass.channel != "content" or (self._begun and bypass.unless(self._wrappers.beginning))

    def content(self, text: str) -> None:
        text = self._tail + text
        while found := self._wrappers.find(text):
            at, wrapper = found
            self._take(text[:at])
            self._held.append(wrapper)
            if not self._begun:
                self._drop_held()
            text = text[at + len(wrapper) :]
        held = self._wrappers.tail(text)
        self._tail = text[held:]
        self._take(text[:held])

    def call(self, piece: Call) -> None:
        self._end_text()
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        self._end_text()
        self.after.close(complete)

    def _take(self, text: str) -> None:
        if text.strip():
            self._begun = True
            text = "".join(self._held) + text
            self._held.clear()
        if self._held:
            self._held.extend(text)
        else:
            self.emit(text)

    def _drop_held(self) -> None:
        if self._held:
            self.repaired(Repair.drop_wrapper)
            self.emit("".join(filter(str.isspace, self._held)))
            self._held.clear()

    def _end_text(self) -> None:
        self._take(self._tail)
        self._tail = ""
        self._drop_held()
        self._begun = False
