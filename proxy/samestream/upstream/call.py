"""One request to one server: sent again if its connection was stale, timed, and open to pause and cancel."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from samestream import __version__
from samestream.config.schema import Timeouts
from samestream.core.errors import ApiError, bad_answer, internal_error
from samestream.upstream.connection import Connection, Origin

_USER_AGENT = f"samestream/{__version__}"


class Receiver(Protocol):
    @property
    def producing(self) -> bool:
        """Whether there has been output: from then on, silence is timed."""

    def on_head(self, status: int, headers: Mapping[str, str]) -> None: ...

    def on_data(self, data: bytes, now: float) -> None: ...

    def on_end(self, error: ApiError | None) -> None:
        """Comes once, unless the call is cancelled first."""


@dataclass(slots=True)
class Message:
    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    content_type: str = "application/json"

    def head(self, origin: Origin) -> bytes:
        headers = {"host": origin.authority, "user-agent": _USER_AGENT, "accept-encoding": "identity"}
        if self.body or self.method != "GET":
            headers["content-type"], headers["content-length"] = self.content_type, str(len(self.body))
        headers |= self.headers
        lines = "\r\n".join(map(": ".join, headers.items()))
        target = origin.prefix if origin.prefix and self.path == "/" else origin.prefix + self.path
        return f"{self.method} {target} HTTP/1.1\r\n{lines}\r\n\r\n".encode(errors="surrogateescape")


_SENT = Message("", "")


class Call:
    def __init__(self, origin: Origin, message: Message, receiver: Receiver, timeouts: Timeouts) -> None:
        self._origin = origin
        self._message = message
        self._receiver: Receiver | None = receiver
        self._timeouts = timeouts
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._paused = False
        self._began = self._heard = time.monotonic()
        if connection := origin.take_idle():
            self._send(connection)
        else:
            self._connecting = asyncio.create_task(self._connect())

    def pause(self) -> None:
        if self._connection and not self._paused:
            self._paused = True
            self._connection.transport.pause_reading()

    def resume(self) -> None:
        if self._connection and self._paused:
            self._paused, self._heard = False, time.monotonic()
            self._connection.transport.resume_reading()

    def cancel(self, linger: bool = False) -> None:
        """Closes the connection, which is how most servers are told to stop."""
        self._receiver = None
        if self._connecting:
            self._connecting.cancel()
        if self._connection:
            self._connection.let_go(linger)
        self._connection = self._connecting = None

    async def _connect(self) -> None:
        left = self._began + self._timeouts.first_output - time.monotonic()
        timer = asyncio.get_running_loop().call_later(left + 0.001, self.check_time)
        try:
            connection = await self._origin.connect(self._timeouts.connect)
        except ApiError as error:
            self._connecting = None
            self._end(error)
        else:
            self._connecting = None
            self._send(connection)
        finally:
            timer.cancel()

    def _send(self, connection: Connection) -> None:
        if connection.transport.is_closing():
            self.lost("closed the connection without an answer", untouched=False)
        else:
            self._connection = connection
            connection.look_by(self._began + min(self._timeouts.first_output, self._timeouts.silence))
            connection.send(self._message.head(self._origin), self._message.body, self)

    def _end(self, error: ApiError | None) -> None:
        receiver = self._receiver
        self.cancel()
        if receiver:
            receiver.on_end(error)

    # What the connection reports.

    def check_time(self) -> None:
        now, timeouts = time.monotonic(), self._timeouts
        if self._receiver and self._receiver.producing:
            name, limit, since = "silence", timeouts.silence, now if self._paused else self._heard
        else:
            name, limit, since = "first_output", timeouts.first_output, self._began
        if now >= since + limit:
            message = f"the backend at {self._origin.url} gave no output within timeouts.{name} ({limit:g} s)"
            self._end(ApiError(504, message, f"{name}_timeout"))
        elif self._connection:
            self._connection.look_by(min(since + limit, now + timeouts.silence))

    def head(self, status: int, headers: dict[str, str]) -> None:
        self._message = _SENT  # a stream may last for minutes, and its request is not needed again
        if headers.get("content-encoding", "identity").lower() != "identity":
            self._end(bad_answer(f"the backend at {self._origin.url} compressed its answer though asked not to"))
        elif self._receiver:
            self._receiver.on_head(status, headers)

    def read(self, data: bytes, complete: bool) -> None:
        self._heard = time.monotonic()
        if complete:
            self._connection = None
        try:
            if data and self._receiver:
                self._receiver.on_data(data, self._heard)
        except Exception:
            self._end(internal_error())
        if complete:
            self._end(None)

    def lost(self, problem: str, untouched: bool) -> None:
        stale = untouched and self._connection and self._connection.reused
        self._connection = None
        if stale:
            self._connecting = asyncio.create_task(self._connect())
        else:
            self._end(ApiError(502, f"the backend at {self._origin.url} {problem}", "backend_connection_lost"))
