"""A client, as an exchange sees it. The server and the tools each provide one."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from typing import Protocol

from samestream.config.routes import ServerRoute
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.memory import Claim
from samestream.core.record import Record

_SESSION_HEADERS = ("x-samestream-session", "x-claude-code-session-id", "session-id", "x-session-id")


@dataclass(slots=True)
class Incoming:
    method: str
    path: str
    body: bytes = b""
    headers: MutableMapping[str, str] = field(default_factory=dict)  # looked up by lower-case names
    request_id: str = ""
    query: str = ""
    address: str = ""  # the proxy's address, as the client called it
    key_name: str = ""
    model: str = ""
    route: str = ""  # for metrics; empty unless the proxy or a dialect lists the route
    server_route: ServerRoute | None = None  # set if only some dialects have this route
    original: Record | None = None  # the recorded exchange that a tool is sending again
    # Raises ApiError if a reload has taken away the caller's access to this model. Called after each wait.
    check_access: Callable[[str], None] = lambda model: None
    claim: Claim | None = None  # set if memory is limited
    arrived: float = field(default_factory=monotonic)

    @property
    def session(self) -> str:
        for name in _SESSION_HEADERS:
            if named := self.headers.get(name):
                return named[:200]
        return ""


class Responder(Protocol):
    """Sends the response. Every coroutine except `send_error` raises ConnectionError once the client has gone."""

    headers: dict[str, str]  # the response headers, sent with a success or an error
    begun: bool

    async def begin(self, status: int, content_type: str) -> None:
        """Sends the headers of a streamed response."""

    def write(self, data: bytes) -> bool:
        """Writes at once. Returns False if the client has fallen behind; the caller must then await `drain`."""

    async def drain(self) -> None: ...

    async def end(self, data: bytes) -> None: ...

    async def send(self, status: int, content_type: str, body: bytes) -> None:
        """Sends a response that is not streamed."""

    async def send_error(self, error: ApiError) -> None:
        """Sends an error as an HTTP status or, once the response has begun, breaks the connection."""


class Discarding:
    """A responder for a caller who reads the record instead."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self.begun = False

    async def begin(self, status: int, content_type: str) -> None:
        self.begun = True

    def write(self, data: bytes) -> bool:
        return True

    async def send_error(self, error: ApiError) -> None: ...

    async def drain(self) -> None: ...
    async def end(self, data: bytes) -> None: ...
    async def send(self, status: int, content_type: str, body: bytes) -> None: ...
