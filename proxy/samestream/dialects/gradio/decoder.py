"""Turns a job's stream, which holds the whole output so far or edits to it, into deltas."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from samestream.core.errors import ApiError
from samestream.core.events import Delta
from samestream.core.jsonio import Object
from samestream.dialects.decoder import Decoder, unreadable

_CURSORS = "▌█▍▋"
# Trailing characters that the next update may change: a partial character, white space or a cursor.
_UNSETTLED = "\ufffd \t\r\n" + _CURSORS
_RETRY_IN = re.compile(r"(?:in|retry in) (?:(\d+) days?, )?(\d+):(\d\d):(\d\d)")


def job_failure(message: Object) -> ApiError | None:
    """Failures arrive under HTTP 200, and a cancelled job as a success with no data."""
    kind = message.get("msg")
    output = message["output"] if isinstance(message.get("output"), dict) else {}
    if kind == "queue_full":
        return ApiError(429, "the Gradio app's queue is full", "overloaded")
    if kind == "process_completed" and message.get("success") and "data" not in output:
        return ApiError(502, "the Gradio app cancelled the job", "backend_aborted")
    if kind != "unexpected_error" and (
        kind not in ("process_completed", "process_generating") or message.get("success", True)
    ):
        return None
    text = str(output.get("error") or message.get("message") or "the Gradio app failed, and only its log says why")
    if not re.search(r"(?i)gpu quota|quota exceeded", f"{output.get('title')} {message.get('title')} {text}"):
        return ApiError(502, text, "backend_failed")
    found = _RETRY_IN.search(text)
    wait = (
        sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True))
        if found
        else 60
    )
    return ApiError(429, text, "quota_exceeded", retry_after=str(max(wait, 1)))


def _edited(value: Any, action: str, path: Sequence[Any], operand: Any) -> Any:
    if not path:
        return value + operand if action == "append" else operand
    key = int(path[0]) if isinstance(value, list) else path[0]
    if len(path) > 1 or action in ("append", "replace"):
        value[key] = _edited(value[key], action, path[1:], operand)
    elif action == "delete":
        del value[key]
    elif isinstance(value, list):
        value.insert(key, operand)
    else:
        value[key] = operand
    return value


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict) and "text" in content:
        content = content["text"]
    if not isinstance(content, str | None):
        raise unreadable("a non-text value", content)
    return content or ""


def _said(value: Any) -> tuple[str, str] | None:
    """The reasoning and the content in an output's value; None if the value says that nothing changed."""
    if isinstance(value, dict) and value.get("__type__") == "update":
        value = value.get("value")
    if value is None:
        return None
    messages = value if isinstance(value, list) else [value]
    if messages and isinstance(messages[-1], list):  # pairs of a question and an answer
        return "", _text(messages[-1][1])
    thoughts: list[str] = []
    texts: list[str] = []
    for message in reversed(messages):
        if not (isinstance(message, dict) and "content" in message):
            texts.append(_text(message))
        elif message.get("role") == "user":
            break
        else:
            (thoughts if (message.get("metadata") or {}).get("title") else texts).append(_text(message["content"]))
    return "\n\n".join(reversed(thoughts)), "\n\n".join(filter(None, reversed(texts)))


class _Growing:
    """Turns repeated snapshots of a growing text into increments."""

    def __init__(self) -> None:
        self._sent: list[str] = []
        self.held = ""

    @property
    def begun(self) -> bool:
        return bool(self._sent)

    def whole(self, text: str) -> str:
        sent = "".join(self._sent)
        self._sent = [sent] if sent else []
        if not text.startswith(sent):
            # Many apps strip their last value.
            text = text.lstrip()
            sent = sent.lstrip()
        if not text.startswith(sent):
            raise ApiError(
                502,
                "the Gradio app rewrote text that was already sent; ask without streaming to get its final text",
                "answer_rewritten",
            )
        self.held = ""
        return self.more(text[len(sent) :])

    def more(self, text: str) -> str:
        text = self.held + text
        settled = text.rstrip(_UNSETTLED)
        self.held = text[len(settled) :]
        if settled:
            self._sent.append(settled)
        return settled


class GradioDecoder(Decoder):
    def _prepare(self) -> None:
        self._reading: Object = self._expected.sent["read"]
        self._value: Any = None
        self._begun = False
        self._latest = ("", "")
        self._reasoning = _Growing()
        self._content = _Growing()
        # The path of the content within the output value, and the appended text that has not been applied to it yet.
        self._text_path: list[Any] | None = None
        self._appended: list[str] = []
        self._needs_finish = True

    def _event(self, value: Any, suspect: bool, deltas: list[Delta]) -> None:
        if type(value) is not dict:
            raise unreadable("an event", value)
        if failure := job_failure(value):
            self.reported_failure = True
            raise failure
        kind = value.get("msg")
        if kind == "close_stream":
            self.ended = True
        elif kind in ("process_generating", "process_completed"):
            try:
                output = value["output"]["data"][self._reading["output"]]
                delta = self._complete(output) if kind == "process_completed" else self._progress(output)
            except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError):
                raise unreadable("an output", value.get("output")) from None
            delta.suspect = suspect
            if delta.finish or delta.has_output:
                deltas.append(delta)

    def _progress(self, output: Any) -> Delta:
        edits: Any = output if self._begun and self._reading["diffs"] else [["replace", [], output]]
        self._begun = True
        appends = len(edits) == 1 and edits[0][0] == "append" and type(edits[0][2]) is str
        if appends and edits[0][1] == self._text_path:
            self._appended.append(edits[0][2])
            return Delta(0, self._content.more(edits[0][2]) if self._expected.stream else "")
        before = self._catch_up()
        for action, path, operand in edits:
            self._value = _edited(self._value, action, path, operand)
        self._latest = reasoning, content = _said(self._value) or before
        waiting = content.strip() in self._reading["placeholders"]
        extends = appends and not waiting and content == before[1] + edits[0][2]
        self._text_path = edits[0][1] if extends else None
        if not self._expected.stream:  # only the final text matters, however often it is rewritten
            return Delta()
        return Delta(
            0,
            self._content.whole("" if waiting and not self._content.begun else content),
            self._reasoning.whole(reasoning),
        )

    def _catch_up(self) -> tuple[str, str]:
        if self._appended and self._text_path is not None:
            text = "".join(self._appended)
            self._appended = []
            self._value = _edited(self._value, "append", self._text_path, text)
            self._latest = self._latest[0], self._latest[1] + text
        return self._latest

    def _complete(self, output: Any) -> Delta:
        delta = self._rest(_said(output) or self._catch_up())
        delta.finish = "stop"
        self.done = True
        self.ended = True
        return delta

    def _rest(self, said: tuple[str, str]) -> Delta:
        reasoning = self._reasoning.whole(said[0])
        content = self._content.whole(said[1])
        return Delta(0, content + self._content.held.rstrip(_CURSORS), reasoning + self._reasoning.held)

    def close(self, lost: bool) -> list[Delta]:
        deltas = super().close(lost)
        said = self._catch_up()
        rewritten = self.failure and self.failure.code == "answer_rewritten"
        if not (self.done or rewritten) and said[1].strip() not in self._reading["placeholders"]:
            with contextlib.suppress(ApiError):  # the answer has already failed
                deltas.append(self._rest(said))  # the text so far comes before the error
        return deltas
