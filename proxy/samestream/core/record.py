"""What is known about one exchange. Its JSON form is a line of `log export`; docs/formats.md defines it."""

import base64
import hashlib
import itertools
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from samestream.core.errors import ApiError
from samestream.core.events import Delta
from samestream.core.jsonio import Object, dumps
from samestream.core.request import Kind

EXPORT_FORMAT = 2
_GENERATION_PATHS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")
Outcome = Literal["ok", "error", "cancelled"]

_id_prefixes = (prefix for _ in itertools.count() for prefix in [os.urandom(2).hex()[:3]] * 64)


def new_id() -> str:
    """24 hex digits. Each batch of 64 ids shares its first three digits, so a commit writes one index page."""
    return next(_id_prefixes) + os.urandom(11).hex()[1:]


def pin_key(fingerprint: str, backend: str, revision: str, caller: str) -> str:
    return hashlib.sha256(dumps([fingerprint, backend, revision, caller])).hexdigest()[:32]


@dataclass(slots=True)
class Raw:
    """A backend's answer as it was read."""

    status: int = 0
    content_type: str = ""
    pieces: list[bytes] = field(default_factory=list)
    times: list[int] = field(default_factory=list)  # milliseconds since the request arrived
    complete: bool = False  # according to the HTTP framing
    starts: list[int] = field(default_factory=list)  # with several requests: each later answer's first piece
    # For each resumed attempt: its first piece, and how many characters and tokens of the answer its prompt held.
    resumes: list[list[int]] = field(default_factory=list)
    # For each try after a faulty turn: its first piece, and 1 if its prompt left a thinking block open.
    tries: list[list[int]] = field(default_factory=list)

    @classmethod
    def joined(cls, raws: list["Raw"]) -> "Raw":
        offsets = [0, *itertools.accumulate(len(raw.pieces) for raw in raws[:-1])]
        starts = [offset + at for offset, raw in zip(offsets, raws, strict=True) for at in (0, *raw.starts)][1:]
        placed = list(zip(offsets, raws, strict=True))
        return replace(
            raws[-1],
            pieces=[piece for raw in raws for piece in raw.pieces],
            times=[at for raw in raws for at in raw.times],
            starts=starts,
            resumes=[[offset + at, *rest] for offset, raw in placed for at, *rest in raw.resumes],
            tries=[[offset + at, *rest] for offset, raw in placed for at, *rest in raw.tries],
        )

    def split(self) -> list["Raw"]:
        """One `Raw` per backend request. Each keeps its own entry in `resumes` or `tries`."""
        raws = [
            Raw(
                200,
                self.content_type,
                self.pieces[start:end],
                self.times[start:end],
                complete=all(at != end for at, *_ in self.resumes),
                resumes=[[0, *rest] for at, *rest in self.resumes if at == start],
                tries=[[0, *rest] for at, *rest in self.tries if at == start],
            )
            for start, end in itertools.pairwise([0, *self.starts, len(self.pieces)])
        ]
        return [*raws[:-1], replace(raws[-1], status=self.status, complete=self.complete)]

    def to_json(self) -> Object:
        data = b"".join(self.pieces)
        try:
            body: Object = {"text": data.decode()}
        except UnicodeDecodeError:
            body = {"base64": base64.b64encode(data).decode()}
        return self.without_body() | body

    def without_body(self) -> Object:
        head: Object = {"status": self.status, "content_type": self.content_type, "complete": self.complete}
        several = {"starts": self.starts, "resumes": self.resumes, "tries": self.tries}
        head |= {name: places for name, places in several.items() if places}
        return head | {"sizes": list(map(len, self.pieces)), "times": self.times}

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        data = stored["text"].encode() if "text" in stored else base64.b64decode(stored["base64"])
        # The last piece takes the rest, so that a recording whose text was edited stays whole.
        cuts = [0, *itertools.accumulate(stored["sizes"][:-1]), len(data)]
        pieces = [data[start:end] for start, end in itertools.pairwise(cuts)] if data else []
        times = [int(at) for at in stored["times"]]
        starts = [int(at) for at in stored.get("starts", ())]
        resumes = [[int(at), int(characters), int(tokens)] for at, characters, tokens in stored.get("resumes", ())]
        tries = [[int(at), int(opened)] for at, opened in stored.get("tries", ())]
        status = int(stored["status"])
        return cls(status, str(stored["content_type"]), pieces, times, bool(stored["complete"]), starts, resumes, tries)


@dataclass(slots=True)
class Record:
    id: str
    started: float = 0  # seconds since 1970
    path: str = "/v1/chat/completions"
    fingerprint: str = ""
    unmasked: str = ""  # the fingerprint without masking, if an `ignore` rule applied
    outdated: bool = False  # an earlier release took the fingerprint, and today's may differ
    outcome: Outcome = "ok"
    status: int = 200
    source: Literal["live", "journal"] = "live"
    recording: str = ""  # the exchange whose answer was repeated
    replay_of: str = ""
    pinned: bool = False
    caller: str = ""  # a keyed hash of the credential; set for chats, and in pin mode
    key_name: str = ""  # the name of the caller's key in `auth.keys`
    request_id: str = ""
    address: str = ""  # the proxy's address, as the client wrote it
    run: str = ""
    session: str = ""  # from a header; otherwise the journal gives it the parent's session, or its own id
    parent: str = ""  # the exchange whose answer is this request's last assistant turn
    cache_break: Object | None = None  # why the prompt does not extend the parent's
    model: str = ""
    backend: str = ""
    replica: str = ""
    fallback_from: str = ""
    retries: int = 0
    attempts: list[Object] = field(default_factory=list)  # set if there was more than one
    revision: str = ""
    dialect: str = ""
    sampling: str = ""
    seed: int | None = None  # if the proxy drew it
    thinking: bool | None = None  # what a Messages or Responses client asked for
    rules: list[int] = field(default_factory=list)
    ruled: Object = field(default_factory=dict)  # the model and parameters set by rules; null means dropped
    text_rules: Object = field(default_factory=dict)
    injected: Object = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    truncated: Object | None = None
    fitted: list[str] = field(default_factory=list)
    template: Object | None = None  # what was known of the chat template
    repairs: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    advice: str = ""
    answer_hash: str = ""  # "<hash of the backend and its revision>:<hash of the answer>"
    drifted_from: str = ""
    usage: Object | None = None
    spent: Object | None = None  # the tokens of all tries, if the proxy asked more than once
    timings: dict[str, float] = field(default_factory=dict)  # seconds
    error: Object | None = None
    preview: str = ""
    # The bodies: absent under `journal.bodies: false`, and not loaded for a list.
    request: Any = None
    resolved: Any = None  # the request as a self-contained chat or completion; None if it equals `request`
    sent: Any = None
    raw: Raw | None = None
    deltas: Sequence[Delta] | None = None
    response: Any = None

    @property
    def kind(self) -> Kind:
        return "completion" if self.path == "/v1/completions" else "chat"

    @property
    def is_generation(self) -> bool:
        return self.path in _GENERATION_PATHS

    @property
    def asked(self) -> Any:
        """The request as a chat or a completion, which is the form that comparisons and replays use."""
        return self.resolved or self.request

    @property
    def owner(self) -> str:
        return self.key_name or self.caller

    @property
    def cached_tokens(self) -> int | None:
        """How many of the prompt's tokens the backend had in its cache, if it said so."""
        details = (self.usage or {}).get("prompt_tokens_details")
        cached = details.get("cached_tokens") if isinstance(details, dict) else None
        return cached if type(cached) is int and 0 <= cached <= (self.usage or {}).get("prompt_tokens", 0) else None

    @property
    def work(self) -> Object | None:
        """The tokens that the backend read and wrote. Limits, metrics and reports count these."""
        return self.spent or self.usage

    @property
    def pin_key(self) -> str:
        return pin_key(self.fingerprint, self.backend, self.revision, self.caller)

    def failure(self) -> ApiError:
        """The error that a client gets when this exchange is replayed but has no answer."""
        return ApiError.from_json(self.error or {"status": 502, "message": f"the recording {self.id} has no answer"})

    def without_bodies(self) -> Self:
        return replace(self, request=None, resolved=None, sent=None, raw=None, deltas=None, response=None)

    def summary(self) -> Object:
        return dict(zip(_SUMMARY, _summary_values(self), strict=True))

    def short_summary(self) -> Object:
        """The summary without its empty values."""
        values = _summary_values(self)
        summary = dict(zip(itertools.compress(_SUMMARY, values), filter(None, values), strict=True))
        if self.thinking is False:
            summary["thinking"] = False
        return summary

    def to_json(self) -> Object:
        bodies = {name: getattr(self, name) for name in (*REQUESTS, "response")}
        bodies["deltas"] = None if self.deltas is None else [delta.to_json() for delta in self.deltas]
        return {"format": EXPORT_FORMAT} | self.summary() | bodies | {"raw": self.raw and self.raw.to_json()}

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        record = cls(**{name: stored[name] for name in (*_SUMMARY, *REQUESTS, "response") if name in stored})
        if record.is_generation and not record.session:
            record.session = record.id
        if stored.get("raw"):
            record.raw = Raw.from_json(stored["raw"])
        if stored.get("deltas") is not None:
            record.deltas = [Delta.from_json(delta) for delta in stored["deltas"]]
        return record


REQUESTS = ("request", "resolved", "sent")
# Beside the answer, these can hold what a user or a model wrote.
TEXT_FIELDS = (
    *REQUESTS,
    "error",
    "injected",
    "ruled",
    "ignored",
    "attempts",
    "run",
    "session",
    "request_id",
    "model",
    "preview",
)
BODIES = (*REQUESTS, "raw", "deltas", "response")
_SUMMARY = tuple(one.name for one in fields(Record) if one.name not in BODIES)
_summary_values = operator.attrgetter(*_SUMMARY)
