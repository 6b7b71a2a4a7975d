"""A backend's events, beside the events that the client received."""

import contextlib
import itertools

from samestream.config.load import Setup
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.text import json_text
from samestream.stream.recorded import client_encoder, recorded_answer
from samestream.stream.rerun import EventStep, Rerun, events_of

_MOST_ROWS = 2000
_LONGEST = 4000
# Keep-alives are not recorded, and they take sequence numbers too.
_ENVELOPE = ("id", "object", "created", "model", "sequence_number")
_OF_RESPONSE = ("id", "status", "output", "usage", "error", "incomplete_details")


def chunk_rows(record: Record, played: Record | None, setup: Setup) -> Object:
    """The client's events come from the record. The repairs run again only to align them with the backend's events."""
    source = played or record
    steps = list[EventStep]()
    if record.raw:
        with contextlib.suppress(ApiError):
            steps = Rerun.as_recorded(record, setup).run()[0][:_MOST_ROWS]
    deltas, ending = recorded_answer(source)
    ending = ending if record.outcome == "ok" else Ending(error=record.failure())
    again = [delta for step in steps for delta in step.deltas]
    whole = len(steps) < _MOST_ROWS
    aligned = bool(steps) and list(map(_said, again)) == list(map(_said, deltas if whole else deltas[: len(again)]))
    if not aligned:
        raws = [(number, one.raw) for number, one in enumerate(record.every_attempt()) if one.raw]
        events = (EventStep(at, event, [], [], number) for number, raw in raws for at, event in events_of(raw))
        steps = list(itertools.islice(events, _MOST_ROWS))
        steps += [EventStep(delta.at, b"", [delta], []) for delta in deltas[:_MOST_ROWS]]
        steps = sorted(steps, key=lambda step: step.at)
        whole = whole and len(deltas) <= _MOST_ROWS
    rows = [
        {
            "at": step.at,
            "attempt": step.attempt + 1 if record.attempts and (aligned or step.raw) else None,
            "raw": step.raw and _brief(step.raw),
            "last": aligned and not step.raw,
            "repairs": step.repairs,
            "sent": [],
        }
        for step in steps
    ]
    # Redaction drops the chunks, and a client that left may not have had all that was recorded for others.
    begun = record.status in (200, 499) and source.deltas is not None and not (played and record.outcome != "ok")
    if streamed := bool(record.request.get("stream") and begun and rows and not record.replay_of):
        encoder = client_encoder(record)
        recorded = iter(deltas)
        written = [encoder.encode([*itertools.islice(recorded, len(step.deltas))]) for step in steps]
        written[-1] += encoder.end(ending) if whole and record.outcome != "cancelled" else b""
        if record.outcome == "cancelled" and rows[-1]["last"]:  # the repairs released that text after the client left
            written[-1] = b""
        for row, data in zip(rows, written, strict=True):
            row["sent"] = [_brief(event) for event in data.split(b"\n\n") if event]
    return {
        "rows": rows if streamed else [row for row in rows if row["raw"] or row["repairs"]],
        "streamed": streamed,
        "whole": whole,
    }


def _said(delta: Delta) -> object:
    """A delta's content without its tool call ids, which are random in each run."""
    return delta.index, delta.content, delta.reasoning, [(call.name, call.arguments) for call in delta.calls or ()]


def _lean(value: object) -> object:
    if isinstance(value, dict):
        return {key: _lean(item) for key, item in value.items() if item is not None}
    return [_lean(item) for item in value] if isinstance(value, list) else value


def _brief(event: bytes) -> str:
    """An event without its envelope and its nulls, which would hide the differences."""
    try:
        chunk = jsonio.loads(event.strip().rpartition(b"\n")[2].removeprefix(b"data:"))
        choices = chunk.pop("choices", None) or []
        name = chunk.pop("type") if event.startswith(b"event:") else ""
        rest = {key: value for key, value in chunk.items() if key not in _ENVELOPE and (value or name)}
        if name and "response" in rest:
            rest["response"] = {key: rest["response"].get(key) for key in _OF_RESPONSE}
        shown = [{key: value for key, value in choice.items() if (key, value) != ("index", 0)} for choice in choices]
        text = " ".join([name, *(json_text(_lean(part)) for part in [*shown, rest] if part)]).strip() or "{}"
    except (ValueError, AttributeError, TypeError, KeyError):
        text = event.strip().removeprefix(b"data:").strip().decode(errors="replace")
    return text[:_LONGEST] + "…" * (len(text) > _LONGEST)
