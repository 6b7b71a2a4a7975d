"""Removes from a record what the configuration does not allow to be stored."""

import re
import zlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from samestream.core import jsonio
from samestream.core.attempt import RecordedAttempt
from samestream.core.record import Record
from samestream.core.stored import Holds, fields_holding
from samestream.journal.texts import Path, changed, events_in, texts_in_answer, written_in

if TYPE_CHECKING:
    from samestream.config.schema import JournalConfig

Holder = TypeVar("Holder", Record, RecordedAttempt)
REDACTED = "[redacted]"
_KEPT = {kind: fields_holding(kind, Holds.figure, Holds.label) for kind in (Record, RecordedAttempt)}
_RANDOM = [("id",)]  # a pattern for digits would match some answers' ids by chance


def storable(record: Record, config: "JournalConfig") -> Record:
    if not config.bodies:
        return _figures_only(record)
    return _redacted(record, config.redact) if config.redact else record


def _figures_only(record: Record) -> Record:
    kept = _without_text(record)
    kept.attempts = [_without_text(one) for one in record.attempts]
    kept.error = record.error and record.error | {"message": ""}
    kept.injected = {name: value if isinstance(value, int | float) else None for name, value in record.injected.items()}
    kept.pinned = False
    return kept


def _without_text(holder: Holder) -> Holder:
    kind = type(holder)
    return kind(**{name: getattr(holder, name) for name in _KEPT[kind]})


def _redacted(record: Record, patterns: list[re.Pattern[str]]) -> Record:
    def hide(text: str, path: Path = ()) -> str:
        for pattern in patterns:
            text = pattern.sub(REDACTED, text)
        return text

    def has_secret(answer: Any) -> bool:
        return any(hide(text) != text for text, path in texts_in_answer(answer) if path not in _RANDOM)

    stored = replace(record, raw=None, **changed(written_in(record), hide))
    stored.attempts = [replace(one, raw=None, **changed(written_in(one), hide)) for one in record.attempts]
    if stored.session != record.session:  # different sessions must keep different names
        stored.session = f"{REDACTED}-{zlib.crc32(record.session.encode(errors='replace')):08x}"
    is_asked_whole = (stored.request, stored.resolved) == (record.request, record.resolved)
    if record.raw and not record.is_generation and record.outcome == "ok":  # a relayed answer has no other form
        try:
            answer = jsonio.loads(b"".join(record.raw.pieces))
        except ValueError:  # a stream of an unknown form may spell a secret in any way
            return stored
        if has_secret(answer):
            return stored.without_bodies()  # the request may hold the same text as token ids
        if is_asked_whole:
            stored.raw = record.raw
            stored.attempts[-1:] = [replace(one, raw=record.raw) for one in stored.attempts[-1:]]
        return stored
    # These quote a part of a rejected answer, which may end in the middle of a secret.
    if (record.attempts or record.error) and has_secret(events_in(record)):
        stored.attempts = [replace(one, defect=one.defect and REDACTED) for one in stored.attempts]
        if stored.error and stored.error.get("code") == "invalid_output":
            stored.error["message"] = REDACTED
    if is_asked_whole and not has_secret(record.response):
        return stored
    # Chunks, log-probabilities and unknown fields could reveal the secret, and the preview may hold a part of it.
    stored.preview = ""
    stored.deltas = None
    response = record.response or {}
    if "choices" not in response:
        stored.response = changed(record.response, hide)
        return stored
    bare = [_only(one, "index", "message", "text", "finish_reason") | {"logprobs": None} for one in response["choices"]]
    hidden = changed(bare, hide)
    stored.pinned = record.pinned and hidden == bare
    stored.response = _only(response, "id", "object", "created", "usage") | {"model": stored.model, "choices": hidden}
    return stored


def _only(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}
