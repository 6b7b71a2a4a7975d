"""Reads the text files that users write."""

from pathlib import Path

from samestream.core import jsonio
from samestream.core.errors import UsageError


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The non-blank lines, stripped, with their line numbers."""
    data = path.read_bytes()
    try:
        text = data.decode(jsonio.encoding_of(data))
    except UnicodeDecodeError as error:
        number = data[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}:{number}: this is not UTF-8 text; save the file as UTF-8") from None
    # Concatenated files can have byte order marks and DOS end-of-file marks in the middle.
    lines = (line.strip().strip("\ufeff\x1a") for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]
