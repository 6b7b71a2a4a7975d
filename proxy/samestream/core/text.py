"""Showing text that users and models wrote without letting it act on a terminal or a log."""

import re
from collections.abc import Callable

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
