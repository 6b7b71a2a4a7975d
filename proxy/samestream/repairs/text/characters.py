"""Joins characters that a backend cut in two: the halves of a surrogate pair, or bytes of UTF-8."""

import codecs
import re

from samestream.core.jsonio import well_formed

# A whole pair, or bytes that were not valid UTF-8 on their own.
_PAIR_OR_BYTES = re.compile("[\ud800-\udbff][\udc00-\udfff]|([\udc80-\udcff]+)")


class Halves:
    def __init__(self) -> None:
        self.held = ""

    def feed(self, text: str) -> str:
        text = self.held + text
        self.held = ""
        if text and "\ud800" <= text[-1] <= "\udbff":
            text, self.held = text[:-1], text[-1]
        return well_formed(_PAIR_OR_BYTES.sub(self._decode, text))

    def _decode(self, found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        data = found[1].encode(errors="surrogateescape")
        more_may_come = found.end() == len(found.string) and not self.held
        text, used = codecs.utf_8_decode(data, "replace", not more_may_come)
        self.held += found[1][used:]
        return text
