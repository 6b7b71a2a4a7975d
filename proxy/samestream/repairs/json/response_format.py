"""Under a `response_format`: takes the JSON out of what surrounds it, and checks it."""

import contextlib
import re

from samestream.core.events import Call, Defect
from samestream.core.jsonio import value_at, whole_value
from samestream.core.repair import Flag, Repair
from samestream.repairs.json.scanner import JsonScanner
from samestream.repairs.json.schemas import Schema
from samestream.repairs.json.validity import mismatch
from samestream.repairs.rules import Promise
from samestream.repairs.stage import Progress, Stage

_FLOOD = 512  # characters of white space in a row
_TOKEN = re.compile(r'\s+|["{}\[\]]|[^\s"{}\[\]]+')
_IN_STRING = re.compile(r'[^"\\]+|.', re.DOTALL)
_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL)
_OPENER = re.compile(r"[{\[]")
# What ends an introduction: a fence, a line, a sentence, or a colon that does not follow a key.
_INTRODUCED = re.compile(r"(?:\A|```\w*|[\n.!?:。！？：])[\s*`]*\Z")
_KEY = re.compile(r"""(?:(?:^|,)[\s-]*["'][^"'\n]*["']|^[\s-]*[a-z_]\w*)\s*:\s*\Z""", re.MULTILINE)
_LABEL = re.compile(r"^[ *-]*\w+(?: \w+)?\**: ", re.MULTILINE)  # as in `Total: 12`
_OTHER_OBJECT = re.compile(r"""\{\s*(?:["'}]|\w+\s*:)|```""")
# What may follow the JSON: the end of its line, fence or sentence, and then no part of another value.
_CONCLUDED = re.compile(r"[ \t*`]*(?:\Z|\r?\n|[.!。](?:\s|\Z))[^{}]*")
_LONGEST_ENDING = 200  # of an introduction


def json_in(text: str, lists: bool) -> str | None:
    """The one JSON value that the text holds: all of it, in a fence, or set apart from the sentences around it."""
    fenced = _FENCED.fullmatch(text.strip())
    for whole in (text, fenced[1].strip()) if fenced else (text,):
        with contextlib.suppress(ValueError, RecursionError):
            whole_value(whole)
            return whole
    if (block := _FENCED.search(text)) and not _OTHER_OBJECT.search(text[: block.start()] + text[block.end() :]):
        return _one_value(block[1].strip(), lists)
    return _one_value(text, lists)


def _one_value(text: str, lists: bool) -> str | None:
    if not (opener := _OPENER.search(text)):
        return None
    try:
        value, end = value_at(text, opener.start())
    except (ValueError, RecursionError):
        return None
    before = text[: opener.start()][-_LONGEST_ENDING:]
    is_introduced = _INTRODUCED.search(before) and not _KEY.search(before)
    is_alone = isinstance(value, dict) or (lists and not re.search(r"[\[\]]", text[end:]))
    is_one_field = _LABEL.search(before) and len(_LABEL.findall(before + "\n" + text[end:])) > 1
    # An empty value beside sentences belongs to a refusal or an example.
    if value and is_introduced and is_alone and not is_one_field and _CONCLUDED.fullmatch(text, end):
        return text[opener.start() : end]
    return None


class JsonAnswer(Stage):
    """JSON streams if a grammar keeps it right. Any other text is held until the answer has ended."""

    def __init__(self, after: Stage, progress: Progress, promise: Promise, mends: bool) -> None:
        super().__init__(after, progress)
        self._promise = promise
        self._mends = mends
        self._streams: bool | None = None  # None until the first character that is not white space
        self._sent: list[str] = []
        self._held: list[str] = []
        self._spaces = 0  # at the end of the text, outside a string
        self._scanner = JsonScanner()
        self._ended = False  # a call or a flood has ended this stage's work

    def trigger(self) -> str | None:
        if self._ended:
            return None if self.progress.cut else ""
        return r'["\\]' if self._streams and self._scanner.in_string and not self._scanner.escaped else None

    def content(self, text: str) -> None:
        if self._ended:
            self.emit("" if self.progress.cut else text)
            return
        ready = len(self._sent)
        at = 0
        while at < len(text) and self._spaces < _FLOOD:
            found = (_IN_STRING if self._scanner.in_string else _TOKEN).match(text, at)
            assert found
            at = found.end()
            self._take(found[0])
        self.emit("".join(self._sent[ready:]))
        if self._spaces >= _FLOOD:
            self.repaired(Repair.cut_white_space)
            self.close(True)
            self._ended = True
            self.progress.cut = "stop"

    def _take(self, token: str) -> None:
        self._held.append(token)
        if not self._scanner.in_string and token.isspace():
            self._spaces += len(token)
            return
        self._spaces = 0
        if self._streams is None:
            self._streams = token in ("{", "[") and not self._promise.holds_content
        self._scanner.feed(token)
        if self._streams:
            self._sent += self._held
            self._held.clear()
            self._streams = self._scanner.unfinished

    def call(self, piece: Call) -> None:
        """The format binds only a final answer."""
        if not self._ended:
            self._ended = True
            self.emit("".join(self._held))
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        if not self._ended:
            self.emit(self._rest(complete))
        self.after.close(complete)

    def _rest(self, complete: bool) -> str:
        """Judges the answer, and returns what the client has yet to get of it."""
        progress = self.progress
        sent = "".join(self._sent)
        held = "".join(self._held)
        if self._spaces >= _FLOOD:
            held = held.rstrip()
        elif progress.defect or progress.refused or not progress.ended_by_model(complete):
            return held
        schema = self._promise.format
        found = json_in(sent + held, lists="array" in Schema(schema).types)
        if found is not None and found.strip() != (sent + held).strip():
            if self._mends:
                self.repaired(Repair.unwrap_json)
                held = "" if sent else found
            else:
                found = None
        if found is None:
            flag = Flag.invalid_json
            reason = "the answer is not valid JSON"
        elif problem := mismatch(whole_value(found), schema, self._promise.patterns):
            flag = Flag.schema_mismatch
            reason = f"the answer does not fit the JSON schema: {problem}"
        else:
            if self._spaces >= _FLOOD:
                progress.finish = "stop"
            return held
        progress.notes.flags.add(flag)
        if not self._promise.binding:
            return held
        progress.defect = Defect("format", reason, sent + held, withheld=not sent)
        return ""
