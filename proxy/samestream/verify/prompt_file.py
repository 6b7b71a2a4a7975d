"""Reads the file that `--prompts` names: a prompt a line, or JSON Lines or a JSON array with `messages` or `prompt`."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samestream.apis import openai
from samestream.core import jsonio
from samestream.core.errors import ApiError, UsageError
from samestream.core.files import numbered_lines
from samestream.core.jsonio import Object, listed
from samestream.verify.prompts import chat

_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
_OF_CHAT_EXPORT = ("id", "session", "run")
_EXPECTED = "each line must be a whole JSON object with `messages` or `prompt`"


def read_prompts(path: Path) -> dict[str, Object]:
    """Request bodies, named by their place in the file."""
    prompts = {}
    for name, place, entry in entries_in(path):
        try:
            prompts[name] = request_in(entry)
        except (ValueError, ApiError) as error:
            raise UsageError(f"{place}: {error}") from None
    return prompts


def entries_in(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Each entry's name, its place for a message, and its text or JSON. Only a JSON array is read all at once."""
    lines = numbered_lines(path)
    if not (first := next(lines, None)):
        raise UsageError(f"{path} holds no prompt")
    lines = itertools.chain([first], lines)
    is_json = path.suffix.lower() in _JSON_SUFFIXES or re.match(r'\[?\s*\{\s*"', first[1])
    if is_json and first[1].startswith("["):
        whole = list(lines)
        lines = iter(whole)
        if (items := _array_in(whole)) is not None:
            if not items:
                raise UsageError(f"{path} holds no prompt")
            yield from ((f"item {number}", f"{path}: item {number}", item) for number, item in enumerate(items, 1))
            return
    for number, line in lines:
        place = f"{path}:{number}"
        yield f"line {number}", place, _object_in(line, place) if is_json else line


def _array_in(numbered: list[tuple[int, str]]) -> list[Any] | None:
    try:
        whole = jsonio.loads("\n".join(line for _, line in numbered).encode(), "text")
    except ValueError:
        return None
    return whole if isinstance(whole, list) else None


def _object_in(line: str, place: str) -> Object:
    try:
        entry = jsonio.loads(line.encode(), "text")
    except ValueError as error:
        raise UsageError(f"{place}: not JSON ({getattr(error, 'msg', error)}); {_EXPECTED}") from None
    if not isinstance(entry, dict):
        raise UsageError(f"{place}: {_EXPECTED}")
    return entry


def request_in(entry: Any) -> Object:
    """Raises ValueError or ApiError."""
    if isinstance(entry, str):
        return chat(entry)
    if not isinstance(entry, dict):
        raise ValueError("each item must be a text, or an object with `messages` or `prompt`")
    if ("messages" in entry) == ("prompt" in entry):
        raise ValueError(_EXPECTED)
    body = {name: value for name, value in entry.items() if name not in _OF_CHAT_EXPORT}
    for message in listed(body.get("messages"), dict):
        for function in listed([call.get("function") for call in listed(message.get("tool_calls"), dict)], dict):
            if isinstance(function.get("arguments"), dict):  # as chat templates and the chat export have them
                function["arguments"] = jsonio.dumps(function["arguments"]).decode()
    openai.parse({"model": "any"} | body, "chat" if "messages" in body else "completion")
    return body
