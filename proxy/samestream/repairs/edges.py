"""White space at the edges of a text that arrives in pieces."""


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
