"""What a client protocol provides, and the reading of a request body that all of them share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import orjson

from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_request
from samestream.core.events import Delta, Ending
from samestream.core.jsonio import Object
from samestream.core.request import Request


class Encoder(ABC):
    """Writes one answer to one client."""

    def __init__(self, request: Request, exchange_id: str, created: int) -> None:
        self._request = request
        self._id = exchange_id
        self._created = created

    @abstractmethod
    def deltas(self, deltas: list[Delta]) -> bytes: ...

    @abstractmethod
    def end(self, ending: Ending) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def whole(self, choices: list[Delta], usage: Object | None) -> Object:
        """The answer that is not streamed, from gathered choices."""


@dataclass(frozen=True)
class Api:
    path: str
    parse: Callable[[Object], Request]
    encoder: type[Encoder]
    error_body: Callable[[ApiError], Object]


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a finite number")


def read_body(data: bytes, max_depth: int) -> Object:
    try:
        try:
            body = orjson.loads(data)
        except orjson.JSONDecodeError:
            # JavaScript clients cut strings between the halves of an emoji, and Windows adds a BOM.
            data.decode()
            lenient = jsonio.loads_leniently(
                data.removeprefix(b"\xef\xbb\xbf"),
                lambda text: float(text) if math.isfinite(float(text)) else _refuse(text),
            )
            body = lenient if jsonio.nests_deeper(lenient, max_depth) else orjson.loads(jsonio.dumps(lenient))
    except ValueError as error:
        if "deep" not in str(error):
            raise bad_request(f"the request body is not valid JSON: {error}") from None
        raise _too_deep(max_depth) from None
    if jsonio.nests_deeper(body, max_depth):
        raise _too_deep(max_depth)
    if type(body) is not dict:
        raise bad_request("the request body must be a JSON object")
    return body


def _too_deep(limit: int) -> ApiError:
    return ApiError(400, f"the request is nested more deeply than limits.json_depth ({limit})", "json_too_deep")
