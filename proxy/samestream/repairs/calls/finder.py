"""Finds tool calls in text that arrives in pieces. All other text is released unchanged."""

import itertools
import re
from collections.abc import Callable, Sequence

from samestream.config.packs import CallFormat
from samestream.core.events import Call
from samestream.core.jsonio import arguments_value, well_formed
from samestream.core.repair import Repair
from samestream.repairs.calls.syntax import (
    Tools,
    faulty_calls,
    openings,
    openings_of_any_name,
    parse_calls,
    whole_calls_before_cut,
)
from samestream.repairs.json.scanner import JsonScanner
from samestream.repairs.json.schemas import tool_named
from samestream.repairs.markers import Markers, markers
from samestream.repairs.mentions import Surroundings

_MOST_TRIES = 16  # attempts to parse one block before the answer ends; each attempt rereads the whole block


class _Block:
    """Held text that follows an opening marker, or that starts the answer."""

    def __init__(self, marker: str, starts: list[tuple[str, CallFormat]]) -> None:
        self.marker = marker
        self.starts = starts  # the call prefixes that still match the text
        self.form: CallFormat | None = None  # known once the text has matched a complete prefix
        self.head = ""
        self.parts: list[str] = []
        self.scanner = JsonScanner()
        self.behind = ""  # what has followed the last complete JSON value
        self.closes = 0  # closing markers that may have been part of a value
        self.last_close = 0  # the number of parts up to the latest such marker
        self.nested = 0  # opening markers within its values that are not closed yet


class CallFinder:
    def __init__(
        self,
        formats: Sequence[CallFormat],
        tools: Tools,
        stops: Sequence[str],
        on_text: Callable[[str], None],
        on_calls: Callable[[list[Call], str], None],
        repairs: set[Repair] | None = None,
    ) -> None:
        """`on_calls` also gets the text that the calls were written as. With `repairs`, slips in JSON are mended."""
        self._formats = formats
        self._tools = tools
        self._output = Surroundings(on_text, on_calls)
        self._emit = self._output.text
        self._repairs = repairs
        self._stops = markers(*stops) if stops else None
        self._openers = markers(*dict.fromkeys(form.open for form in formats if form.open))
        self._starts: dict[str, list[tuple[str, CallFormat]]] = {}
        self._tail = ""
        self._stray = ""  # a closing marker that belongs to the call just found, if it comes next
        self._block: _Block | None = self._open("")

    def trigger(self) -> str | None:
        holds = self._block or self._tail or self._stray or self._output.holds
        return None if holds else self._openers.beginning

    def feed(self, text: str) -> None:
        while text:
            if not (block := self._block):
                text = self._skip_stray(text) if self._stray else self._seek(text)
            elif block.form:
                text = self._collect(block, block.form, text)
            else:
                text = self._recognise(block, text)

    def close(self, complete: bool, cut_off: bool = False) -> None:
        """`cut_off` means that the token limit ended the answer."""
        rounds = itertools.count()  # each round reads the rest of the text again
        while block := self._block:
            body = "".join(block.parts) + self._tail
            self._tail = ""
            self._block = None
            if not (complete and block.form) or next(rounds) == _MOST_TRIES:
                self._emit(block.marker + body)
            elif cut_off:
                self._end_cut_off(block, block.form, body)
            else:
                self.feed(self._end(block.form, body))
        tail = self._tail
        self._tail = ""
        self._stray = ""
        self._emit(tail)
        self._output.close()

    def in_mid_call(self) -> bool:
        if not (block := self._block) or not (form := block.form):
            return False
        body = "".join(block.parts)
        if not (block.marker or any(f'"{name}"' in body for name in self._tools)):
            return False
        if not form.is_json:
            return block.last_close == 0 and not parse_calls(form, body, self._tools, strict=True)
        scanner = JsonScanner()
        scanner.feed(body)
        return scanner.unfinished

    def _open(self, marker: str) -> _Block:
        if marker not in self._starts:
            forms = (form for form in self._formats if form.open == marker)
            self._starts[marker] = [(start, form) for form in forms for start in openings(form, self._tools)]
        return _Block(marker, self._starts[marker])

    # The states. Each returns what is left to read.

    def _seek(self, text: str) -> str:
        """Passes text on up to an opening marker that is not quoted as code."""
        text = self._tail + text
        self._tail = ""
        if not self._openers.may_begin(text):
            self._emit(text)
        elif found := self._openers.find(text):
            at, marker = found
            self._emit(text[:at])
            if self._output.is_quoted():
                self._emit(marker)
            else:
                self._block = self._open(marker)
            return text[at + len(marker) :]
        else:
            held = self._openers.tail(text)
            self._emit(text[:held])
            self._tail = text[held:]
        return ""

    def _skip_stray(self, text: str) -> str:
        text = self._tail + text
        self._tail = ""
        start = text.lstrip()
        stray = self._stray
        if len(start) < len(stray) and stray.startswith(start) and len(text) - len(start) < 100:
            self._tail = text
            return ""
        self._stray = ""
        if not start.startswith(stray) or len(text) - len(start) >= 100:
            return text
        self._output.calls([], text[: len(text) - len(start)] + stray)
        return start.removeprefix(stray)

    def _recognise(self, block: _Block, text: str) -> str:
        """Releases the text as soon as it cannot be the start of a call."""
        block.parts.append(text)
        head = block.head = block.head + "".join(text.split()).lower()
        block.starts = [(start, form) for start, form in block.starts if start[: len(head)] == head[: len(start)]]
        is_next_word = _is_next_word(block.parts[0][0] + head)
        forms = (form for form in self._formats if form.open == block.marker and not is_next_word)
        others = [(start, form) for form in forms for start in openings_of_any_name(form, head)]
        others = [(start, form) for start, form in others if start[: len(head)] == head[: len(start)]]
        if begun := [(len(start), form) for start, form in block.starts if len(start) <= len(head)]:
            block.form = min(begun, key=lambda pair: pair[0])[1]
        elif others and not block.starts and all(len(start) <= len(head) for start, _ in others):
            block.form = max(others, key=lambda pair: len(pair[0]))[1]
        elif block.starts or others:
            return ""
        else:
            self._block = None
            self._emit(block.marker)
        text = "".join(block.parts)
        block.parts = []
        return text

    def _collect(self, block: _Block, form: CallFormat, text: str) -> str:
        """Holds text up to the closing marker. In a format without one, the next opening marker ends the call."""
        end = form.close or form.open
        if self._stops and not end and (behind := self._until_stop(block, form, text, self._stops)) is not None:
            return behind
        text = self._tail + text
        self._tail = ""
        if not end:
            block.parts.append(text)
            return ""
        body, ended, rest = text.partition(end)
        if not ended:
            held = markers(end).tail(body)
            body, self._tail = body[:held], body[held:]
        block.parts.append(body)
        if form.is_json:
            block.scanner.feed(body)
        if not ended:
            return ""
        if block.scanner.in_string or not (form.is_json or self._ends_here(block, form)):
            block.parts.append(end)
            block.last_close = len(block.parts)
            return rest
        self._block = None if form.close else self._open(form.open)
        if form.is_json and not self._lift(form, body := "".join(block.parts), form.close):
            if form.close and form.open and form.open in body:  # a call without its closing marker, and then another
                return self._end(form, body + form.close) + rest
            if not self._lift_faulty(form, body, form.close):
                self._emit(block.marker + body + form.close)
        return rest

    def _ends_here(self, block: _Block, form: CallFormat) -> bool:
        """Values that are not JSON strings can hold any marker. A call ends where it parses with every value closed."""
        block.closes += 1
        block.nested += "".join(block.parts[block.last_close :]).count(form.open) if form.open else 0
        if block.nested:
            block.nested -= 1
            return False
        return block.closes <= _MOST_TRIES and self._lift(form, "".join(block.parts), form.close, strict=True)

    def _until_stop(self, block: _Block, form: CallFormat, text: str, stops: Markers) -> str | None:
        """A call with no marker also ends where a stop string follows it. Returns the text after the call."""
        for at, character in enumerate(text, 1):
            closed = block.scanner.complete or block.behind
            block.behind = (block.behind + character)[-4096:] if closed and character not in "{[" else ""
            if not block.behind:
                block.scanner.feed(character)
            elif block.behind.endswith(stops.strings):
                body = "".join(block.parts) + text[:at]
                self._block = None
                call = body[: -len(block.behind)]
                if not self._lift(form, call):
                    self._emit(block.marker + call)
                return block.behind + text[at:]
        return None

    # The end of the answer.

    def _end(self, form: CallFormat, body: str) -> str:
        """Resolves the calls whose end was ambiguous. Returns the text after them."""
        if not (form.open and form.close):
            if not (self._lift(form, body, strict=True) or self._lift_faulty(form, body, "")):
                self._emit(form.open + body)
            return ""
        at = 0
        next_call = re.compile(rf"\s*+{re.escape(form.open)}")
        while (end := self._lift_next(form, body, at)) is not None:
            if not (following := next_call.match(body, end)):
                return body[end:]
            at = following.end()
        if at:
            return form.open + body[at:]  # the remaining call may be in another format
        first, closed, rest = body.partition(form.close)
        if self._output.in_mid_sentence() and (form.open in first or not (closed or first.rstrip().endswith("}"))):
            mention = max(first.rfind(form.open), 0)
            self._emit(form.open + body[:mention])
            return body[mention:]
        if (closed and self._lift(form, first, closed)) or self._lift_faulty(form, first, closed):
            return rest
        # A call inside a JSON string would be escaped, so a call after broken JSON is a separate call.
        self._emit(form.open + (first + closed if form.is_json else body))
        return rest if form.is_json else ""

    def _lift_next(self, form: CallFormat, body: str, start: int) -> int | None:
        """Returns where the call ended. Models leave out its closing marker, or the closing tag of its last value."""
        opening = re.escape(form.open)
        closing = re.escape(form.close)
        ends = re.compile(rf"(?P<close>{closing})(?P<last>(?=\s*+(?:{opening}|\Z)))?|(?={opening})|\Z")
        for end in itertools.islice(ends.finditer(body, start), _MOST_TRIES):
            if self._lift(form, body[start : end.start()], end["close"] or "", strict=end["last"] is None):
                return end.end()
        return None

    def _end_cut_off(self, block: _Block, form: CallFormat, body: str) -> None:
        """Without brackets to balance, text that was cut off can look like a whole call."""
        if form.parameter or form.arguments == "tags" or not self._lift(form, body):
            calls, end = whole_calls_before_cut(form, body, self._tools)
            if calls:
                self._output.calls(_structured(calls), block.marker + body[:end])
            self._emit(body[end:] if calls else block.marker + body)

    def _lift(self, form: CallFormat, body: str, close: str = "", strict: bool = False) -> bool:
        calls = parse_calls(form, body if form.open else body + close, self._tools, strict)
        if [name for name, _ in calls] == [body.strip()]:  # any word between two markers parses so
            self._deliver_doubted(calls, form, body, close)
        elif calls:
            self._output.calls(_structured(calls), form.open + body + close)
            self._stray = form.stray
        return bool(calls)

    def _lift_faulty(self, form: CallFormat, body: str, close: str) -> bool:
        """An agent corrects a faulty call, but it takes the same call as text for the end of its task."""
        closed = bool(close or not form.close)
        calls = faulty_calls(form, body, self._tools, closed, self._repairs) if form.open else []
        is_mended = form.syntax == "json" and all(arguments_value(text) is not None for _, text in calls)
        if calls and is_mended and body.rstrip().endswith("}"):
            self._output.calls(_structured(calls), form.open + body + close)
        elif calls:
            self._deliver_doubted(calls, form, body, close)
        return bool(calls)

    def _deliver_doubted(self, calls: list[tuple[str, str]], form: CallFormat, body: str, close: str) -> None:
        """Prose can hold the same. A call has three of these signs, or two of them and the end of its line."""
        written = form.open + body + close
        last = body.rstrip()[-1:]
        is_closed = bool(close) if form.close else last in "}])"
        is_offered = all(tool_named(name, self._tools) for name, _ in calls)
        stands_apart = not self._output.in_mid_sentence()
        signs = is_closed + is_offered + stands_apart
        if signs < 2 or _is_next_word(body) or (not is_closed and last in ".!?。"):
            self._emit(written)
        elif signs == 2:
            self._output.calls_if_line_ends(_structured(calls), written)
        else:
            self._output.calls(_structured(calls), written)


def _is_next_word(behind_marker: str) -> bool:
    """A model puts no space between a marker and a tool's name."""
    return behind_marker.startswith(" ") and behind_marker.lstrip()[:1].isalpha()


def _structured(calls: list[tuple[str, str]]) -> list[Call]:
    return [Call(name=name, arguments=well_formed(text), whole=True, lifted=True) for name, text in calls]
