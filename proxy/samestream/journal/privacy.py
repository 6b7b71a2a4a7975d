"""Removes from a record what the configuration does not allow to be stored."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from samestream.core import jsonio
from samestream.core.jsonio import map_strings
from samestream.core.record import REQUESTS, Record

if TYPE_CHECKING:
    from samestream.config.schema import JournalConfig

REDACTED = "[redacted]"


def storable(record: Record, config: "JournalConfig") -> Record:
    if not config.bodies:
        return _figures_only(record)
    return _redacted(record, config.redact) if config.redact else record


def _figures_only(record: Record) -> Record:
    # A backend's error message may quote the prompt, a defect may quote the answer, and a rule may inject any text.
    error = record.error and record.error | {"message": ""}
    figures = {name: value if isinstance(value, int | float) else None for name, value in record.injected.items()}
    attempts = [{name: value for name, value in one.items() if name != "defect"} for one in record.attempts]
    return replace(
        record.without_bodies(), preview="", error=error, injected=figures, ruled={}, attempts=attempts, pinned=False
    )


def _redacted(record: Record, patterns: list[re.Pattern[str]]) -> Record:
    def hide(text: str) -> str:
        for pattern in patterns:
            text = pattern.sub(REDACTED, text)
        return text

    texts = {
        name: map_strings(getattr(record, name), hide)
        for name in (*REQUESTS, "error", "injected", "ruled", "run", "attempts")
    }
    # In the raw bytes, chunks and escapes can split a secret so that no pattern matches.
    stored = replace(record, raw=None, **texts)
    if record.raw and not record.is_generation and record.outcome == "ok":  # a relayed answer has no other form
        try:
            strings = list(jsonio.strings_in(jsonio.loads(b"".join(record.raw.pieces))))
        except ValueError:  # a stream of an unknown form cannot be searched
            return stored
        # The strings may be tokens, which spell a secret only when they are joined.
        if any(hide(text) != text for text in (*strings, "".join(strings))):
            return replace(stored, request=None, sent=None)  # the request may hold the same text as token ids
        return replace(stored, raw=record.raw) if stored.request == record.request else stored
    answer = {name: value for name, value in (record.response or {}).items() if name != "id"}
    clean = map_strings(answer, hide) == answer
    if stored.request == record.request and clean:
        return stored
    hidden = map_strings(answer.get("choices") or [], hide)
    # Chunks, log-probabilities and unknown fields could reveal the secret, and the preview may hold a part of it.
    stored.preview = ""
    stored.deltas = None
    stored.pinned = record.pinned and hidden == answer.get("choices")
    if "choices" not in answer:
        stored.response = map_strings(record.response, hide)
    else:
        bare = [_only(choice, "index", "message", "text", "finish_reason") | {"logprobs": None} for choice in hidden]
        stored.response = _only(record.response, "id", "object", "created", "model", "usage") | {"choices": bare}
    return stored


def _only(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}
