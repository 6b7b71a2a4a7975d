"""Tracks the structure of JSON that arrives in pieces, without reparsing the earlier pieces."""


class JsonScanner:
    def __init__(self) -> None:
        self.in_string = False
        self.last = ""  # the last character that is not white space
        self._depth = 0
        self.escaped = False

    @property
    def complete(self) -> bool:
        return self._depth == 0 and not self.in_string and self.last in ("}", "]")

    @property
    def unfinished(self) -> bool:
        return self._depth > 0 or self.in_string

    @property
    def takes_object(self) -> bool:
        """Whether a `{` could come next."""
        return self.in_string or self.last in ("", ":", "[", ",")

    def feed(self, text: str) -> None:
        if not text:
            return
        plain = text[1:] if self.escaped else text
        self.escaped = False
        if "\\" in plain:
            plain = plain.replace("\\\\", "")
            self.escaped = plain.endswith("\\")
            plain = plain.replace('\\"', "")
        pieces = plain.split('"')
        if outside := "".join(pieces[self.in_string :: 2]):
            self._depth += outside.count("{") + outside.count("[") - outside.count("}") - outside.count("]")
        self.in_string ^= len(pieces) % 2 == 0
        self.last = text.rstrip()[-1:] or self.last
