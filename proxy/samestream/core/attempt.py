"""One request to a backend, as a record keeps it."""

import base64
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

from samestream.core.errors import ApiError, cancellation
from samestream.core.jsonio import Object
from samestream.core.stored import Body, Figure, Holds, Label, Text, fields_holding


@dataclass(slots=True)
class Raw:
    """A backend's answer as it was read."""

    status: int = 0
    content_type: str = ""
    pieces: list[bytes] = field(default_factory=list)
    times: list[int] = field(default_factory=list)  # milliseconds since the request arrived
    complete: bool = False  # according to the HTTP framing

    def to_json(self) -> Object:
        data = b"".join(self.pieces)
        try:
            body: Object = {"text": data.decode()}
        except UnicodeDecodeError:
            body = {"base64": base64.b64encode(data).decode()}
        return self.without_body() | body

    def without_body(self) -> Object:
        head = {"status": self.status, "content_type": self.content_type, "complete": self.complete}
        return head | {"sizes": list(map(len, self.pieces)), "times": self.times}

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        data = stored["text"].encode() if "text" in stored else base64.b64decode(stored["base64"])
        # The last piece takes the rest, so that a recording whose text was edited stays whole.
        cuts = [0, *itertools.accumulate(stored["sizes"][:-1]), len(data)]
        pieces = [data[start:end] for start, end in itertools.pairwise(cuts)] if data else []
        times = [int(at) for at in stored["times"]]
        return cls(int(stored["status"]), str(stored["content_type"]), pieces, times, bool(stored["complete"]))


class Purpose(NamedTuple):
    """What an attempt is for. An answer has one part for each choice or try that takes a request of its own."""

    kind: Literal["first", "choice", "try"] = "first"
    part: int = 0
    resumes: bool = False  # it carries on where the attempt before it broke off


class _HasPurpose(Protocol):
    @property
    def purpose(self) -> Purpose: ...


Made = TypeVar("Made", bound=_HasPurpose)


def by_part(attempts: Iterable[Made]) -> list[list[Made]]:
    """The attempts that the answer consists of. One that starts a part anew replaces it, and all later parts."""
    parts: list[list[Made]] = []
    for attempt in attempts:
        if attempt.purpose.resumes and parts:
            parts[-1].append(attempt)
        else:
            parts[attempt.purpose.part :] = [[attempt]]
    return parts


@dataclass(kw_only=True, slots=True)
class RecordedAttempt:
    """docs/reference/formats.md explains the fields."""

    way: Figure[str] = "first"
    purpose: Figure[Purpose] = field(default_factory=Purpose)
    backend: Figure[str] = ""
    replica: Figure[str] = ""
    dialect: Figure[str] = ""
    template: Figure[Object | None] = None
    ended: Figure[float] = 0
    given: Figure[tuple[int, int]] = (0, 0)  # the characters and tokens of the answer that its prompt held
    answered_by: Label[str] = ""
    status: Figure[int] = 0
    error: Label[str] = ""  # the code, or else the status
    message: Text[str] = ""
    defect: Text[str] = ""
    sent: Body[Any] = None
    raw: Body[Raw | None] = None

    def failed(self, error: ApiError | None) -> Self:
        if not error:
            return self
        return replace(self, status=error.status, error=error.code or str(error.status), message=error.message)

    def failure(self) -> ApiError | None:
        if self.error == "cancelled":
            return cancellation()
        code = None if self.error.isdecimal() else self.error
        return ApiError(self.status or 502, self.message, code) if self.error else None

    def summary(self) -> Object:
        own = {name: value for name in _PLAIN if (value := getattr(self, name))}
        own |= {"purpose": self.purpose.kind, "part": self.purpose.part}
        if self.purpose.resumes:
            own |= {"resumes": True, "given": list(self.given)}
        return {"replica": self.replica, "way": self.way, "ended": self.ended} | own

    def to_json(self) -> Object:
        return self.summary() | {"sent": self.sent, "raw": self.raw and self.raw.to_json()}

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        characters, tokens = stored.get("given", (0, 0))
        return cls(
            **{name: stored[name] for name in _PLAIN if name in stored},
            purpose=Purpose(stored.get("purpose", "first"), int(stored.get("part", 0)), bool(stored.get("resumes"))),
            given=(int(characters), int(tokens)),
            sent=stored.get("sent"),
            raw=Raw.from_json(stored["raw"]) if stored.get("raw") else None,
        )


_SUMMARY = fields_holding(RecordedAttempt, Holds.figure, Holds.label, Holds.text)
_PLAIN = tuple(name for name in _SUMMARY if name not in ("purpose", "given"))


def with_answer(attempts: Sequence[RecordedAttempt]) -> list[RecordedAttempt]:
    """The attempts from whose raw answers the client's answer was made."""
    used = itertools.chain.from_iterable(by_part(attempts))
    return [one for one in used if one.raw and (not one.purpose.resumes or (one.raw.status == 200 and one.raw.pieces))]


def joined_raw(attempts: Sequence[RecordedAttempt]) -> Object | None:
    """An export's `raw`: those answers one after another, with the places where each begins."""
    answers = [(one, one.raw) for one in with_answer(attempts) if one.raw]
    if not answers:
        return None
    raws = [raw for _, raw in answers]
    pieces = [piece for raw in raws for piece in raw.pieces]
    whole = replace(raws[-1], pieces=pieces, times=[at for raw in raws for at in raw.times])
    starts = [0, *itertools.accumulate(len(raw.pieces) for raw in raws[:-1])]
    resumes = []
    tries = []
    for start, (one, _) in zip(starts, answers, strict=True):
        if one.purpose.resumes:
            resumes.append([start, *one.given])
        elif one.purpose.kind == "try":
            tries.append([start, int("opens" in (one.template or {}))])
    places = {"starts": starts[1:], "resumes": resumes, "tries": tries}
    return whole.to_json() | {name: found for name, found in places.items() if found}
