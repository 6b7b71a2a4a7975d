"""Tells a model's markers from text that only talks about them, by what surrounds them."""

import re
from collections.abc import Callable

from samestream.core.events import Call
from samestream.repairs.code_spans import CodeSpans

_MID_SENTENCE = re.compile(r"""[^\s.!?:。！？：] +\Z|(?:\A|\s)[(\["'`“‘]\Z""")
_OPEN_QUOTE = re.compile(r"""(?:\A|[\s(])["'`“‘]\Z""")
KEPT = 8  # characters before a marker that these patterns need


def in_mid_sentence(before: str) -> bool:
    return bool(_MID_SENTENCE.search(before[-KEPT:]))


def opens_quote(before: str) -> bool:
    return bool(_OPEN_QUOTE.search(before[-KEPT:]))


class Surroundings:
    """Passes on the text and the calls that a finder has read, and knows where the next marker would stand."""

    def __init__(self, on_text: Callable[[str], None], on_calls: Callable[[list[Call], str], None]) -> None:
        self._on_text = on_text
        self._on_calls = on_calls
        self._code = CodeSpans()
        self._before = ""
        self._doubted: list[Call] = []
        self._written: list[str] = []  # the text of those calls, and the spaces after it

    @property
    def holds(self) -> bool:
        return bool(self._doubted)

    def is_quoted(self) -> bool:
        return self._code.inside() or opens_quote(self._before)

    def in_mid_sentence(self) -> bool:
        return not self._doubted and in_mid_sentence(self._before)

    def text(self, text: str) -> None:
        if self._doubted:
            rest = text.lstrip(" \t")
            self._written.append(text[: len(text) - len(rest)])
            if not rest:
                return
            text = rest
            if rest[0] in "\r\n":
                self.close()
            else:
                text = "".join(self._written) + rest
                self._doubted = []
        if text:
            self._code.feed(text)
            self._before = (self._before + text)[-KEPT:]
            self._on_text(text)

    def calls(self, calls: list[Call], written: str) -> None:
        self.close()
        self._code = CodeSpans()
        self._before = ""
        self._on_calls(calls, written)

    def calls_if_line_ends(self, calls: list[Call], written: str) -> None:
        """If a sentence goes on after them, they were a part of it."""
        self.close()
        self._doubted = calls
        self._written = [written]

    def close(self) -> None:
        if calls := self._doubted:
            self._doubted = []
            self.calls(calls, "".join(self._written))
