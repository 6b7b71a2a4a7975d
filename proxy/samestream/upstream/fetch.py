"""Small requests that the proxy makes for itself. Their responses are buffered in full."""

from dataclasses import dataclass, field
from typing import Any

from multidict import CIMultiDict, MultiMapping

from samestream.config.schema import Timeouts
from samestream.core import jsonio
from samestream.core.errors import bad_answer
from samestream.upstream.call import HttpCall, Message, StaleConnection
from samestream.upstream.replica import Replica


@dataclass(slots=True)
class Fetched:
    status: int = 0
    headers: MultiMapping[str] = field(default_factory=CIMultiDict)
    body: bytes = b""

    def json(self) -> Any:
        """The parsed body of a 200 response, or None."""
        try:
            return jsonio.loads(self.body) if self.status == 200 else None
        except ValueError:
            return None


class _Collector:
    producing = False  # so the whole response must arrive within timeouts.first_output

    def __init__(self, replica: Replica, timeouts: Timeouts, most: int) -> None:
        self.call = HttpCall(replica, self, timeouts)
        self.fetched = Fetched()
        self.body = bytearray()
        self._most = most

    def on_head(self, status: int, headers: MultiMapping[str]) -> None:
        self.fetched = Fetched(status, headers)

    def on_data(self, data: bytes, now: float) -> None:
        self.body += data
        if len(self.body) > self._most:
            self.call.stop(bad_answer("the backend's answer is larger than limits.answer"))


async def fetch_from(replica: Replica, message: Message, timeouts: Timeouts, most: int) -> Fetched:
    """Returns a response of any status. Raises ApiError if none came, or if its body has over `most` bytes."""
    try:
        return await _fetch(replica, message, timeouts, most, new_connection=False)
    except StaleConnection:
        return await _fetch(replica, message, timeouts, most, new_connection=True)


async def _fetch(replica: Replica, message: Message, timeouts: Timeouts, most: int, new_connection: bool) -> Fetched:
    collector = _Collector(replica, timeouts, most)
    error = await collector.call.run(message, new_connection)
    del collector.call  # breaks a reference cycle
    if error:
        raise error
    collector.fetched.body = bytes(collector.body)
    return collector.fetched
