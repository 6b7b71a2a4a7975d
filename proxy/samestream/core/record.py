"""What is known about one exchange. Its JSON form is a line of `log export`; docs/formats.md defines it."""

import base64
import itertools
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from samestream.core.events import Delta
from samestream.core.jsonio import Object

EXPORT_FORMAT = 1
Outcome = Literal["ok", "error", "cancelled"]


@dataclass(slots=True)
class Raw:
    """A backend's answer as it was read."""

    status: int = 0
    content_type: str = ""
    pieces: list[bytes] = field(default_factory=list)
    times: list[int] = field(default_factory=list)  # milliseconds since the request arrived
    complete: bool = False  # as far as HTTP could tell

    def to_json(self) -> Object:
        data = b"".join(self.pieces)
        try:
            body = {"text": data.decode()}
        except UnicodeDecodeError:
            body = {"base64": base64.b64encode(data).decode()}
        head = {"status": self.status, "content_type": self.content_type, "complete": self.complete}
        return head | body | {"sizes": list(map(len, self.pieces)), "times": self.times}

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        data = stored["text"].encode() if "text" in stored else base64.b64decode(stored["base64"])
        # The last piece takes the rest, so that a recording whose text was edited stays whole.
        cuts = [0, *itertools.accumulate(stored["sizes"][:-1]), len(data)]
        pieces = [data[start:end] for start, end in itertools.pairwise(cuts)] if data else []
        return cls(stored["status"], stored["content_type"], pieces, stored["times"], stored["complete"])


@dataclass(slots=True)
class Record:
    id: str
    started: float = 0  # seconds since 1970
    path: str = "/v1/chat/completions"
    fingerprint: str = ""
    outcome: Outcome = "ok"
    status: int = 200
    source: Literal["live", "journal"] = "live"
    request_id: str = ""
    run: str = ""
    model: str = ""
    backend: str = ""
    dialect: str = ""
    sampling: str = ""
    rules: list[int] = field(default_factory=list)
    injected: Object = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    truncated: Object | None = None
    repairs: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    advice: str = ""
    usage: Object | None = None
    timings: dict[str, float] = field(default_factory=dict)  # seconds
    error: Object | None = None
    preview: str = ""
    # The bodies: absent under `journal.bodies: false`, and not loaded for a list.
    request: Any = None
    sent: Any = None
    raw: Raw | None = None
    deltas: list[Delta] | None = None
    response: Any = None

    def summary(self) -> Object:
        return {name: getattr(self, name) for name in _SUMMARY}

    def answer_json(self) -> Object:
        return {
            "response": self.response,
            "deltas": self.deltas and [delta.to_json() for delta in self.deltas],
            "raw": self.raw and self.raw.to_json(),
        }

    def to_json(self) -> Object:
        asked = {"request": self.request, "sent": self.sent}
        return {"format": EXPORT_FORMAT} | self.summary() | asked | self.answer_json()

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        record = cls(**{name: stored[name] for name in (*_SUMMARY, "request", "sent", "response") if name in stored})
        if stored.get("raw"):
            record.raw = Raw.from_json(stored["raw"])
        if stored.get("deltas") is not None:
            record.deltas = [Delta.from_json(delta) for delta in stored["deltas"]]
        return record


BODIES = ("request", "sent", "raw", "deltas", "response")
_SUMMARY = tuple(one.name for one in fields(Record) if one.name not in BODIES)
