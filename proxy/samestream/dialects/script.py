"""Protocols that need several requests write them as generators, so that they stay free of I/O."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from samestream.core import jsonio
from samestream.core.errors import bad_answer
from samestream.core.text import excerpt

Result = TypeVar("Result")


@dataclass(frozen=True)
class Step:
    method: str
    path: str
    body: bytes = b""
    content_type: str = "application/json"
    starts_work: bool = False  # the response is needed to cancel the job, so await it even if the client leaves


# A script yields a request and receives the response body. A failure is thrown into the script as an ApiError.
Script = Generator[Step, bytes, Result]


def fetch_json(path: str, body: object = None, starts_work: bool = False) -> Script[Any]:
    """A GET, or with a body a POST."""
    data = yield Step("GET", path) if body is None else Step("POST", path, jsonio.dumps(body), starts_work=starts_work)
    try:
        return jsonio.loads(data)
    except ValueError:
        raise bad_answer(f"the backend's answer to {path} is not JSON: {excerpt(data)}") from None
