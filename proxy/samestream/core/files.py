"""Reads the text files that users write."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from samestream.core import jsonio
from samestream.core.errors import UsageError

_UNDECODED = re.compile("[\udc80-\udcff]")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The non-blank lines, stripped, with their line numbers."""
    with (
        path.open("rb") as binary,
        io.TextIOWrapper(binary, jsonio.encoding_of(binary.peek(4)[:4]), "surrogateescape") as file,
    ):
        try:
            for number, written in enumerate(file, 1):
                if _UNDECODED.search(written):
                    raise UsageError(f"{path}:{number}: this is not UTF-8 text; save the file as UTF-8")
                # Concatenated files can have byte order marks and DOS end-of-file marks in the middle.
                if line := written.strip().strip("\ufeff\x1a"):
                    yield number, line
        except UnicodeDecodeError:
            raise UsageError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
