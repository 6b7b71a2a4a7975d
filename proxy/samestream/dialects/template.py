"""A short cut for the commonest read: one event that differs from the one before only in its text.

A property test holds it equal to the general path.
"""

import re
from typing import Self

import orjson

from samestream.core.events import Delta

_CONTENT = re.compile(rb'"(?:content|text)": ?("(?:[^"\\]++|\\.)++")')
_REASONING = re.compile(rb'"reasoning(?:_content)?": ?("(?:[^"\\]++|\\.)++")')
_LONGEST = 2048


class Template:
    __slots__ = ("_after", "_before", "_is_content", "_model", "_text")

    def __init__(self, before: bytes, after: bytes, model: Delta) -> None:
        self._before = before  # up to and with the text's opening quote
        self._after = after  # from its closing quote
        self._text = slice(len(before) - 1, 1 - len(after))
        self._is_content = bool(model.content)
        self._model = (model.index, model.reasoning_fields, model.in_choice, model.in_chunk)

    @classmethod
    def of(cls, data: bytes, delta: Delta) -> Self | None:
        """`data` is one whole event, and `delta` is all that it said."""
        plain = not (delta.finish or delta.calls or delta.logprobs or delta.in_delta or delta.suspect)
        if not plain or bool(delta.content) == bool(delta.reasoning) or len(data) > _LONGEST:
            return None
        found = list((_CONTENT if delta.content else _REASONING).finditer(data))
        if len(found) != 1 or b"\\" in data[: found[0].start()] + data[found[0].end() :]:
            return None
        start, end = found[0].span(1)
        return cls(data[: start + 1], data[end - 1 :], delta)

    def text(self, data: bytes) -> str:
        """Empty unless `data` is such an event."""
        if not (data.startswith(self._before) and data.endswith(self._after) and len(data) <= _LONGEST):
            return ""
        try:
            text: str = orjson.loads(data[self._text])
        except orjson.JSONDecodeError:
            return ""
        return text

    def read(self, data: bytes, at: int = 0) -> Delta | None:
        return self.delta(text, at) if (text := self.text(data)) else None

    def delta(self, text: str, at: int = 0) -> Delta:
        index, fields, in_choice, in_chunk = self._model
        if self._is_content:
            return Delta(index, text, "", None, None, None, fields, None, in_choice, in_chunk, False, at)
        return Delta(index, "", text, None, None, None, fields, None, in_choice, in_chunk, False, at)
