"""Finds the `model` in a multipart form, such as an upload for transcription."""

from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import TYPE_CHECKING

from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

from samestream.core.errors import bad_request

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

_MOST_HEADERS = 128  # of one part
_LONGEST_HEADER = 8192  # bytes
_END_OF_HEADERS = b"\r\n\r\n"


def model_field(body: bytes, content_type: str, longest: int) -> slice | None:
    """The position of its value. A malformed form names no model, and is left for the backend to refuse."""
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
        if _is_model(body[previous:start]):
            spans.append(slice(start, start + size))
        previous = start + size
        size = 0

    callbacks: MultipartCallbacks = {"on_part_data": on_data, "on_part_end": on_end}
    try:
        boundary = parse_options_header(content_type)[1][b"boundary"]
        parser = MultipartParser(boundary, callbacks, max_header_count=_MOST_HEADERS, max_header_size=_LONGEST_HEADER)
        parser.write(body)
    except (KeyError, ValueError):
        return []
    # A server may read another `model` in what could not be parsed here.
    return spans if parser.state == MultipartState.END else []


def _is_model(headers: bytes) -> bool:
    """By any of the ways to write a part's name, since servers differ in which they read."""
    for line in headers.decode("latin-1").split("\r\n"):
        name, _, value = line.partition(":")
        if name.lower() == "content-disposition":
            header = Message()
            header[name] = value
            parameters = header.get_params([], name)
            if any(key == "name" and collapse_rfc2231_value(given) == "model" for key, given in parameters):
                return True
    return False
