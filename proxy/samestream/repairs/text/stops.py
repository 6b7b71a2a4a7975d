"""Ends a choice's content at the first stop string, or where the model runs on into the next speaker's turn."""

import re

from samestream.core.events import Call
from samestream.core.repair import Repair
from samestream.repairs.code_spans import CodeSpans
from samestream.repairs.markers import Markers, markers
from samestream.repairs.mentions import opens_quote
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Bypass, Progress, Stage

_SPECIAL_TOKEN = re.compile(r"<[|｜]|<\w+_of_\w+>")
_SET_OFF = re.compile(r"""[\s(\[“‘:=]""")


class Stops(Stage):
    def __init__(self, after: Stage, progress: Progress, stops: Markers) -> None:
        super().__init__(after, progress)
        self._stops = stops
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
            self._found(text, *hit)
        else:
            held = self._stops.tail(text)
            self._tail = text[held:]
            self.emit(text[:held])

    def _found(self, text: str, at: int, stop: str) -> None:
        self.emit(text[:at])
        self.after.close(True)
        self._hit = True
        self.progress.cut = "stop"
        self.progress.stop = stop
        self.repaired(Repair.cut_stop)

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


class NextTurn(Stops):
    """A model that runs on writes the marker straight after its last word. Anywhere else, it is quoting it."""

    def __init__(self, after: Stage, progress: Progress, rules: TextRules) -> None:
        super().__init__(after, progress, markers(*rules.next_turn))
        self._end_tokens = rules.end_tokens.strings
        self._passed: list[str] = []
        self._after_call = False

    def content(self, text: str) -> None:
        if not self._hit:
            self._passed.append(text)
            super().content(text)

    def call(self, piece: Call) -> None:
        super().call(piece)
        self._passed.clear()
        self._after_call = True

    def close(self, complete: bool) -> None:
        if self._tail in self._stops.strings and not self._hit:
            super()._found(self._tail, 0, self._tail)
        super().close(complete)

    def _found(self, text: str, at: int, stop: str) -> None:
        following = text[at + len(stop) :]
        is_run_on = not following.startswith(" ") and self._has_ended(
            "".join(self._passed).removesuffix(text[at:]), stop
        )
        if is_run_on and following:
            super()._found(text, at, stop)
        elif is_run_on:  # the sentence may still go on
            self.emit(text[:at])
            self._tail = stop
        else:  # an answer that quotes one marker may hold any
            self.emit(text)
            self._stops = markers()

    def _has_ended(self, before: str, stop: str) -> bool:
        before = next((before.removesuffix(token) for token in self._end_tokens if before.endswith(token)), before)
        if not before.strip():
            return self._after_call
        if stop.startswith(self._end_tokens):  # the model's own end may take a line of its own
            before = before.removesuffix("\n")
        code = CodeSpans()
        code.feed(before)
        is_set_off = _SET_OFF.match(before[-1]) or opens_quote(before)
        return not (is_set_off or code.inside() or _SPECIAL_TOKEN.search(before))
