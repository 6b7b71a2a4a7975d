"""Sorts an answer's channels into reasoning, content and tool calls. The pack has their markers.

gpt-oss's output is messages of the form `<|start|>HEADER<|message|>TEXT<|end|>`; the first lacks the start.
"""

import re

from samestream.core.events import Call
from samestream.core.jsonio import arguments_value
from samestream.core.repair import Repair
from samestream.repairs.code_spans import CodeSpans
from samestream.repairs.json.scanner import JsonScanner
from samestream.repairs.markers import Markers, markers
from samestream.repairs.mentions import KEPT, in_mid_sentence, opens_quote
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Bypass, Progress, Stage

_CALLS = ("call", "marked call")
_LONGEST_HEADER = 300
_MENTION = re.compile(r"<\|(?:start|channel|message_\w+)\|>[^\w<]")
_RECIPIENT = re.compile(r"to=([^\s<]+)")


class Channels(Stage):
    def __init__(self, after: Stage, progress: Progress, rules: TextRules) -> None:
        super().__init__(after, progress)
        self._format = rules.pack.channel_format
        self._all_ends = markers(*self._format.ends, *self._format.call_ends)
        self._switches = rules.settings.repairs
        self._tools = rules.tools if self._switches.lift_tool_calls else {}
        self._state = self._header
        self._tail = ""
        self._heading = ""  # with its opener
        self._held: list[str] = []  # a message that may be a call
        self._scanner = JsonScanner()
        self._code = CodeSpans()
        self._last = ""  # the end of the message so far
        self._shows_markup = False

    def allows(self, bypass: Bypass) -> bool:
        if bypass.channel != "content" or self._state != self._message:
            return super().allows(bypass)
        if (kind := self._kind()) == "reasoning":
            bypass.channel = "reasoning"
        return kind != "call" and not self._tail and bypass.unless(self._all_ends.beginning)

    def content(self, text: str) -> None:
        while text:
            text = self._tail + text
            self._tail = ""
            text = self._state(text)

    def close(self, complete: bool) -> None:
        if self._state == self._message and self._tail in self._ends().strings:
            self._end_message(self._tail, complete)
        elif self._state == self._message:
            self._route(self._tail)
            self._end_message("", complete)
        else:
            self.emit(self._tail)
        self.after.close(complete)

    def in_mid_call(self) -> bool:
        return self._scanner.unfinished or self.after.in_mid_call()

    def _header(self, text: str) -> str:
        openers = self._format.openers
        at, opener = markers(*openers).find(text) or (len(text), "")
        start = text.lstrip()
        plausible = any(start[: len(one)] == one[: len(start)] for one in self._format.starts)
        if not plausible or _MENTION.match(start) or at > _LONGEST_HEADER + (0 if opener else max(map(len, openers))):
            self._state = self._plain
            self.step_aside()
            return text
        if not opener:
            self._tail = text
            return ""
        self._heading = text[: at + len(opener)]
        self._state = self._message
        if self._kind() == "other":
            self.emit(self._heading)
        elif self._kind() == "marked call":
            self.emit(opener)
        elif self._kind() != "call":
            self.repaired(Repair.lift_reasoning)
        return text[len(self._heading) :]

    def _plain(self, text: str) -> str:
        self.after.content(text)
        return ""

    def _message(self, text: str) -> str:
        ends = self._ends()
        if found := ends.find(text):
            at, marker = found
            self._route(text[:at])
            rest = text[at + len(marker) :]
            if not self._is_quoted(rest):
                self._end_message(marker, True)
            elif not self._is_quoted(self._format.next_message) and self._format.next_message.startswith(rest):
                self._tail = marker + rest
                return ""
            else:
                self._route(marker)
            return rest
        held = ends.tail(text)
        self._route(text[:held])
        self._tail = text[held:]
        return ""

    def _is_quoted(self, following: str) -> bool:
        if self._kind() in _CALLS:
            return self._scanner.in_string
        if following.startswith(self._format.next_message):
            return opens_quote(self._last) or self._code.in_block or (self._shows_markup and self._code.inside())
        return in_mid_sentence(self._last) or (self._kind() == "content" and self._code.inside())

    def _ends(self) -> Markers:
        return markers(*self._format.ends) if self._kind() == "reasoning" else self._all_ends

    def _kind(self) -> str:
        if self._format.call_opener and self._heading.endswith(self._format.call_opener):
            return "marked call"
        if self._format.recipient_is_tool and (recipient := _RECIPIENT.search(self._heading)):
            is_function = recipient[1].startswith("functions.") or recipient[1] in self._tools
            return "call" if self._tools and is_function else "other"
        if not self._switches.lift_reasoning:
            return "other"
        return "reasoning" if self._format.reasoning in self._heading else "content"

    def _route(self, text: str) -> None:
        if self._kind() in _CALLS:
            self._scanner.feed(text)
        elif self._kind() == "content":
            self._code.feed(text)
        self._shows_markup |= "<|" in self._last + text
        self._last = (self._last + text)[-KEPT:]
        if text:
            targets = {"call": self._held.append, "reasoning": self.after.reasoning}
            targets.get(self._kind(), self.after.content)(text)

    def _end_message(self, marker: str, complete: bool) -> None:
        body = "".join(self._held)
        self._held = []
        self._state = self._header
        self._scanner = JsonScanner()
        self._code = CodeSpans()
        self._last = ""
        self._shows_markup = False
        if self._kind() in ("other", "marked call"):
            self.emit(marker)
        elif self._kind() == "call":
            name = _RECIPIENT.findall(self._heading)[0].removeprefix("functions.")
            is_cut = not marker and self.progress.finish == "length" and arguments_value(body) is None
            if complete and not is_cut:
                self.repaired(Repair.lift_tool_calls)
                self.after.call(Call(name=name, arguments=body.strip(), whole=True, lifted=True))
            else:
                self.emit(self._heading + body + marker)
