"""A client, as an exchange sees it. The server provides these."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from samestream.core.errors import ApiError


@dataclass(slots=True)
class Incoming:
    method: str
    path: str
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)  # looked up by lower-case names
    request_id: str = ""
    query: str = ""
    key_name: str = ""
    arrived: float = field(default_factory=time.monotonic)


class Outlet(Protocol):
    """The way back to a client. Except for `refuse`, its coroutines raise ConnectionError once the client has gone."""

    headers: dict[str, str]  # of the answer, whichever way it ends
    begun: bool

    def begin(self, status: int, content_type: str) -> None:
        """Starts a streamed answer. Its headers go out with the first write."""

    def write(self, data: bytes) -> bool:
        """Writes at once. Returns False when the client has fallen behind, so that `drain` is due."""

    async def drain(self) -> None: ...

    async def end(self, data: bytes) -> None: ...

    async def reply(self, status: int, content_type: str, body: bytes) -> None:
        """Sends an answer that is not streamed."""

    async def refuse(self, error: ApiError) -> None:
        """Sends an error as an HTTP status or, once the answer has begun, breaks the connection."""
