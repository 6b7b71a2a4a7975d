"""What is known about one exchange. Its JSON form is a line of `log export`; docs/reference/formats.md defines it."""

import hashlib
import itertools
import operator
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from samestream.core import paths
from samestream.core.attempt import Raw, RecordedAttempt, joined_raw, with_answer
from samestream.core.conversation import Conversation
from samestream.core.errors import ApiError, cancellation
from samestream.core.events import Delta
from samestream.core.jsonio import Object, dumps
from samestream.core.repair import Flag
from samestream.core.request import Kind
from samestream.core.stored import Body, Figure, Holds, Label, Text, Unstored, fields_holding

EXPORT_FORMAT = 3
Outcome = Literal["ok", "error", "cancelled"]


def _ids_of_one_batch() -> list[str]:
    """They share their first three digits, so that a commit writes one page of their index."""
    digits = secrets.token_hex(11 * 64 + 1)
    return [digits[:3] + digits[start : start + 21] for start in range(3, 3 + 21 * 64, 21)]


_ids = itertools.chain.from_iterable(iter(_ids_of_one_batch, None))


def new_id() -> str:
    """24 hex digits."""
    return next(_ids)


def pin_key(fingerprint: str, backend: str, revision: str, caller: str) -> str:
    return hashlib.sha256(dumps([fingerprint, backend, revision, caller])).hexdigest()[:32]


def cached_tokens_in(usage: Object) -> int | None:
    """How many of the prompt's tokens the backend had in its cache, if it said so."""
    details = usage.get("prompt_tokens_details")
    cached = details.get("cached_tokens") if isinstance(details, dict) else None
    return cached if type(cached) is int and 0 <= cached <= usage.get("prompt_tokens", 0) else None


# Each of these parts is made once while a request is handled, and a record is composed of them.


@dataclass(kw_only=True)
class Arrival:
    started: Figure[float] = 0  # seconds since 1970
    path: Figure[str] = paths.CHAT
    address: Figure[str] = ""  # the proxy's address, as the client wrote it
    key_name: Figure[str] = ""  # the name of the caller's key in `auth.keys`
    request_id: Label[str] = ""
    run: Label[str] = ""
    session: Label[str] = ""  # from a header; otherwise the journal gives it the parent's session, or its own id
    replay_of: Figure[str] = ""


@dataclass(kw_only=True)
class Question:
    model: Label[str] = ""
    caller: Figure[str] = ""  # a keyed hash of the credential; set for chats, and in pin mode
    sampling: Figure[str] = ""
    thinking: Figure[bool | None] = None  # what a Messages or Responses client asked for
    rules: Figure[list[int]] = field(default_factory=list)
    ruled: Text[Object] = field(default_factory=dict)  # the model and parameters set by rules; null means dropped
    text_rules: Figure[Object] = field(default_factory=dict)
    request: Body[Any] = None
    resolved: Body[Any] = None  # the request as a self-contained chat or completion; None if it equals `request`
    conversation: Unstored[Conversation | None] = field(default=None, compare=False, repr=False)

    @property
    def translated(self) -> Any:
        """The request as a chat or a completion, which is the form that comparisons and replays use."""
        return self.resolved or self.request


@dataclass(kw_only=True)
class Identity:
    fingerprint: Figure[str] = ""
    unmasked: Figure[str] = ""  # the fingerprint without masking, if an `ignore` rule applied
    outdated: Figure[bool] = False  # an earlier release took the fingerprint, and today's may differ


@dataclass(kw_only=True)
class Provenance:
    """Where an answer comes from, and what was done to its request."""

    source: Figure[Literal["live", "journal"]] = "live"
    recording: Figure[str] = ""  # the exchange whose answer was repeated
    backend: Figure[str] = ""
    revision: Figure[str] = ""
    fallback_from: Figure[str] = ""
    dialect: Figure[str] = ""
    seed: Figure[int | None] = None  # if the proxy drew it
    injected: Text[Object] = field(default_factory=dict)
    ignored: Label[list[str]] = field(default_factory=list)
    truncated: Figure[Object | None] = None
    fitted: Figure[list[str]] = field(default_factory=list)
    template: Figure[Object | None] = None  # what was known of the chat template


@dataclass(kw_only=True)
class Work:
    """What the attempts add up to."""

    answered_by: Label[str] = ""
    replica: Figure[str] = ""
    retries: Figure[int] = 0
    attempts: Text[list[RecordedAttempt]] = field(default_factory=list)  # set if there was more than one
    repairs: Figure[list[str]] = field(default_factory=list)
    flags: Figure[list[str]] = field(default_factory=list)
    advice: Figure[str] = ""
    spent: Figure[Object | None] = None  # the tokens of all tries, if the proxy asked more than once
    sent: Body[Any] = None  # by the first attempt that the answer consists of
    raw: Body[Raw | None] = None  # of the last one


@dataclass(kw_only=True)
class Result:
    outcome: Figure[Outcome] = "ok"
    status: Figure[int] = 200
    error: Text[Object | None] = None
    pinned: Figure[bool] = False
    answer_hash: Figure[str] = ""  # "<hash of the backend and its revision>:<hash of the answer>"
    usage: Figure[Object | None] = None
    timings: Figure[dict[str, float]] = field(default_factory=dict)  # seconds
    preview: Text[str] = ""
    deltas: Body[Sequence[Delta] | None] = None
    response: Body[Any] = None


@dataclass(kw_only=True)
class Relations:
    """The journal adds these when it writes the record."""

    parent: Figure[str] = ""  # the exchange whose answer is this request's last assistant turn
    cache_break: Figure[Object | None] = None  # why the prompt does not extend the parent's
    drifted_from: Figure[str] = ""


Part = Arrival | Question | Identity | Provenance | Work | Result


@dataclass
class Record(Relations, Result, Work, Provenance, Identity, Question, Arrival):
    """The journal's thread completes it: it sets `Relations`, a missing `session`, and the flag `drift`."""

    id: Figure[str]

    @classmethod
    def of(cls, exchange_id: str, *parts: Part) -> Self:
        """The parts must be one of each kind. Their fields are copied at once, which is quicker than by name."""
        record = cls.__new__(cls)
        record.id = exchange_id
        for part in (*parts, Relations()):
            vars(record).update(vars(part))
        return record

    @property
    def kind(self) -> Kind:
        return "completion" if self.path == paths.COMPLETIONS else "chat"

    @property
    def is_generation(self) -> bool:
        return self.path in paths.GENERATION

    @property
    def owner(self) -> str:
        return self.key_name or self.caller

    @property
    def cached_tokens(self) -> int | None:
        return cached_tokens_in(self.usage or {})

    @property
    def marks(self) -> list[str]:
        """Its flags, and whatever else a list shows and filters by."""
        return [*self.flags, Flag.fallback] if self.fallback_from else self.flags

    @property
    def tokens(self) -> Object | None:
        """The tokens that the backend read and wrote. Limits, metrics and reports count these."""
        return self.spent or self.usage

    @property
    def pin_key(self) -> str:
        return pin_key(self.fingerprint, self.backend, self.revision, self.caller)

    def failure(self) -> ApiError:
        """The error that a client gets when this exchange is replayed but has no answer."""
        return ApiError.from_json(self.error or {"status": 502, "message": f"the recording {self.id} has no answer"})

    def every_attempt(self) -> list[RecordedAttempt]:
        """A single attempt is not stored apart, because the record says all about it."""
        if self.attempts or self.source != "live":
            return self.attempts
        only = RecordedAttempt(
            **{name: getattr(self, name) for name in _OF_ONLY_ATTEMPT}, ended=self.timings.get("total", 0)
        )
        if self.outcome == "cancelled":
            return [only.failed(cancellation())]
        return [only.failed(self.failure() if self.error else None)]

    def without_bodies(self) -> Self:
        attempts = [replace(one, sent=None, raw=None) for one in self.attempts]
        return replace(self, **dict.fromkeys(BODIES), conversation=None, attempts=attempts)  # type: ignore[arg-type]

    def summary(self) -> Object:
        summary = dict(zip(_SUMMARY, _summary_values(self), strict=True))
        return {"id": self.id} | summary | {"attempts": [one.summary() for one in self.attempts]}

    def short_summary(self) -> Object:
        """The summary without the values that `from_json` gives by itself."""
        values = _summary_values(self)
        summary = dict(zip(itertools.compress(_SUMMARY, values), filter(None, values), strict=True))
        if self.thinking is False:
            summary["thinking"] = False
        if self.attempts:
            summary["attempts"] = [one.summary() for one in self.attempts]
        summary["answered_by"] = self.answered_by
        if self.answered_by == self._usual_answerer:
            del summary["answered_by"]
        return summary

    @property
    def _usual_answerer(self) -> str:
        return self.model if self.outcome == "ok" else ""

    def to_json(self) -> Object:
        bodies = {name: getattr(self, name) for name in BODIES}
        bodies["deltas"] = None if self.deltas is None else [delta.to_json() for delta in self.deltas]
        bodies["raw"] = joined_raw(self.attempts) if self.attempts else self.raw and self.raw.to_json()
        return (
            {"format": EXPORT_FORMAT} | self.summary() | bodies | {"attempts": [one.to_json() for one in self.attempts]}
        )

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        record = cls(**{name: stored[name] for name in (*_SUMMARY, *REQUESTS, "response") if name in stored})
        if record.is_generation and not record.session:
            record.session = record.id
        if "answered_by" not in stored:
            record.answered_by = record._usual_answerer
        record.attempts = [RecordedAttempt.from_json(one) for one in stored.get("attempts", ())]
        if answers := with_answer(record.attempts):
            record.raw = answers[-1].raw
        elif stored.get("raw"):
            record.raw = Raw.from_json(stored["raw"])
        if stored.get("deltas") is not None:
            record.deltas = [Delta.from_json(delta) for delta in stored["deltas"]]
        return record


REQUESTS = ("request", "resolved", "sent")
BODIES = fields_holding(Record, Holds.body)
_SUMMARY = fields_holding(Record, Holds.figure, Holds.label, Holds.text)
_summary_values = operator.attrgetter(*_SUMMARY)
_OF_ONLY_ATTEMPT = ("backend", "replica", "dialect", "template", "answered_by", "sent", "raw")
