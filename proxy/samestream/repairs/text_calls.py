"""Lifts tool calls that the model wrote as text. Text that turns out not to be one is released unchanged."""

from collections.abc import Sequence

from samestream.config.packs import CallFormat
from samestream.core.events import Call
from samestream.core.jsonio import well_formed
from samestream.core.repair import Repair
from samestream.repairs.call_syntax import Tools, openings, parse_calls
from samestream.repairs.jsonscan import JsonScanner
from samestream.repairs.markers import Markers, markers
from samestream.repairs.stage import Progress, Stage


class _Block:
    """Held text that follows an opening marker, or that starts the answer."""

    def __init__(self, marker: str, starts: list[tuple[str, CallFormat]]) -> None:
        self.marker = marker
        self.starts = starts  # those that the text so far agrees with
        self.form: CallFormat | None = None  # known once the text has run through a whole start
        self.head = ""
        self.parts: list[str] = []
        self.scanner = JsonScanner()
        self.behind = ""  # what has followed the last complete JSON value


class TextCalls(Stage):
    def __init__(
        self, after: Stage, progress: Progress, formats: Sequence[CallFormat], tools: Tools, stops: Sequence[str]
    ) -> None:
        super().__init__(after, progress)
        self._formats = formats
        self._tools = tools
        self._stops = markers(*stops) if stops else None
        self._openers = markers(*dict.fromkeys(form.open for form in formats if form.open))
        self._starts: dict[str, list[tuple[str, CallFormat]]] = {}
        self._tail = ""
        self._block: _Block | None = self._open("")

    def trigger(self) -> str | None:
        return None if self._block or self._tail else self._openers.beginning

    def content(self, text: str) -> None:
        while text:
            if not (block := self._block):
                text = self._seek(text)
            elif block.form:
                text = self._collect(block, block.form, text)
            else:
                text = self._recognise(block, text)

    def close(self, complete: bool) -> None:
        if block := self._block:
            # The closing marker is often missing: servers cut it as a stop string or a special token.
            body = "".join(block.parts) + self._tail
            # Without brackets to balance, text that the token limit cut off can look like a whole call.
            unsure = self.progress.finish == "length" and block.form and block.form.parameter
            if unsure or not (complete and block.form and self._lift(block.form, body)):
                self.emit(block.marker + body)
        else:
            self.emit(self._tail)
        self.after.close(complete)

    def _open(self, marker: str) -> _Block:
        if marker not in self._starts:
            forms = (form for form in self._formats if form.open == marker)
            self._starts[marker] = [(start, form) for form in forms for start in openings(form, self._tools)]
        return _Block(marker, self._starts[marker])

    def _seek(self, text: str) -> str:
        """Passes text on up to an opening marker. Like the other states, returns what is left to read."""
        text, self._tail = self._tail + text, ""
        if not self._openers.may_begin(text):
            self.after.content(text)
        elif found := self._openers.find(text):
            at, marker = found
            self.emit(text[:at])
            self._block = self._open(marker)
            return text[at + len(marker) :]
        else:
            held = self._openers.tail(text)
            self.emit(text[:held])
            self._tail = text[held:]
        return ""

    def _recognise(self, block: _Block, text: str) -> str:
        """Gives the text up as soon as no call to an offered tool begins that way."""
        block.parts.append(text)
        head = block.head = block.head + "".join(text.split())
        block.starts = [(start, form) for start, form in block.starts if start[: len(head)] == head[: len(start)]]
        if begun := [(len(start), form) for start, form in block.starts if len(start) <= len(head)]:
            block.form = min(begun, key=lambda pair: pair[0])[1]
        elif block.starts:
            return ""
        else:
            self._block = None
            self.emit(block.marker)
        text, block.parts = "".join(block.parts), []
        return text

    def _collect(self, block: _Block, form: CallFormat, text: str) -> str:
        """Holds text up to the closing marker, or the next opening one in a format that has none."""
        end = form.close or form.open
        if self._stops and not end and (behind := self._until_stop(block, form, text, self._stops)) is not None:
            return behind
        text, self._tail = self._tail + text, ""
        if not end:
            block.parts.append(text)
            return ""
        body, ended, rest = text.partition(end)
        if not ended:
            held = markers(end).tail(body)
            body, self._tail = body[:held], body[held:]
        block.parts.append(body)
        if not form.parameter:
            block.scanner.feed(body)
        if ended and block.scanner.in_string:
            block.parts.append(end)
        elif ended:
            body = "".join(block.parts)
            if not self._lift(form, body):
                self.emit(block.marker + body + form.close)
            self._block = None if form.close else self._open(form.open)
        return rest

    def _until_stop(self, block: _Block, form: CallFormat, text: str, stops: Markers) -> str | None:
        """A call with no marker also ends where a stop string follows it. Returns the text behind it."""
        for at, character in enumerate(text, 1):
            closed = block.scanner.complete or block.behind
            block.behind = (block.behind + character)[-4096:] if closed and character not in "{[" else ""
            if not block.behind:
                block.scanner.feed(character)
            elif block.behind.endswith(stops.strings):
                body, self._block = "".join(block.parts) + text[:at], None
                call = body[: -len(block.behind)]
                if not self._lift(form, call):
                    self.emit(block.marker + call)
                return block.behind + text[at:]
        return None

    def _lift(self, form: CallFormat, body: str) -> bool:
        calls = parse_calls(form, body, self._tools)
        for name, arguments in calls:
            self.repaired(Repair.lift_tool_calls)
            self.after.call(Call(name=name, arguments=well_formed(arguments), whole=True, lifted=True))
        return bool(calls)
