"""Reads the attachments that a server cannot: it takes the text of files, and redraws pictures as PNG."""

import asyncio
import codecs
import hashlib
import re
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote_to_bytes

from cachetools import TTLCache

from samestream.core import jsonio
from samestream.core.attachments import Attachment, Reading
from samestream.core.clock import monotonic
from samestream.core.pictures import inline_bytes
from samestream.core.tasks import offload

_PDF_READER = Path(__file__).with_name("pdf.py")
_LONGEST_WAIT = 30
_KEPT_BYTES = 24 << 20
_KEPT_SECONDS = 600
_CHARSET = re.compile(r';\s*charset="?([\w-]+)', re.IGNORECASE)

# Only requests with such attachments wait for these threads.
_readers = ThreadPoolExecutor(2, "attachments")


class FileReader:
    """A client sends each file again on every turn, so recent results are kept."""

    def __init__(self) -> None:
        self._kept: TTLCache[bytes, Reading] = TTLCache(_KEPT_BYTES, _KEPT_SECONDS, monotonic, _size)

    async def read(self, attachments: Iterable[Attachment]) -> dict[str, Reading]:
        """By data URL. They are read one at a time, so that other callers' files get their turns."""
        return {one.url: await self._read(one) for one in attachments}

    async def _read(self, attachment: Attachment) -> Reading:
        key = await offload(len(attachment.url), _digest, attachment)
        if reading := self._kept.get(key):
            return reading
        reading = await asyncio.wrap_future(_readers.submit(_reading_of, attachment))
        if _size(reading) <= _KEPT_BYTES:
            self._kept[key] = reading
        return reading


def _size(reading: Reading) -> int:
    return sum(map(sys.getsizeof, reading)) + 200


def _digest(attachment: Attachment) -> bytes:
    return hashlib.sha256(f"{attachment.kind} {attachment.url}".encode(errors="replace")).digest()


def _reading_of(attachment: Attachment) -> Reading:
    if not attachment.url:
        return Reading(problem="is not in the request; send the file itself, as a data URL")
    header, _, written = attachment.url.partition(",")
    try:
        data = (inline_bytes(attachment.url) or b"") if "base64" in header.lower() else unquote_to_bytes(written)
    except ValueError:
        return Reading(problem="is not valid base64")
    if attachment.kind == "image":
        from samestream.policy.images import plain_picture  # Pillow is slow to import

        return plain_picture(data)
    return _pdf_text(data) if attachment.media_type == "application/pdf" else _plain_text(data, header)


def _pdf_text(data: bytes) -> Reading:
    command = [sys.executable, "-P", str(_PDF_READER)]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=_LONGEST_WAIT, check=True)
    except subprocess.SubprocessError:
        return Reading(problem="could not be read within the limits on time and memory")
    return Reading(**jsonio.loads(done.stdout))


def _plain_text(data: bytes, header: str) -> Reading:
    stated = _CHARSET.search(header)
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    not_text = Reading(problem="is neither a PDF nor text in UTF-8 or UTF-16")
    try:
        text = data.decode("utf-16" if is_utf_16 else stated[1] if stated else "utf-8")
    except (ValueError, LookupError):
        return not_text
    return not_text if "\0" in text else Reading(jsonio.well_formed(text.removeprefix("\ufeff")))
