"""What a client protocol provides, and the reading of a request body that all of them share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import orjson

from samestream.core import jsonio
from samestream.core.attachments import LARGE, loads_around_attachments
from samestream.core.errors import ApiError, bad_request
from samestream.core.events import Delta, Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.request import Kind, Request

Frame = tuple[bytes, bytes]  # what stands before and after the `event_json` of a chunk's content


class Encoder(ABC):
    """Writes one answer to one client."""

    def __init__(self, request: Request, exchange_id: str, created: int, body: Object) -> None:
        """`body` is the request as the client wrote it."""
        self._request = request
        self._id = exchange_id
        self._created = created
        self._body = body
        self._prepare()

    @abstractmethod
    def _prepare(self) -> None:
        """Sets up a protocol's own state."""

    @abstractmethod
    def deltas(self, deltas: list[Delta]) -> bytes: ...

    @abstractmethod
    def end(self, ending: Ending) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def whole(self, choices: list[Delta], usage: Object | None) -> Object:
        """The answer that is not streamed, from gathered choices."""

    def frame(self, delta: Delta) -> Frame | None:
        """For a delta of text alone: the same bytes as for the last, if writing it takes no more than that."""
        return None

    def objection(self, choices: list[Delta]) -> ApiError | None:
        """Why this protocol cannot carry a finished answer, if it cannot."""
        return None


@dataclass(slots=True)
class Translation:
    """Another protocol's request, as the body of a chat completion."""

    chat: Object
    ignored: list[str] = field(default_factory=list)
    thinking: bool | None = None  # the client's wish; only a model's pack knows the switch
    reports_stop: bool = False  # the answer has to name the stop string that ended it

    def ignore(self, *names: str) -> None:
        self.ignored += [name for name in dict.fromkeys(names) if name not in self.ignored]


@dataclass(frozen=True)
class Api:
    path: str
    kind: Kind
    encoder: type[Encoder]
    error_body: Callable[[ApiError], Object]
    # It is given the exchanges that `refers_to` names, by id, as far as they are the caller's own.
    translate: Callable[[Object, Mapping[str, Record]], Translation] | None = None
    # Those ids, each with whether its request is needed beside its answer.
    refers_to: Callable[[Object], dict[str, bool]] | None = None


def event_json(value: object) -> bytes:
    try:
        data = orjson.dumps(value)  # which spares each token a call
    except orjson.JSONEncodeError:
        data = jsonio.dumps(value)
    if not data.isascii():
        # Legal in JSON, but clients that split with str.splitlines() would break the event there.
        data = data.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")
        data = data.replace(b"\xc2\x85", rb"\u0085")
    return data


def named_event(name: str, fields: Object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), event_json({"type": name} | fields))


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a finite number")


def read_body(data: bytes, max_depth: int) -> Object:
    try:
        try:
            body = loads_around_attachments(data) if len(data) >= LARGE else orjson.loads(data)
        except orjson.JSONDecodeError:
            # JavaScript clients cut strings between the halves of an emoji, and Windows adds a BOM.
            data.decode()
            lenient = jsonio.loads_leniently(
                data.removeprefix(b"\xef\xbb\xbf"),
                lambda text: float(text) if math.isfinite(float(text)) else _refuse(text),
            )
            body = lenient if jsonio.nests_deeper(lenient, max_depth, data) else orjson.loads(jsonio.dumps(lenient))
    except ValueError as error:
        if "deep" not in str(error):
            raise bad_request(f"the request body is not valid JSON: {error}") from None
        raise _too_deep(max_depth) from None
    if jsonio.nests_deeper(body, max_depth, data):
        raise _too_deep(max_depth)
    if type(body) is not dict:
        raise bad_request("the request body must be a JSON object")
    return body


def _too_deep(limit: int) -> ApiError:
    return ApiError(400, f"the request is nested more deeply than limits.json_depth ({limit})", "json_too_deep")
