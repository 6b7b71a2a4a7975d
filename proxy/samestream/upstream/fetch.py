"""The small requests that the proxy makes on its own account, whose answers it reads whole."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from samestream.config.schema import Timeouts
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_answer
from samestream.upstream.call import Call, Message
from samestream.upstream.connection import Origin


@dataclass(slots=True)
class Fetched:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    def json(self) -> Any:
        """The value of a successful answer, or None."""
        try:
            return jsonio.loads(self.body) if self.status == 200 else None
        except ValueError:
            return None


class _Collector:
    producing = False  # all of it has to come within timeouts.first_output

    def __init__(self, most: int) -> None:
        self.result: asyncio.Future[Fetched] = asyncio.get_running_loop().create_future()
        self._most = most
        self._fetched = Fetched(0, b"")
        self._body = bytearray()

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._fetched = Fetched(status, b"", headers)

    def on_data(self, data: bytes, now: float) -> None:
        self._body += data
        if len(self._body) > self._most:
            self.on_end(bad_answer("the backend's answer is larger than limits.answer"))

    def on_end(self, error: ApiError | None) -> None:
        if self.result.done():
            return
        if error:
            self.result.set_exception(error)
        else:
            self._fetched.body = bytes(self._body)
            self.result.set_result(self._fetched)


async def fetch(origin: Origin, message: Message, timeouts: Timeouts, most: int) -> Fetched:
    collector = _Collector(most)
    call = Call(origin, message, collector, timeouts)
    try:
        return await collector.result
    finally:
        call.cancel()
