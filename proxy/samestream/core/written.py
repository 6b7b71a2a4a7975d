"""Finds the text that people and models wrote in a request or an answer."""

import json
import re
from collections.abc import Iterator
from typing import Any

_INLINE_FILE = re.compile(r"data:[\w/+.;=-]*;base64,")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_PROTOCOL = {
    *("role", "type", "model", "status", "id", "call_id", "tool_call_id", "tool_use_id", "previous_response_id"),
    *("tool_choice", "reasoning_effort", "effort", "include", "detail", "format", "encoding_format", "media_type"),
    *("signature", "encrypted_content", "code", "param", "data"),
}
_FREE_FORM = ("metadata", "input", "arguments")  # objects whose keys the user chooses


def written_in(value: Any, free_form: bool = False) -> Iterator[str]:
    """Skips protocol fields and inline files, and decodes JSON's Unicode escapes inside strings."""
    if isinstance(value, dict):
        for name, item in value.items():
            if free_form or name not in _PROTOCOL or (name == "data" and not isinstance(item, str)):
                yield from written_in(item, free_form or (name in _FREE_FORM and isinstance(item, dict)))
    elif isinstance(value, list):
        yield from (text for item in value for text in written_in(item, free_form))
    elif isinstance(value, str) and not _INLINE_FILE.match(value):
        yield _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), value)
