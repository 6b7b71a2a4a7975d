"""Escapes text from users and models for a terminal or a log."""

import json
import re
from collections.abc import Callable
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


def percent(part: int, whole: int) -> str:
    """Rounds down, so that only all of them are 100%."""
    return f"{1000 * part // whole / 10:g}%"
