"""What a client protocol provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, Output, TokenKind
from samestream.core.jsonio import MARK, Object
from samestream.core.record import Record
from samestream.core.request import Kind, Request
from samestream.core.text import one_line


class Encoder(ABC):
    """Writes one answer to one client."""

    id_prefix: str  # an answer's id is this prefix and the exchange's id
    _counts_tokens = False

    def __init__(self, request: Request, exchange_id: str, created: int, body: Object) -> None:
        """`body` is the request in the client's protocol, after the `echo` of its `Api`."""
        self._request = request
        self._id = exchange_id
        self._created = created
        self._body = body
        self._kind: TokenKind | None = None
        self._frame: list[bytes] = []  # the bytes around the text of a token of that kind
        self._prepare()

    def encode(self, output: Output) -> bytes:
        if len(output) != 1:
            return b"".join([self.encode([item]) for item in output])
        if isinstance(item := output[0], Delta):
            return self._delta(item)
        kind, text, _ = item
        if kind is self._kind:
            if self._counts_tokens:
                self._count_token(text)
            plain = text.isascii() or text.isprintable()  # such text has no line separator and no surrogate
            return (orjson.dumps(text) if plain else event_json(text)).join(self._frame)
        event = self._delta(kind.delta(text))
        self._frame = self._marked_event(kind).split(event_json(MARK))
        self._kind = kind if len(self._frame) > 1 else None
        return event

    @abstractmethod
    def _prepare(self) -> None:
        """Sets up a protocol's own state."""

    @abstractmethod
    def _delta(self, delta: Delta) -> bytes: ...

    @abstractmethod
    def _marked_event(self, kind: TokenKind) -> bytes:
        """The event for another token of this kind, with MARK as its text. Empty if one event is not enough."""

    def _count_token(self, text: str) -> None:  # noqa: B027
        """Updates a protocol's own state before a token is written into the frame."""

    @abstractmethod
    def end(self, ending: Ending) -> bytes: ...

    @abstractmethod
    def failure(self, error: ApiError) -> bytes:
        """The error event alone, without what the encoder still holds."""

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def whole(self, choices: list[Delta], usage: Object | None) -> Object:
        """Builds the non-streaming response from gathered choices."""


@dataclass(slots=True)
class Translation:
    """Another protocol's request, as the body of a chat completion."""

    chat: Object
    ignored: list[str] = field(default_factory=list)
    thinking: bool | None = None  # what the client asked for; only a model's pack knows the switch
    reports_stop: bool = False  # the answer has to name the stop string that ended it

    def ignore(self, *names: str) -> None:
        self.ignored += [name for name in dict.fromkeys(names) if name not in self.ignored]


def only_hosted_tools(names: Iterable[str]) -> ApiError:
    """Without this refusal, a client would show the model's own words as the tool's results."""
    listed = one_line(", ".join(f"`{name}`" for name in dict.fromkeys(names)))
    message = f"every tool of this request ({listed}) runs on its vendor's servers, so this model cannot use any"
    return ApiError(400, message, "unsupported_tool", param="tools")


def built_in_client_tool(place: str, kind: str) -> ApiError:
    """For a tool that the client runs, but whose schema only its vendor's models know."""
    message = (
        f"`{place}` has the type `{one_line(kind, 60)}`, which only its vendor's models can call; "
        "offer the same tool as a function with a schema"
    )
    return ApiError(400, message, "unsupported_tool", param=place)


class Counting(NamedTuple):
    """A protocol's route for counting a request's tokens."""

    path: str
    head: Object  # what its answer has before the count


class Api(NamedTuple):
    path: str
    kind: Kind
    encoder: type[Encoder]
    error_body: Callable[[ApiError], Object]
    # `translate` gets the exchanges that `refers_to` names, by id, but only those that belong to the caller.
    translate: Callable[[Object, Mapping[str, Record]], Translation] | None = None
    # `refers_to` maps each referenced exchange id to whether its request is needed as well as its answer.
    refers_to: Callable[[Object], dict[str, bool]] | None = None
    # `echo` adds the parameters that the proxy chose to the client's body, if an answer reports those that applied.
    echo: Callable[[Object, Object], Object] = lambda body, chosen: body
    counting: Counting | None = None


def event_json(value: object) -> bytes:
    data = jsonio.dumps(value)
    if not data.isascii():
        # These characters are legal in JSON, but clients that split with str.splitlines() would cut the event there.
        data = data.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")
        data = data.replace(b"\xc2\x85", rb"\u0085")
    return data


def named_event(name: str, fields: Object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), event_json({"type": name} | fields))
