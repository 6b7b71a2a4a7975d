"""Tracks the structure of JSON that arrives in pieces, without reparsing the earlier pieces."""

import re

_STRUCTURE = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class JsonScanner:
    def __init__(self) -> None:
        self.in_string = False
        self.last = ""  # the last character that is not white space
        self._depth = 0
        self._escaped = False

    @property
    def complete(self) -> bool:
        return self._depth == 0 and not self.in_string and self.last in ("}", "]")

    @property
    def takes_object(self) -> bool:
        """Whether a `{` could come next."""
        return self.in_string or self.last in ("", ":", "[", ",")

    def feed(self, text: str) -> None:
        if not text:
            return
        start, self._escaped = int(self._escaped), False
        for token in _STRUCTURE.findall(text, start):
            if token == '"':
                self.in_string = not self.in_string
            elif token == "\\":
                self._escaped = True
            elif not self.in_string:
                self._depth += (token in "{[") - (token in "}]")
        self.last = text.rstrip()[-1:] or self.last
