"""Finds the `model` in a multipart form, such as an upload for transcription."""

import contextlib

from python_multipart.multipart import MultipartParser, parse_options_header

from samestream.core.errors import bad_request

_END_OF_HEADERS = b"\r\n\r\n"


def model_field(body: bytes, content_type: str, longest: int) -> slice | None:
    """The position of its value. A malformed form is left for the backend to refuse."""
    spans = [span for span in _model_values(body, content_type) if span.stop - span.start <= longest]
    if len(spans) > 1:  # servers differ in which one they read
        raise bad_request("the form has more than one `model`", "model")
    return spans[0] if spans else None


def _model_values(body: bytes, content_type: str) -> list[slice]:
    spans: list[slice] = []
    previous = 0  # where the last part ended
    size = 0  # of this part's value

    def on_data(data: bytes, start: int, end: int) -> None:
        nonlocal size
        size += end - start

    def on_end() -> None:
        nonlocal previous, size
        start = body.index(_END_OF_HEADERS, previous) + len(_END_OF_HEADERS)
        if _name_in(body[previous:start]) == b"model":
            spans.append(slice(start, start + size))
        previous = start + size
        size = 0

    with contextlib.suppress(KeyError, ValueError):
        boundary = parse_options_header(content_type)[1][b"boundary"]
        MultipartParser(boundary, {"on_part_data": on_data, "on_part_end": on_end}).write(body)
    return spans


def _name_in(headers: bytes) -> bytes | None:
    """If a header is repeated, the last one counts, as it does for the servers that use this parser."""
    lines = (line.partition(b":") for line in headers.split(b"\r\n"))
    values = {name.lower(): value for name, _, value in lines}
    return parse_options_header(values.get(b"content-disposition", b"").strip())[1].get(b"name")
