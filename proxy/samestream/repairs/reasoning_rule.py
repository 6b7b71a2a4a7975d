"""Carries out a rule's `reasoning: inline` and `reasoning: drop`."""

from samestream.core.events import Call
from samestream.repairs.stage import Bypass, Stage


class InlineReasoning(Stage):
    """Writes reasoning into the content, between `<think>` tags."""

    _inside = False

    def allows(self, bypass: Bypass) -> bool:
        if bypass.channel != "reasoning":
            return not self._inside
        bypass.channel = "content"
        return self._inside

    def reasoning(self, text: str) -> None:
        self.after.content(text if self._inside else "<think>\n" + text)
        self._inside = True

    def content(self, text: str) -> None:
        self._leave()
        self.after.content(text)

    def call(self, piece: Call) -> None:
        self._leave()
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        if complete:
            self._leave()
        self.after.close(complete)

    def _leave(self) -> None:
        if self._inside:
            self.after.content("\n</think>\n\n")
            self._inside = False


class DropReasoning(Stage):
    def reasoning(self, text: str) -> None:
        """The rule asked for the answer alone."""
