"""Text from users and models: reading it from files, finding it in JSON, and escaping it for a terminal or a log."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from samestream.core import jsonio

_INLINE_DATA = re.compile(r"(;base64,[\w+/]{16})[\w+/=]{200,}")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def printable(text: str, escape: Callable[[str], str] = _escaped) -> str:
    """Escapes every control character but the newline and the tab."""
    return _CONTROL.sub(lambda found: escape(found[0]), text)


def one_line(text: str, width: int = 200) -> str:
    shown = printable(text[:width]).replace("\n", "\\n").replace("\t", "\\t")
    return shown + "…" if len(text) > width else shown


def excerpt(data: bytes) -> str:
    return one_line(data[:1000].decode(errors="replace").strip())


def json_text(value: Any, indent: bool = False) -> str:
    """JSON with all control characters escaped, so that it is safe to print."""
    data = jsonio.dumps(value)
    text = json.dumps(jsonio.loads(data), ensure_ascii=False, indent=2) if indent else data.decode()
    return printable(text, lambda character: f"\\u{ord(character):04x}")


def shortened_json(value: object) -> str:
    """Indented JSON, with long base64 data abbreviated."""
    text = json_text(value, indent=True)
    return _INLINE_DATA.sub(lambda found: f"{found[1]}… ({len(found[0]):,} characters)", text)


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
