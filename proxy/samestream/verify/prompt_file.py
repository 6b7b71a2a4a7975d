"""Reads the file that `--prompts` names: a prompt a line, or JSON Lines or a JSON array with `messages` or `prompt`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from samestream.apis import openai
from samestream.core import jsonio
from samestream.core.errors import ApiError, UsageError
from samestream.core.files import numbered_lines
from samestream.core.jsonio import Object
from samestream.verify.prompts import chat

_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")


def read_prompts(path: Path) -> dict[str, Object]:
    """Request bodies, named by their place in the file."""
    numbered = numbered_lines(path)
    is_json = path.suffix.lower() in _JSON_SUFFIXES or (numbered and re.match(r'\[?\s*\{\s*"', numbered[0][1]))
    items = _array_in(numbered) if is_json else None
    if items is None:
        places = [(f"line {number}", f"{path}:{number}", line) for number, line in numbered]
        read: Callable[[Any], Object] = _line if is_json else chat
    else:
        places = [(f"item {number}", f"{path}: item {number}", item) for number, item in enumerate(items, 1)]
        read = _item
    if not places:
        raise UsageError(f"{path} holds no prompt")
    prompts = {}
    for name, place, written in places:
        try:
            prompts[name] = read(written)
        except (ValueError, ApiError) as error:
            raise UsageError(f"{place}: {error}") from None
    return prompts


def _array_in(numbered: list[tuple[int, str]]) -> list[Any] | None:
    try:
        whole = jsonio.loads("\n".join(line for _, line in numbered).encode(), "text")
    except ValueError:
        return None
    return whole if isinstance(whole, list) else None


def _item(item: Any) -> Object:
    if isinstance(item, str):
        return chat(item)
    return _request(item, "each item must be a text, or an object with `messages` or `prompt`")


def _line(line: str) -> Object:
    expected = "each line must be a whole JSON object with `messages` or `prompt`"
    try:
        body = jsonio.loads(line.encode(), "text")
    except ValueError as error:
        raise ValueError(f"not JSON ({getattr(error, 'msg', error)}); {expected}") from None
    return _request(body, expected)


def _request(body: Any, expected: str) -> Object:
    if not isinstance(body, dict) or ("messages" in body) == ("prompt" in body):
        raise ValueError(expected)
    openai.parse({"model": "any"} | body, "chat" if "messages" in body else "completion")
    return body
