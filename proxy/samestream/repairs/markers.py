"""Finding strings in text that arrives in pieces."""

import functools
import re
from collections.abc import Sequence


class Markers:
    def __init__(self, strings: Sequence[str]) -> None:
        self.strings = tuple(strings)
        self._longest = max(map(len, strings), default=1)
        # Most pieces of text hold no marker's first two characters, and need no further look.
        starts = {re.escape(string[:2]) for string in strings} | {re.escape(string[0]) + r"\Z" for string in strings}
        self.beginning = "|".join(sorted(starts)) or "(?!)"
        self.may_begin = re.compile(self.beginning).search

    def find(self, text: str) -> tuple[int, str] | None:
        """Finds the marker that ends first, so that chunking cannot change the result. The longest wins a tie."""
        hits = [(at + len(string), at, string) for string in self.strings if (at := text.find(string)) >= 0]
        return min(hits)[1:] if hits else None

    def tail(self, text: str) -> int:
        """The start of the longest suffix of `text` that is an incomplete marker, or `len(text)`."""
        at = max(0, len(text) - self._longest + 1)
        while found := self.may_begin(text, at):
            at = found.start()
            ending = text[at:]
            if any(string.startswith(ending) and string != ending for string in self.strings):
                return at
            at += 1
        return len(text)


@functools.lru_cache(256)
def markers(*strings: str) -> Markers:
    return Markers(strings)
