"""Drops end-of-turn tokens that leaked into the very end of an answer."""

from samestream.core.repair import Repair
from samestream.repairs.markers import Markers
from samestream.repairs.stage import Progress, Stage


class EndTokens(Stage):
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
