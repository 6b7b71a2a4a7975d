"""Reads an event that differs from the previous event only in its text, without parsing the rest again."""

import re
from typing import Self

import orjson

from samestream.core.events import Channel, Delta, TokenKind

_STRING = rb': ?("(?:[^"\\]++|\\.)++")'
_TEXT_FIELDS: dict[Channel, re.Pattern[bytes]] = {
    "content": re.compile(rb'"(?:content|text)"' + _STRING),
    "reasoning": re.compile(rb'"reasoning(?:_content)?"' + _STRING),
    "arguments": re.compile(rb'"arguments"' + _STRING),
}
_LONGEST = 2048


class TokenPattern:
    __slots__ = ("_after", "_before", "_between", "_text", "kind")

    def __init__(self, pieces: list[bytes], kind: TokenKind) -> None:
        """`pieces` are the bytes around the text. Some servers send reasoning twice, under two names."""
        self.kind = kind
        self._before = pieces[0] + b'"'
        self._after = b'"' + pieces[-1]
        self._between = b"".join(pieces[1:-1])
        self._text = slice(len(pieces[0]), -len(pieces[-1]))

    @classmethod
    def of(cls, event: bytes, delta: Delta) -> Self | None:
        """Builds a pattern from an event, if possible. `delta` is the event's entire decoded output."""
        if delta.finish or delta.logprobs or delta.in_delta or delta.suspect or len(event) > _LONGEST:
            return None
        texts: list[tuple[Channel, str]] = [("content", delta.content), ("reasoning", delta.reasoning)]
        texts = [one for one in texts if one[1]]
        texts += [
            ("arguments", "" if one.name or one.whole or one.extra else one.arguments) for one in delta.calls or ()
        ]
        if len(texts) != 1 or not (strings := _TEXT_FIELDS[texts[0][0]].findall(event)):
            return None
        pieces = event.split(strings[0])
        if len(pieces) != len(strings) + 1 or len(pieces) > 3 or b"\\" in b"".join(pieces):
            return None
        if len(strings) > 1 and (texts[0][0] != "reasoning" or strings[0] != strings[1]):
            return None
        model = TokenKind(texts[0][0], delta).delta("")  # a copy, because the repairs change `delta`
        pattern = cls(pieces, TokenKind(texts[0][0], model))
        return pattern if pattern.text(event) == texts[0][1] else None

    def text(self, data: bytes) -> str:
        """The event's text. Empty if `data` does not match this pattern."""
        if not (data.startswith(self._before) and data.endswith(self._after) and len(data) <= _LONGEST):
            return ""
        string = data[self._text]
        if self._between:
            string, _, again = string.partition(self._between)
            if again != string:
                return ""
        try:
            text: str = orjson.loads(string)
        except orjson.JSONDecodeError:
            return ""
        return text
