"""Finds the text in a record, however it is encoded. Redaction, search and erasing all go by this."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from samestream.core import jsonio
from samestream.core.attempt import Raw, RecordedAttempt
from samestream.core.record import Record
from samestream.core.stored import Holds, fields_holding

Path = tuple[object, ...]
Change = Callable[[str, Path], str]

# In these objects, the user or the model chooses the keys, and any number may be private.
_FREE_FORM = frozenset(
    {"metadata", "client_metadata", "input", "arguments", "chat_template_kwargs", "default", "const"}
)
_NAMED_BY_CLIENT = {("properties",), ("$defs",), ("definitions",)}
_FIELD_NAME = re.compile(r"[$a-z][a-zA-Z_]*|\d{1,6}")  # the latter is a token's id
_SMALLEST_PRIVATE = 10**6  # elsewhere, a smaller number is a parameter, a count or a token's id
_LARGE_FIGURES = ("created", "seed", "_at", "_duration", "_ns", "max_tokens")
_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\[nrtbf"/\\])+""")
_DEEPEST_ENCODING = 4
_WRITTEN = {
    kind: set(fields_holding(kind, Holds.label, Holds.text, Holds.body)) - {"attempts", "raw", "deltas", "response"}
    for kind in (Record, RecordedAttempt)
}

# A single word in one of these fields is the protocol's, so a search for `user` or `stop` does not find everything.
_PROTOCOL = frozenset(
    {
        *("role", "type", "model", "status", "previous_response_id"),
        *("tool_choice", "reasoning_effort", "effort", "include", "detail", "format", "encoding_format", "media_type"),
        *("signature", "encrypted_content", "code", "param", "data", "object", "system_fingerprint", "request_id"),
        *("finish_reason", "done_reason", "created_at", "answered_by", "error", "event_id", "msg"),
    }
)
_ENVELOPE = frozenset({"id", "object", "created", "model", "system_fingerprint"})
_IDS = ("id", "call_id", "tool_call_id", "tool_use_id")
_SHORTEST_ID_START = 11  # characters, which is more than any prefix such as `chatcmpl-`
_INLINE_FILE = re.compile(r"data:[\w/+.;=-]*;base64,\S*\s*")
_EXCHANGE_ID = re.compile(r"[0-9a-f]{24}")


def changed(value: Any, change: Change, path: Path = (), free_form: bool = False) -> Any:
    """A copy in which each text has passed through `change`: strings, what they encode, chosen keys and numbers."""
    if isinstance(value, str):
        return _changed_string(value, change, path)
    if isinstance(value, list):
        return [changed(item, change, _place_of(item, path), free_form) for item in value]
    if isinstance(value, dict):
        copy = {}
        for key, item in value.items():
            is_chosen = free_form or path[-1:] in _NAMED_BY_CLIENT or not _FIELD_NAME.fullmatch(key)
            name = change(key, ()) if is_chosen else key
            is_free = free_form or (key in _FREE_FORM and isinstance(item, dict))
            copy[name] = changed(item, change, (*path, None if free_form else key), is_free)
        return copy
    if type(value) in (int, float) and (free_form or _may_be_private(value, path)):
        digits = str(value)
        return value if (new := change(digits, ())) == digits else new
    return value


def _place_of(item: object, path: Path) -> Path:
    """The chunks of several choices or calls come in turns."""
    return (*path, item["index"]) if type(item) is dict and type(item.get("index")) is int else path


def _may_be_private(number: float, path: Path) -> bool:
    return abs(number) >= _SMALLEST_PRIVATE and not (path and str(path[-1]).endswith(_LARGE_FIGURES))


def _changed_string(text: str, change: Change, path: Path) -> str:
    """A string may be JSON, whole or cut off, whose escapes hide its text."""
    if "\\" in text and (value := jsonio.arguments_value(text)) is not None:
        new = changed(value, change, free_form=True)
        text = text if new == value else json.dumps(new, ensure_ascii=False)
    text = decoded = change(text, path)
    for _ in range(_DEEPEST_ENCODING):
        if not _ESCAPES.search(decoded):
            break
        decoded = _ESCAPES.sub(lambda found: jsonio.well_formed(json.loads(f'"{found[0]}"')), decoded)
        if (new := change(decoded, ())) != decoded:
            text = decoded = new
    return text


def texts_in(value: Any) -> list[tuple[str, Path]]:
    found = []

    def note(text: str, path: Path) -> str:
        found.append((text, path))
        return text

    changed(value, note)
    return found


def texts_in_answer(events: Any) -> list[tuple[str, Path]]:
    """Chunks and tokens spell a text only together, so the strings at the same place are also joined."""
    pieces: dict[Path, list[str]] = {}
    found = []
    for text, path in texts_in(events):
        if "top_logprobs" not in path:
            pieces.setdefault(path, []).append(text)
    for path, parts in pieces.items():
        found += [(text, path) for text in set(parts)]
        if path and len(parts) > 1:
            found += [(text, path) for text, _ in texts_in("".join(parts))]
    return found


def events_in(record: Record) -> list[Any]:
    """Without the envelope that a chunk only repeats, which is most of its text."""
    events = [event for one in record.every_attempt() if one.raw for event in events_of_answer(one.raw)]
    return [_without_envelope_of(*pair) for pair in itertools.pairwise([None, *events])]


def _without_envelope_of(previous: Any, event: Any) -> Any:
    if type(previous) is not dict or type(event) is not dict:
        return event
    return {name: value for name, value in event.items() if name not in _ENVELOPE or previous.get(name) != value}


def events_of_answer(raw: Raw) -> list[Any]:
    """As JSON values. Whatever is not JSON stays text."""
    data = b"".join(raw.pieces)
    with contextlib.suppress(ValueError):
        return [jsonio.loads(data)]
    events = []
    for line in filter(None, data.splitlines()):
        try:
            events.append(jsonio.loads(line.removeprefix(b"data:")))
        except ValueError:
            if not line.startswith((b"event:", b":")) and b"[DONE]" not in line:
                events.append(line.decode(errors="replace"))
    return events


def written_in(holder: Record | RecordedAttempt) -> dict[str, Any]:
    """The fields that can hold text, other than the forms of the answer."""
    return {name: getattr(holder, name) for name in _WRITTEN[type(holder)]}


def mentions(record: Record, wanted: str) -> bool:
    """Whether a user who searches for this text, in any letter case, means this record."""
    wanted = wanted.casefold()
    return any(wanted in text.casefold() and _is_meant(text, path, wanted) for text, path in _texts_of(record))


def _texts_of(record: Record) -> Iterator[tuple[str, Path]]:
    holders: list[Record | RecordedAttempt] = [record, *record.attempts]
    for holder in holders:
        yield from texts_in(written_in(holder))
    yield from texts_in_answer(record.response)
    yield from texts_in_answer(events_in(record))


def _is_meant(text: str, path: Path, wanted: str) -> bool:
    if path and path[-1] in _IDS and " " not in text:
        return wanted == text.casefold() or (len(wanted) >= _SHORTEST_ID_START and text.casefold().startswith(wanted))
    is_word = path and path[-1] in _PROTOCOL and " " not in text
    is_unnamed = path == ("session",) and _EXCHANGE_ID.fullmatch(text)
    return not (is_word or is_unnamed or _INLINE_FILE.fullmatch(text))
