"""What every backend protocol's reader has in common: framing, errors, usage, and whole answers."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from samestream.config.packs import Common
from samestream.core.errors import ApiError, bad_answer
from samestream.core.events import Delta, usage_of
from samestream.core.jsonio import Object, dumps, well_formed
from samestream.core.repair import Repair
from samestream.core.text import excerpt
from samestream.dialects import sse
from samestream.dialects.errors import read_error, read_http_error

_LONGEST_ERROR = 1 << 20
_LONGEST_NAME = 1024
_EVENT = re.compile(rb"(?!\Z)(?:[^\n]++|\n(?!\r?\n))*+(?:\n\r?\n)?")
_BEFORE_START = codecs.BOM_UTF8 + b" \t\r\n"


@dataclass(slots=True)
class Expected:
    """What the backend was asked for."""

    chat: bool
    stream: bool
    model: str
    choices: int
    done_needs_finish: bool = False
    sent: Object = field(default_factory=dict)
    usages_per_prompt: int = 0  # set if each choice has a usage of its own


class Decoder(ABC):
    """Bytes in, unrepaired deltas out. Once `ended` is set, no more bytes are needed."""

    plain_chunks = False  # whether an event's text is simply the next piece of the answer

    def __init__(self, expected: Expected, common: Common, repairs: set[Repair], max_event: int) -> None:
        self.done = False  # the backend signalled the end of the answer
        self.ended = False
        self.failure: ApiError | None = None
        self.reported_failure = False  # the backend sent an error, so it has stopped generating
        self.usage: Object | None = None
        self.model = ""  # as the backend names it
        self.spare: Object | None = None  # unknown fields of chunks that had no choice
        self.repeatable = False  # the last read was one event that gave one delta and changed nothing else
        self._expected = expected
        self._common = common
        self._repairs = repairs
        self._max_event = max_event
        self._status = 200
        self._json_lines = False
        self._streamed: bool | None = None  # detected from the first bytes, as content types are often wrong
        self._body: list[bytes] = []
        self._size = 0
        self._seen: set[int] = set()  # the choices that have begun
        self._usages: list[Object] = []  # one for each choice, if the server counts them apart
        self._needs_finish = False  # valid JSON alone does not prove that a non-streaming answer is complete
        self._prepare()

    def _begin_stream(self) -> None:
        self._streamed, self._reader = True, sse.EventReader(self._repairs, self._max_event)

    def _prepare(self) -> None:  # noqa: B027
        """Sets up a protocol's own state."""

    @abstractmethod
    def _event(self, value: Any, suspect: bool, deltas: list[Delta]) -> None:
        """Reads one event of a stream or, unless `_streamed`, the whole answer."""

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        content_type = headers.get("content-type", "")
        self._json_lines = "ndjson" in content_type or "jsonl" in content_type
        if status >= 300:
            self._streamed = False

    def split(self, data: bytes) -> list[bytes]:
        """Splits a read into events, so that the token short cut also works when several events arrive together."""
        return _EVENT.findall(data) if self._streamed and self.plain_chunks else [data]

    def feed(self, data: bytes) -> list[Delta]:
        if self._streamed:
            clean_start = self._reader.between_events and not self.spare
            usage = self.usage
            begun = len(self._seen)
            deltas = self._read(data)
            alone = clean_start and len(deltas) == 1 and self._reader.between_events and b"\n" not in data.rstrip()
            unchanged = not self.ended and self.usage is usage and len(self._seen) == begun
            self.repeatable = self.plain_chunks and alone and unchanged
            return deltas
        if self._streamed is None and (data := data.lstrip(_BEFORE_START)):
            if self._json_lines or data[0] not in b"{[<":
                self._begin_stream()
                return self._read(data)
            self._streamed = False
        self._body.append(data)
        self._size += len(data)
        self.ended = self._status >= 300 and self._size > _LONGEST_ERROR
        return []

    def close(self, lost: bool) -> list[Delta]:
        deltas: list[Delta] = []
        if self._status >= 300:
            self.failure = read_http_error(self._status, b"".join(self._body), self._common)
        elif self._streamed is False:
            deltas = self._read_whole(b"".join(self._body), lost)
        elif self._streamed and not self.ended:
            deltas = self._read(None)
            if not (self.ended or lost):
                self._repairs.add(Repair.add_done)
        if deltas or self._streamed:
            if self._streamed != self._expected.stream:
                self._repairs.add(Repair.convert_form)
        elif self._streamed is None and not lost:
            self.failure = bad_answer("the backend's answer was empty; its log may say why")
        if self._expected.usages_per_prompt:
            self.usage = self._summed_usage()
        return deltas

    def _summed_usage(self) -> Object | None:
        """Each prompt's tokens count once. None if some choice's count is missing."""
        usages = self._usages
        if len(usages) == 1 and self._streamed and self.done:  # this release of the server counts them together
            return usages[0]
        if len(usages) != self._expected.choices:
            return None
        self._repairs.add(Repair.fix_usage)
        prompt = sum(usage["prompt_tokens"] for usage in usages) // self._expected.usages_per_prompt
        total = usage_of(prompt, sum(usage["completion_tokens"] for usage in usages))
        one_prompt = self._expected.choices == self._expected.usages_per_prompt
        return usages[0] | total if one_prompt else total

    def _read(self, data: bytes | None) -> list[Delta]:
        events: list[sse.Event] = []
        deltas: list[Delta] = []
        broken = None
        try:
            if data is None:
                self._reader.close(events)
            else:
                self._reader.feed(data, events)
        except ApiError as error:
            broken = error
        try:
            for name, value, suspect in events:
                if value is sse.DONE:
                    self.done = not self._expected.done_needs_finish
                    self.ended = True
                    return deltas
                if name == b"error":
                    raise self._reported(value)
                if value is not None and name != b"ping":
                    self._event(value, suspect, deltas)
                    if self.ended:
                        return deltas
        except ApiError as error:
            broken = error
        if broken:
            self.failure = broken
            self.ended = True
        return deltas

    def _read_whole(self, body: bytes, lost: bool) -> list[Delta]:
        deltas: list[Delta] = []
        try:
            self._event(*sse.parse(body, self._repairs), deltas)
            self.done = self.done or (bool(deltas) and not self._needs_finish)
            if not deltas:
                raise bad_answer(f"the backend's answer has no choices: {excerpt(body)}")
        except ApiError as error:
            self.failure = error
        except ValueError:
            if body.startswith(b"{") and b"}\n" in body.replace(b"\r", b""):  # JSON lines, mislabelled
                self._begin_stream()
                return self._read(body + b"\n\n")
            if not lost:
                self.failure = bad_answer(f"the backend's answer is not JSON: {excerpt(body)}")
        return deltas

    def _reported(self, value: Any) -> ApiError:
        self._repairs.add(Repair.surface_error)
        self.reported_failure = True
        return read_error(value, self._common)

    def _note_model(self, name: Any) -> None:
        if name and type(name) is str:
            self.model = well_formed(name[:_LONGEST_NAME])

    def _count_tokens(self, prompt: Any, completion: Any) -> None:
        total = prompt + completion if type(prompt) is type(completion) is int else None
        self._count({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total})

    def _count(self, usage: Object) -> None:
        """Validates and stores the backend's usage. The proxy never estimates token counts."""
        if set(map(type, usage.values())) != {int} or min(usage.values()) < 0:
            usage = _counts(usage)
        prompt = usage.get("prompt_tokens")
        completion = usage.get("completion_tokens")
        if not (type(prompt) is int and type(completion) is int and 0 <= prompt < 2**40 and 0 <= completion < 2**40):
            self._repairs.add(Repair.fix_usage)
            return
        if type(usage.get("total_tokens")) is not int or usage["total_tokens"] < prompt + completion:
            usage["total_tokens"] = prompt + completion
            self._repairs.add(Repair.fix_usage)
        if usage["total_tokens"] or not self.usage:
            self.usage = usage
        if self._expected.usages_per_prompt:
            self._usages.append(usage)


def unreadable(what: str, value: Any) -> ApiError:
    return bad_answer(f"the backend sent {what} that cannot be read: {excerpt(dumps(value))}")


def _counts(fields: Object) -> Object:
    """Without nulls and negative numbers, and with whole numbers as integers."""
    kept: Object = {}
    for key, value in fields.items():
        if type(value) is int or (type(value) is float and value.is_integer() and key.endswith("tokens")):
            if value >= 0:
                kept[key] = int(value)
        elif value is not None:
            kept[key] = _counts(value) if type(value) is dict else value
    return kept
