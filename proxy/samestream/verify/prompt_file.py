"""Reads the file that `--prompts` names: a prompt a line, or JSON Lines with `messages` or `prompt`."""

import re
from pathlib import Path

from samestream.apis import openai
from samestream.core import jsonio
from samestream.core.errors import ApiError, UsageError
from samestream.core.files import numbered_lines
from samestream.core.jsonio import Object
from samestream.verify.prompts import chat

_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")


def read_prompts(path: Path) -> dict[str, Object]:
    """Request bodies, named by their line."""
    numbered = numbered_lines(path)
    if not numbered:
        raise UsageError(f"{path} holds no prompt")
    is_json = path.suffix.lower() in _JSON_SUFFIXES or re.match(r'\[?\s*\{\s*"', numbered[0][1])
    prompts = {}
    for number, line in numbered:
        try:
            prompts[f"line {number}"] = _request(line) if is_json else chat(line)
        except (ValueError, ApiError) as error:
            raise UsageError(f"{path}:{number}: {error}") from None
    return prompts


def _request(line: str) -> Object:
    expected = "each line must be a whole JSON object with `messages` or `prompt`"
    try:
        body = jsonio.loads(line.encode(), "text")
    except ValueError as error:
        raise ValueError(f"not JSON ({getattr(error, 'msg', error)}); {expected}") from None
    if not isinstance(body, dict) or ("messages" in body) == ("prompt" in body):
        raise ValueError(expected)
    openai.parse({"model": "any"} | body, "chat" if "messages" in body else "completion")
    return body
