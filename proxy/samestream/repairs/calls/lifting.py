"""Converts ("lifts") tool calls that the model wrote as text into structured calls."""

from collections.abc import Sequence

from samestream.config.packs import CallFormat
from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.calls.finder import CallFinder
from samestream.repairs.calls.syntax import Tools
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Bypass, Progress, Stage


class TextCalls(Stage):
    def __init__(self, after: Stage, progress: Progress, formats: Sequence[CallFormat], rules: TextRules) -> None:
        super().__init__(after, progress)
        self._output = _Lifted(after, progress)
        repairs = progress.notes.repairs if rules.settings.repairs.mend_json else None
        stops = [*rules.stops, *rules.next_turn]
        self._finder = CallFinder(formats, rules.tools, stops, self._output.emit, self._output.lift, repairs)

    def trigger(self) -> str | None:
        return self._finder.trigger()

    def content(self, text: str) -> None:
        self._finder.feed(text)

    def in_mid_call(self) -> bool:
        return self._finder.in_mid_call() or self.after.in_mid_call()

    def close(self, complete: bool) -> None:
        self._finder.close(complete, cut_off=self.progress.finish == "length")
        self.after.close(complete)


class _Lifted(Stage):
    """Receives a finder's results. It is separate from the finder's stage to avoid a reference cycle."""

    def lift(self, calls: list[Call], written: str = "") -> None:
        for call in calls:
            self.repaired(Repair.lift_tool_calls)
            self.after.call(call)


class _Considered(_Lifted):
    """Holds calls found in reasoning. If more text follows, the model only considered making them."""

    def __init__(self, after: Stage, progress: Progress) -> None:
        super().__init__(after, progress)
        self.calls: list[Call] = []
        self.written: list[str] = []

    def hold(self, calls: list[Call], written: str) -> None:
        self.calls += calls
        self.written.append(written)

    def reasoning(self, text: str) -> None:
        self.written.append(text)
        if not (self.calls and text.isspace()):
            self.release()

    def release(self) -> None:
        text = "".join(self.written)
        self.calls = []
        self.written = []
        if text:
            self.after.reasoning(text)


class ReasoningCalls(Stage):
    """Lifts calls that are the last thing in an answer's reasoning, if nothing follows the reasoning."""

    def __init__(self, after: Stage, progress: Progress, formats: Sequence[CallFormat], tools: Tools) -> None:
        super().__init__(after, progress)
        self._output = _Considered(after, progress)
        marked = [form for form in formats if form.open]
        self._finder: CallFinder | None = CallFinder(marked, tools, (), self._output.reasoning, self._output.hold)

    def allows(self, bypass: Bypass) -> bool:
        if not self._finder:
            return True
        return bypass.channel == "reasoning" and not self._output.calls and bypass.unless(self._finder.trigger())

    def reasoning(self, text: str) -> None:
        (self._finder.feed if self._finder else self.after.reasoning)(text)

    def content(self, text: str) -> None:
        if self._finder and not text.isspace():
            self._give_up(self._finder)
        self.after.content(text)

    def call(self, piece: Call) -> None:
        if self._finder:
            self._give_up(self._finder)
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        if self._finder and complete and self.progress.finish != "length":
            self._finder.close(True)
            self._output.lift(self._output.calls)
        elif self._finder:
            self._give_up(self._finder)
        self.after.close(complete)

    def in_mid_call(self) -> bool:
        return bool(self._finder and self._finder.in_mid_call()) or self.after.in_mid_call()

    def _give_up(self, finder: CallFinder) -> None:
        self._finder = None
        finder.close(False)
        self._output.release()
