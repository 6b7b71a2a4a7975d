"""Recovers an answer mistaken for reasoning, because the template opened a thinking block that was never closed."""

from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.stage import Bypass, Progress, Stage


class UnmarkedAnswer(Stage):
    """A streaming client gets the text as reasoning and then again as content. Other clients get only content."""

    def __init__(self, after: Stage, progress: Progress, streamed: bool) -> None:
        super().__init__(after, progress)
        self._streamed = streamed
        self._parts: list[str] | None = []  # None once the answer has shown anything but reasoning

    def allows(self, bypass: Bypass) -> bool:
        return self._parts is None or (bypass.channel == "reasoning" and self._streamed)

    def reasoning(self, text: str) -> None:
        if self._parts is not None:
            self._parts.append(text)
        if self._parts is None or self._streamed:
            self.after.reasoning(text)

    def content(self, text: str) -> None:
        self._release()
        self.after.content(text)

    def call(self, piece: Call) -> None:
        self._release()
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        if self._parts and complete and self.progress.unmarked and self.progress.finish != "length":
            self.repaired(Repair.restore_answer)
            text, self._parts = "".join(self._parts), None
            self.emit(text)
        self._release()
        self.after.close(complete)

    def _release(self) -> None:
        parts, self._parts = self._parts, None
        if parts and not self._streamed:
            self.after.reasoning("".join(parts))
