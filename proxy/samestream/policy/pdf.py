"""Extracts a PDF's text. This file runs as a process of its own, because a PDF can ask for any time and memory.

It reads the PDF from standard input, and writes a JSON object with `text` or with `problem`.
"""

import contextlib
import json
import resource
import sys

import pypdfium2  # type: ignore[import-untyped]

_MOST_SECONDS = 5  # of CPU
_MOST_MEMORY = 256 << 20
_MOST_PAGES = 1000
_MOST_CHARACTERS = 4_000_000
_WRONG_PASSWORD = 4  # PDFium's error code


def _read(data: bytes) -> dict[str, str]:
    document = pypdfium2.PdfDocument(data)
    if len(document) > _MOST_PAGES:
        return {"problem": f"has more than {_MOST_PAGES:,} pages"}
    pages = []
    has_text = False
    for number, page in enumerate(document, 1):
        # PDFium writes U+FFFE for a hyphen at the end of a line.
        text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "-\n").strip()
        has_text |= bool(text)
        if text and any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])):
            text += f"\n[Page {number} also has pictures, which you cannot see.]"
        pages.append(text or f"[Page {number} has no text. It may be blank, or a scan.]")
        page.close()
    whole = "\n\n".join(pages)
    if not has_text:
        return {"problem": "has no text; if it is a scan, send its pages as pictures"}
    if len(whole) > _MOST_CHARACTERS:
        return {"problem": f"has more than {_MOST_CHARACTERS:,} characters"}
    return {"text": whole}


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (_MOST_SECONDS, _MOST_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    try:
        result = _read(sys.stdin.buffer.read())
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code == _WRONG_PASSWORD
        result = {"problem": "is encrypted with a password" if is_locked else "is not a valid PDF"}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
