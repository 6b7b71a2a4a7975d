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


class Edges:
    """Holds white space back until it is known to stand between two pieces of text."""

    def __init__(self, at_start: bool) -> None:
        self._at_start = at_start
        self.held: list[str] = []
        self.dropped = False

    def trigger(self) -> str | None:
        return None if self._at_start or self.held else r"\s\Z"

    def feed(self, text: str) -> str:
        if self._at_start:
            rest = text.lstrip()
            self.dropped |= len(rest) < len(text)
            text, self._at_start = rest, not rest
        body = text.rstrip()
        out = self.release() + body if body else ""
        if len(body) < len(text):
            self.held.append(text[len(body) :])
        return out

    def release(self) -> str:
        held = "".join(self.held)
        self.held.clear()
        return held

    def restart(self) -> None:
        """Drops the white space on both sides of this point."""
        self.dropped |= bool(self.release())
        self._at_start = True
