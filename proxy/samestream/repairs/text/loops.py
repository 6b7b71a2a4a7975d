"""Notices an answer that repeats itself exactly, and ends it if the rule says so.

Text is examined at fixed offsets, so the verdict does not depend on how it was cut into chunks.
"""

import bisect
import re

from samestream.config.schema import OnLoop
from samestream.core.errors import ApiError
from samestream.core.events import Call
from samestream.core.repair import Flag, Repair
from samestream.repairs.stage import Bypass, Progress, Stage

_STEP = 100  # characters between two checks
_PROBE = 200  # a run begins when the last this many characters have occurred before
_LONGEST_UNIT = 16_000
# Each end of a run is seen up to one step late, so these values detect a loop within 1,000 characters or 20 repeats.
_LOOP = (800, 16)  # characters and repeats
_LOOP_AT_TOKEN_LIMIT = (300, 4)
_LOOP_OF_ROWS = (8000, 200)  # a grid of equal rows is an ordinary thing to ask for
_ENDLESS_THOUGHT = (8000, 32)  # a thought may quote equal lines, and then go on
_ROW = re.compile(r"(?:[-+\d\s.,;:|&_\\\[\](){}\"']|x|null|none|true|false|nan)++", re.IGNORECASE)
_CELL = re.compile(r"[,|&\t]|\d ")

NAN_ADVICE = (
    "floods of `!` (token 0) usually mean NaN logits; running the model in bfloat16 or float32 usually cures it"
)


class Repetition:
    """Tracks how long the end of a text has been periodic."""

    def __init__(self) -> None:
        self.room = _LOOP[0]  # characters until the next check; no loop is shorter
        self.fresh: list[str] = []
        self._seen = ""
        self._period = 0
        self._run = 0

    @property
    def unit(self) -> str:
        return self._seen[-self._period :]

    @property
    def safe_room(self) -> int:
        """How many more characters can come before a loop could be detected."""
        if self._period or not self._seen:
            return self.room - 1
        return self.room - 1 + _LOOP[0] - _PROBE - 3 * _STEP

    def look(self) -> None:
        new = "".join(self.fresh)
        self.fresh.clear()
        self.room = _STEP
        seen = self._seen = self._seen[-(_LONGEST_UNIT + _PROBE) :] + new
        if self._period and seen.endswith(new, 0, len(seen) - self._period):
            self._run += len(new)
            return
        before = seen.rfind(seen[-_PROBE:], 0, len(seen) - 1)
        self._period = len(seen) - _PROBE - before if before >= 0 else 0
        self._run = self._period + _PROBE
        if self._period:  # extend the run backwards, by at most the text received since the last check
            end = len(seen) - self._run
            start = max(0, end - max(len(new), _STEP))
            earlier = seen[start:end]
            later = seen[start + self._period : end + self._period]
            self._run += bisect.bisect(range(len(earlier)), False, key=lambda at: earlier[~at:] != later[~at:])

    def exceeds(self, limit: tuple[int, int]) -> bool:
        if not self._period or not self._reaches(limit):
            return False
        return self._reaches(_LOOP_OF_ROWS) or not _is_row(self.unit)

    def _reaches(self, limit: tuple[int, int]) -> bool:
        return self._run >= max(limit[0], limit[1] * self._period)


class LoopGuard(Stage):
    """First in the chain, so that it also sees the text that later stages hold back."""

    def __init__(self, after: Stage, progress: Progress, on_loop: OnLoop) -> None:
        super().__init__(after, progress)
        self._on_loop = on_loop
        self._content = Repetition()
        self._reasoning = Repetition()
        self._held: list[str] = []  # a thought's repeats, until it is known whether they end
        self._repeating: Repetition | None = None  # the channel that they came in

    def allows(self, bypass: Bypass) -> bool:
        if self._repeating:
            return False
        if self._cuts and bypass.channel != "arguments":
            watch = self._content if bypass.channel == "content" else self._reasoning
            bypass.room = min(bypass.room, watch.safe_room)
        return True

    @property
    def _cuts(self) -> bool:
        return self._on_loop != "flag" or self.progress.thinking

    def content(self, text: str) -> None:
        self._examine(self._content, text)

    def reasoning(self, text: str) -> None:
        self._examine(self._reasoning, text)

    def call(self, piece: Call) -> None:
        self._release()
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        if watch := self._repeating:
            watch.look()
            self.progress.looped = complete and self.progress.finish == "length" and watch.exceeds(_LOOP)
        if self.progress.looped:
            self.repaired(Repair.cut_loop)
        else:
            self._release()
        if self.progress.finish == "length":
            for watch in (self._content, self._reasoning):
                watch.look()
                if watch.exceeds(_LOOP_AT_TOKEN_LIMIT):
                    self._flag(watch)
        self.after.close(complete)

    def _examine(self, watch: Repetition, text: str) -> None:
        if self._repeating not in (None, watch):
            self._release()
        at = forwarded = 0
        while (piece := text[at : at + watch.room]) and not self.progress.cut:
            at += len(piece)
            watch.fresh.append(piece)
            watch.room -= len(piece)
            if watch.room:
                break
            watch.look()
            if self._repeating or watch.exceeds(_LOOP):
                self._forward(watch, text[forwarded:at])  # first, because a stop string in it ends the answer
                forwarded = at
                self._judge(watch)
        self._forward(watch, text[forwarded:])

    def _forward(self, watch: Repetition, text: str) -> None:
        if not text or self.progress.cut:
            return
        if self._repeating:
            self._held.append(text)
        elif watch is self._content:
            self.after.content(text)
        else:
            self.after.reasoning(text)

    def _release(self) -> None:
        if watch := self._repeating:
            self._repeating = None
            self._forward(watch, "".join(self._held))
            self._held.clear()

    def _judge(self, watch: Repetition) -> None:
        if self.progress.cut or not watch.exceeds(_LOOP):
            self._release()
            return
        self._flag(watch)
        if self._on_loop != "flag":
            self._cut()
        elif self.progress.thinking:
            self._repeating = watch
            if watch.exceeds(_ENDLESS_THOUGHT) and not self.progress.arrived:
                self._cut()

    def _flag(self, watch: Repetition) -> None:
        flags = self.progress.notes.flags
        unit = watch.unit
        flags.add(Flag.loop)
        if len(unit) <= 16 and "!" in unit and not any(map(str.isalpha, unit)):
            flags.add(Flag.nan_logits)
        if self._on_loop == "error":
            advice = f"; {NAN_ADVICE}" if Flag.nan_logits in flags else ""
            # The fault is the client's: the prompt caused the loop, and any replica would do the same.
            message = f"the model is repeating itself{advice}"
            self.progress.error = ApiError(502, message, "degenerate_output", fault="client")

    def _cut(self) -> None:
        self.progress.finish = "length"
        self.progress.looped = True
        self.after.close(False)
        self.progress.cut = self.progress.cut or "length"
        self.repaired(Repair.cut_loop)


def _is_row(unit: str) -> bool:
    """Whether a repeated unit is whole rows of a Markdown table, or of a grid that holds no words."""
    before, newline, after = unit.partition("\n")
    lines = after + before
    if not newline or not lines.strip():
        return False
    in_table = all(line.count("|") >= 3 for line in lines.split("\n"))
    return in_table or bool(len(_CELL.findall(lines)) >= 2 and _ROW.fullmatch(lines))
