"""One HTTP request to one server. The request has timeouts, and can be paused or stopped."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from multidict import MultiMapping

from samestream import __version__
from samestream.config.schema import Timeouts
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, as_api_error, bad_answer
from samestream.upstream.connection import Connection
from samestream.upstream.replica import Replica

_USER_AGENT = f"samestream/{__version__}"
_LONG_READ = 1 << 15


class StaleConnection(ApiError):
    """The server closed a reused connection before it sent anything. Most likely it never read the request."""


class Receiver(Protocol):
    @property
    def producing(self) -> bool:
        """Whether there has been output. From then on, `timeouts.silence` applies."""

    def on_head(self, status: int, headers: MultiMapping[str]) -> None: ...

    def on_data(self, data: bytes, now: float) -> None: ...


@dataclass(slots=True)
class Message:
    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    content_type: str = "application/json"

    def head(self, replica: Replica) -> bytes:
        headers = {"host": replica.authority, "user-agent": _USER_AGENT, "accept-encoding": "identity"}
        if self.body or self.method != "GET":
            headers["content-type"] = self.content_type
            headers["content-length"] = str(len(self.body))
        headers |= self.headers
        lines = "\r\n".join(map(": ".join, headers.items()))
        target = replica.prefix if replica.prefix and self.path == "/" else replica.prefix + self.path
        return f"{self.method} {target} HTTP/1.1\r\n{lines}\r\n\r\n".encode(errors="surrogateescape")


class HttpCall:
    def __init__(self, replica: Replica, receiver: Receiver, timeouts: Timeouts) -> None:
        self._replica = replica
        self._receiver = receiver
        self._timeouts = timeouts
        self._connection: Connection | None = None
        self._paused = False
        self._waits_for_memory = False
        self._began = self._heard = monotonic()
        self._ended: asyncio.Future[ApiError | None] = replica.loop.create_future()

    async def run(self, message: Message, new_connection: bool = False) -> ApiError | None:
        """Returns once the answer has ended, with the reason if it ended early."""
        try:
            connection = None if new_connection else self._replica.idle.take()
            self._connection = connection or await self._replica.connect(self._timeouts.connect)
            self._connection.check_by(self._began + min(self._timeouts.first_output, self._timeouts.silence))
            self._connection.send(
                message.head(self._replica), message.body, self, message.headers.get("connection") == "close"
            )
            del message  # a stream may last for minutes, and its request is not needed again
            return await self._ended
        except ApiError as error:
            return error
        finally:
            self.stop(None)

    def stop(self, error: ApiError | None, linger: bool = False) -> None:
        """Closes the connection, which makes most servers stop generating. Only the first call's error is kept."""
        if self._connection:
            self._connection.release(linger)
            self._connection = None
        if not self._ended.done():
            self._ended.set_result(error)

    def pause(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._heard = monotonic()
            self._apply_pause()

    def wait_for_memory(self, waits: bool) -> None:
        self._waits_for_memory = waits
        self._apply_pause()

    def _apply_pause(self) -> None:
        if not self._connection:
            return
        if self._paused or self._waits_for_memory:
            self._connection.transport.pause_reading()
        else:
            self._connection.transport.resume_reading()

    # Callbacks from the connection.

    def on_timer(self) -> None:
        now = monotonic()
        timeouts = self._timeouts
        if self._receiver.producing:
            name = "silence"
            limit = timeouts.silence
            since = now if self._paused else self._heard
        else:
            name = "first_output"
            limit = timeouts.first_output
            since = self._began
        if now >= since + limit:
            message = f"the backend at {self._replica.url} gave no output within timeouts.{name} ({limit:g} s)"
            self.stop(ApiError(504, message, f"{name}_timeout"))
        elif self._connection:
            self._connection.check_by(min(since + limit, now + timeouts.silence))

    def on_head(self, status: int, headers: MultiMapping[str]) -> None:
        if headers.get("content-encoding", "identity").lower() != "identity":
            self.stop(bad_answer(f"the backend at {self._replica.url} compressed its answer though asked not to"))
        else:
            self._receiver.on_head(status, headers)

    def on_body(self, data: bytes, complete: bool) -> None:
        self._heard = monotonic()
        if complete:
            self._connection = None  # the connection is already back in the idle pool
        elif len(data) >= _LONG_READ and self._connection:
            # The event loop would read up to 32 times in a row from a fast server, while all other streams wait.
            self._connection.transport.pause_reading()
            self._replica.loop.call_soon(self._apply_pause)
        try:
            if data:
                self._receiver.on_data(data, self._heard)
        except Exception as error:
            self.stop(as_api_error(error))
        if complete:
            self.stop(None)

    def on_lost(self, problem: str, stale: bool) -> None:
        self._connection = None
        message = f"the backend at {self._replica.url} {problem}"
        kind = StaleConnection if stale else ApiError
        self.stop(kind(502, message, "backend_connection_lost"))
