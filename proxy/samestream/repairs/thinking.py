"""Lifts a leading `<think>` block into reasoning."""

from collections.abc import Callable

from samestream.config.packs import Reasoning
from samestream.core.repair import Repair
from samestream.repairs.edges import Edges
from samestream.repairs.markers import markers
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Bypass, Progress, Stage

_USUAL_TAGS = Reasoning()


class Thinking(Stage):
    """Has the states `_before`, `_inside` and `_behind` the block. After those, content passes through unchanged."""

    def __init__(self, after: Stage, progress: Progress, rules: TextRules) -> None:
        super().__init__(after, progress)
        self._tags = rules.pack.reasoning
        self._opened = rules.starts_in_reasoning  # the chat template wrote the opening tag
        # Prefixes which show that the answer has begun without any thinking.
        self._answers = (*rules.pack.wrappers, *("{", "[") * rules.constrained)
        self._edges = Edges(at_start=False)
        self._tail = ""
        self._state: Callable[[str], None] = self._before

    def step_aside(self) -> None:
        super().step_aside()
        self._state = self.after.content  # an earlier stage may still call the old `content`

    def allows(self, bypass: Bypass) -> bool:
        if bypass.channel == "content" and self._state == self._inside and not self._tail:
            bypass.channel = "reasoning"
            return bypass.unless(markers(self._tags.close).beginning, self._edges.trigger())
        return self._state != self._before if bypass.channel == "reasoning" else super().allows(bypass)

    def content(self, text: str) -> None:
        self._state(text)

    def reasoning(self, text: str) -> None:
        # The backend parses reasoning itself, so its content is the answer.
        if self._state == self._before:
            self._give_up()
        self.after.reasoning(text)

    def close(self, complete: bool) -> None:
        if self._state == self._before and not (self._opened and self._tail):
            self._give_up()
        elif held := self._edges.release() + self._tail:
            self.progress.unmarked |= self._state == self._before
            self.after.reasoning(held)
        self.after.close(complete)

    def _before(self, text: str) -> None:
        if not self._tail:
            rest = text.lstrip()
            self._edges.feed(text[: len(text) - len(rest)])
            text = rest
        self._tail += text
        begun, own = self._tail, self._tags
        if begun.startswith((own.open, _USUAL_TAGS.open)):
            self._tags = own if begun.startswith(own.open) else _USUAL_TAGS
            self._enter(begun.removeprefix(self._tags.open))
        elif begun.startswith(own.close):
            self._enter(begun)
        elif not markers(own.open, own.close, _USUAL_TAGS.open, *self._answers).tail(begun):
            return
        elif self._opened and not begun.startswith(self._answers):
            self.progress.unmarked = True
            self._enter(begun)
        else:
            self._give_up()

    def _enter(self, text: str) -> None:
        self.repaired(Repair.lift_reasoning)
        self._edges.restart()
        self._state, self._tail = self._inside, ""
        self._inside(text)

    def _inside(self, text: str) -> None:
        thought, closed, rest = (self._tail + text).partition(self._tags.close)
        held = len(thought) if closed else markers(self._tags.close).tail(thought)
        self._tail = thought[held:]
        if thought := self._edges.feed(thought[:held]):
            self.after.reasoning(thought)
        if closed:
            self._edges.restart()
            self._state, self.progress.unmarked = self._behind, False
            self._behind(rest)

    def _behind(self, text: str) -> None:
        if text := text.lstrip():
            self.step_aside()
            self.emit(text)

    def _give_up(self) -> None:
        self.step_aside()
        self.emit(self._edges.release() + self._tail)
        self._tail = ""
