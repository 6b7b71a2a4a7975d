"""Separates a model's reasoning from its answer, and carries out a rule's `reasoning` setting."""

from collections.abc import Callable

from samestream.config.packs import Reasoning
from samestream.core.events import Call, Defect
from samestream.core.repair import Repair
from samestream.repairs.markers import markers
from samestream.repairs.mentions import KEPT, in_mid_sentence, opens_quote
from samestream.repairs.rules import Promise, TextRules
from samestream.repairs.stage import Bypass, Progress, Stage
from samestream.repairs.text.white_space import Edges

_USUAL_TAGS = Reasoning()


class Thinking(Stage):
    """Lifts a leading `<think>` block into reasoning. Its states are `_before`, `_inside` and `_behind` the block."""

    def __init__(self, after: Stage, progress: Progress, rules: TextRules) -> None:
        super().__init__(after, progress)
        self._tags = rules.pack.reasoning
        self._opened = rules.starts_in_reasoning  # the chat template wrote the opening tag
        # Prefixes which show that the answer has begun without any thinking.
        self._answers = (*rules.pack.wrappers, *("{", "[") * rules.constrained)
        self._edges = Edges(at_start=False)
        self._tail = ""
        self._last = ""  # the end of the thought so far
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
        if self._state == self._before and self._tail == self._tags.close:
            self._enter(self._tail)
        elif self._state == self._inside and self._tail.startswith(self._tags.close):
            self.progress.unmarked = False
        elif self._state == self._before and not (self._opened and self._tail):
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
        begun = self._tail
        own = self._tags
        if begun.startswith((own.open, _USUAL_TAGS.open)):
            self._tags = own if begun.startswith(own.open) else _USUAL_TAGS
            self._enter(begun.removeprefix(self._tags.open))
        elif begun == own.close and not self._opened:
            return
        elif begun.startswith(own.close) and (self._opened or not begun.startswith(f"{own.close} ")):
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
        self._state = self._inside
        self._tail = ""
        self._inside(text)

    def _inside(self, text: str) -> None:
        tag = self._tags.close
        text = self._last + self._tail + text
        at = text.find(tag, len(self._last))
        while at >= 0 and _is_mention(text[max(at - KEPT, 0) : at], text[at + len(tag) : at + len(tag) + 2]):
            at = text.find(tag, at + len(tag))
        rest = text[at + len(tag) :]
        is_undecided = at >= 0 and rest in ("", " ") and _is_mention(text[max(at - KEPT, 0) : at], " a")
        closed = at >= 0 and not is_undecided
        thought = text[len(self._last) : at if closed else None]
        held = at - len(self._last) if at >= 0 else markers(tag).tail(thought)
        self._tail = thought[held:]
        self._last = (self._last + thought[:held])[-KEPT:]
        if thought := self._edges.feed(thought[:held]):
            self.after.reasoning(thought)
        if closed:
            self._edges.restart()
            self._state = self._behind
            self.progress.unmarked = False
            self._behind(rest)

    def _behind(self, text: str) -> None:
        if text := text.lstrip():
            self.step_aside()
            self.emit(text)

    def _give_up(self) -> None:
        self.step_aside()
        self.emit(self._edges.release() + self._tail)
        self._tail = ""


def _is_mention(before: str, following: str) -> bool:
    """Whether a closing tag is in quotes, or in a sentence that goes on."""
    goes_on = following.startswith(" ") and following[1:].islower()
    return opens_quote(before) or (in_mid_sentence(before) and goes_on)


class UnmarkedAnswer(Stage):
    """Recovers an answer that was mistaken for reasoning, because a pack said that the prompt opens a thinking block.

    A streaming client gets the text as reasoning and then again as content. Other clients get only content.
    """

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
            text = "".join(self._parts)
            self._parts = None
            self.emit(text)
        self._release()
        self.after.close(complete)

    def _release(self) -> None:
        parts = self._parts
        self._parts = None
        if parts and not self._streamed:
            self.after.reasoning("".join(parts))


class DeadTurn(Stage):
    """Notices a turn that stops or loops in its thinking, with no content and no call."""

    def __init__(self, after: Stage, progress: Progress, promise: Promise) -> None:
        super().__init__(after, progress)
        self._is_promised = promise.needs_call or promise.format is not None
        self._thought: list[str] | None = []  # None once there is an answer

    def allows(self, bypass: Bypass) -> bool:
        return self._thought is None or (bypass.channel == "reasoning" and self.progress.thinking)

    def reasoning(self, text: str) -> None:
        if self._thought is not None:
            self._thought.append(text)
            self.progress.thinking |= not text.isspace()
        self.after.reasoning(text)

    def content(self, text: str) -> None:
        if not text.isspace():
            self._answered()
        self.after.content(text)

    def call(self, piece: Call) -> None:
        self._answered()
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        progress = self.progress
        if progress.thinking and not progress.refused and (progress.looped or progress.ended_by_model(complete)):
            reason = "the model ended its turn without an answer"
            hit_limit = complete and progress.finish == "length"
            thought = "".join(self._thought or ())
            progress.defect = Defect("dead", reason, thought, breaks_promise=self._is_promised and not hit_limit)
        self.after.close(complete)

    def _answered(self) -> None:
        self._thought = None
        self.progress.thinking = False
        self.step_aside()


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
        """A rule asked for the answer alone, or the client has the reasoning of an earlier try."""


class DropContent(Stage):
    def content(self, text: str) -> None:
        """The proxy is asking again only for a call. The client has the text of the first try."""
