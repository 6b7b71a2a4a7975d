"""Puts gpt-oss's special tokens back where a server has skipped them, as in `analysisHm.assistantfinalYes.`"""

import re

from samestream.repairs.calls.syntax import Tools
from samestream.repairs.markers import markers
from samestream.repairs.stage import Bypass, Progress, Stage

_FIRST = re.compile(r'analysis(?=[^\W_a-z]|[\n"`*])|final(?=[A-Z{])|(?=commentary to=| ?to=functions\.)')
_FIRST_STARTS = ("analysis", "final", "commentary to=", " to=functions.", "to=functions.")
_NEXT = markers("assistantfinal", "assistantanalysis", "assistantcommentary", "assistant to=")
_CALL = re.compile(r"(?:commentary|analysis)? ?to=([^\s<{]+) ?(?:json|code)?\s*(?=\{)")
_GLUED = ("", "json", "code", "commentary", "analysis", "commentaryjson")  # what may follow a name with no space
_CALL_STARTS = ("commentary to=", "analysis to=", " to=", "to=")
_LONGEST_HEADER = 300


class BareChannels(Stage):
    """This stage runs before `Channels`, which then reads the answer as usual."""

    def __init__(self, after: Stage, progress: Progress, tools: Tools) -> None:
        super().__init__(after, progress)
        self._tools = tools
        self._state = "start"  # then `header` and `message` in turns, and `done`
        self._tail = ""
        self._dropped = ""  # the word that began the header under way

    def allows(self, bypass: Bypass) -> bool:
        if self._state == "done":
            return True
        return self._state == "message" and not self._tail and bypass.unless(_NEXT.beginning)

    def reasoning(self, text: str) -> None:
        if self._state == "start":  # the server reads the channels itself
            self._give_up()
        self.after.reasoning(text)

    def content(self, text: str) -> None:
        self._tail += text
        while (
            self._tail
            and {"start": self._start, "header": self._header, "message": self._message}.get(
                self._state, self._give_up
            )()
        ):
            pass

    def close(self, complete: bool) -> None:
        self._give_up()
        self.after.close(complete)

    # The states. Each returns whether it has read something.

    def _start(self) -> bool:
        if _FIRST.match(self._tail):
            self._state = "header"
            return True
        return not any(start.startswith(self._tail) for start in _FIRST_STARTS) and self._give_up()

    def _header(self) -> bool:
        text = self._tail
        opening = "<|end|><|start|>assistant" if self._dropped else ""
        if any(start.startswith(text) for start in _CALL_STARTS):
            return False
        if not text.startswith(_CALL_STARTS):
            channel = next(name for name in ("final", "analysis", "commentary") if text.startswith(name))
            header = f"<|channel|>{channel}"
            self._tail = text.removeprefix(channel)
        elif (call := _CALL.match(text)) and call.end() <= _LONGEST_HEADER:
            names = (call[1].removesuffix(glued) for glued in _GLUED)
            name = next((name for name in names if name.removeprefix("functions.") in self._tools), None)
            if not name:
                return self._give_up()
            header = f"<|channel|>commentary to={name}"
            self._tail = text[call.end() :]
        else:
            return ("<" in text or len(text) > _LONGEST_HEADER) and self._give_up()
        self._state = "done" if header.endswith("|>final") else "message"
        self._dropped = ""
        self.after.content(f"{opening}{header}<|message|>")
        return True

    def _message(self) -> bool:
        found = _NEXT.find(self._tail)
        end = found[0] if found else _NEXT.tail(self._tail)
        text = self._tail[:end]
        self._tail = self._tail[end:]
        self.emit(text)
        if found:
            self._state, self._dropped, self._tail = "header", "assistant", self._tail.removeprefix("assistant")
        return bool(found)

    def _give_up(self) -> bool:
        text = self._dropped + self._tail
        self._state = "done"
        self._dropped = ""
        self._tail = ""
        self.emit(text)
        return False
