"""Reads an export, however an editor, a shell or git has saved it."""

import functools
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

from samestream.apis import openai
from samestream.core import jsonio
from samestream.core.attempt import RecordedAttempt
from samestream.core.errors import ApiError, UsageError
from samestream.core.events import Delta, usage_of
from samestream.core.record import BODIES, EXPORT_FORMAT, Record
from samestream.core.validation import check_messages, check_parameters
from samestream.journal.storage.format_2 import from_format_2
from samestream.journal.storage.migrations import from_format_1

_REQUIRED = ("id", "fingerprint", "outcome", "request", "response")
_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)
_LATEST_TIME = 10**11


def read_export(file: IO[bytes], name: str, unreadable: Callable[[str], None]) -> Iterator[Record]:
    """Reports each unreadable line and continues.

    Raises UsageError for a newer format or a file that is not an export.
    """
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    start = buffered.peek(16)
    if start.startswith((b"SQLite format", b"\x1f\x8b")):
        raise UsageError(f"{name} is {'a database' if start[0] == 83 else 'compressed'}, not the text of `log export`")
    encoding = jsonio.encoding_of(start)  # PowerShell redirects as UTF-16
    lines = io.TextIOWrapper(buffered, encoding, "surrogateescape" if "utf-8" in encoding else "replace")
    any_read = False
    for number, line in enumerate(lines, 1):
        if not (line := line.strip().strip("\ufeff\x1a")):  # concatenated files have BOMs and EOF marks in the middle
            continue
        try:
            record = _record(line)
        except UsageError as newer:
            if not any_read:
                raise UsageError(f"{name}:{number}: {newer}") from None
            unreadable(f"{name}:{number}: {newer}")
        except ValueError as error:
            unreadable(f"{name}:{number}: {error}")
        else:
            any_read = True
            yield record


@functools.cache
def _adapters() -> tuple[Any, Any, Any]:
    from pydantic import TypeAdapter  # slow to import, and most commands read no export

    return TypeAdapter(Record), TypeAdapter(list[Delta]), TypeAdapter(list[RecordedAttempt])


def _record(line: str) -> Record:
    try:
        stored = jsonio.loads(line.encode(), "nothing")
    except UnicodeEncodeError:
        raise ValueError("not UTF-8 text") from None
    except ValueError as error:
        raise ValueError(f"not JSON: {getattr(error, 'msg', error)}; an export has one exchange a line") from None
    if not isinstance(stored, dict):
        raise ValueError("not a JSON object; an export has one exchange a line")
    version = stored.get("format", 1)
    if not any(version in (known, str(known)) for known in range(1, EXPORT_FORMAT + 1)):
        found = jsonio.dumps(stored["format"]).decode()[:20]
        raise UsageError(f"an export of format {found}, and this samestream reads {EXPORT_FORMAT}; upgrade samestream")
    if missing := [name for name in _REQUIRED if name not in stored]:
        raise ValueError(f"not an exchange: it has no {', '.join(missing)}")
    stored |= _typed_fields(stored)
    try:
        record = Record.from_json(from_format_2(stored) if int(version) < 3 else stored)
    except (KeyError, TypeError, AttributeError, ValueError, IndexError):
        raise ValueError("`raw`, `deltas` or `attempts` is incomplete") from None
    _check_values(stored, record.is_generation)
    record = _with_implied_fields(record)
    return from_format_1(record) if int(version) == 1 else record


def _with_implied_fields(record: Record) -> Record:
    """Another tool may write only the required fields. The others are then read from the bodies."""
    if record.sampling or not record.is_generation or not record.request:
        return record
    is_completion = record.kind == "chat" and "prompt" in record.translated and "messages" not in record.translated
    model = record.request.get("model")
    usage = (record.response or {}).get("usage")
    counts = [usage.get(name) for name in ("prompt_tokens", "completion_tokens")] if isinstance(usage, dict) else [None]
    return replace(
        record,
        path=openai.COMPLETIONS.path if is_completion else record.path,
        model=record.model or (model if isinstance(model, str) else ""),
        usage=record.usage or (usage_of(*counts) if all(type(count) is int for count in counts) else None),
        sampling="untouched",  # no proxy is known to have added anything
    )


def _typed_fields(stored: dict[str, Any]) -> dict[str, Any]:
    """Restores the fields' types, because tools that rewrite JSON turn 200 into 200.0."""
    from pydantic import ValidationError

    records, deltas, attempts = _adapters()
    within = ""
    try:
        plain = {name: value for name, value in stored.items() if name not in (*BODIES, "attempts", "conversation")}
        typed = {name: value for name, value in records.validate_python(plain).summary().items() if name in plain}
        within = "attempts."
        if type(listed := stored.get("attempts")) is list:  # only checked: `from_json` reads the rest
            listed = [one | {"purpose": (), "raw": None} if type(one) is dict else one for one in listed]
        attempts.validate_python(listed or [])
        within = "deltas."
        if stored.get("deltas"):
            typed["deltas"] = [delta.to_json() for delta in deltas.validate_python(stored["deltas"])]
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"`{within}{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None
    return dict(typed)


def _is_request(body: Any, generation: bool) -> bool:
    try:
        if generation and body is not None:
            check_parameters(body)
            check_messages(body.get("messages") or [])
    except (ApiError, AttributeError):
        return False
    return isinstance(body, dict | None)


def _is_response(body: Any) -> bool:
    try:
        for choice in (body or {}).get("choices") or ():
            message = choice.get("message") or {"content": choice.get("text")}
            texts = [message.get(name) for name in ("content", "reasoning_content", "reasoning")]
            texts += [
                call["function"].get(name) for call in message.get("tool_calls") or () for name in ("name", "arguments")
            ]
            if not all(isinstance(text, str | None) for text in texts) or not isinstance(
                choice.get("logprobs"), dict | None
            ):
                return False
    except (AttributeError, KeyError, TypeError):
        return False
    return isinstance(body, dict | None)


def _check_values(stored: dict[str, Any], is_generation: bool) -> None:
    failure = stored.get("error") or {"status": 500, "message": ""}
    wrong = {
        "id": not _NAME.fullmatch(stored["id"]),
        "fingerprint": not _NAME.fullmatch(stored["fingerprint"] or "none"),
        "started": not 0 <= stored.get("started", 0) < _LATEST_TIME,
        "error": failure.get("status") not in range(400, 600) or not isinstance(failure.get("message"), str),
        "request": not _is_request(stored["request"], is_generation and not stored.get("resolved")),
        "resolved": not _is_request(stored.get("resolved"), generation=True),
        "sent": not isinstance(stored.get("sent"), dict | None),
        "response": not _is_response(stored["response"]),
    }
    if name := next((name for name, is_wrong in wrong.items() if is_wrong), None):
        raise ValueError(f"`{name}` has a value that is not valid in an export")
