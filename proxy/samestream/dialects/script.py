"""Protocols that need several requests write them as generators, so that they stay free of I/O."""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from samestream.core import jsonio
from samestream.core.errors import bad_answer
from samestream.core.text import excerpt

Result = TypeVar("Result")


class ScriptRequest(NamedTuple):
    method: str
    path: str
    body: bytes = b""
    content_type: str = "application/json"
    starts_work: bool = False  # the response is needed to cancel the job, so await it even if the client leaves


# A script yields a request and receives the response body. A failure is thrown into the script as an ApiError.
Script = Generator[ScriptRequest, bytes, Result]


def fetch_json(path: str, body: object = None, starts_work: bool = False) -> Script[Any]:
    """A GET, or with a body a POST."""
    if body is None:
        data = yield ScriptRequest("GET", path)
    else:
        data = yield ScriptRequest("POST", path, jsonio.dumps(body), starts_work=starts_work)
    try:
        return jsonio.loads(data)
    except ValueError:
        raise bad_answer(f"the backend's answer to {path} is not JSON: {excerpt(data)}") from None
