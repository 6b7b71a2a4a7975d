"""Small requests that the proxy makes for itself. Their responses are buffered in full."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from multidict import CIMultiDict, MultiMapping

from samestream.config.schema import Timeouts
from samestream.core import jsonio
from samestream.core.errors import ApiError, Retry, bad_answer
from samestream.upstream.attempts import Attempts, Job
from samestream.upstream.call import HttpCall, Message
from samestream.upstream.origin import Origin
from samestream.upstream.pool import Lease, Placement

if TYPE_CHECKING:
    from samestream.upstream.backend import Backend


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

    def __init__(self, origin: Origin, timeouts: Timeouts, most: int) -> None:
        self.call = HttpCall(origin, self, timeouts)
        self.fetched = Fetched()
        self.body = bytearray()
        self._most = most

    def on_head(self, status: int, headers: MultiMapping[str]) -> None:
        self.fetched = Fetched(status, headers)

    def on_data(self, data: bytes, now: float) -> None:
        self.body += data
        if len(self.body) > self._most:
            self.call.stop(bad_answer("the backend's answer is larger than limits.answer"))


async def fetch_once(origin: Origin, message: Message, timeouts: Timeouts, most: int, new_connection: bool) -> Fetched:
    collector = _Collector(origin, timeouts, most)
    error = await collector.call.run(message, new_connection)
    del collector.call  # breaks a reference cycle
    if error:
        raise error
    collector.fetched.body = bytes(collector.body)
    return collector.fetched


class Fetch(Job[Fetched]):
    """Returns a response of any status, unless the response says that the model is starting."""

    _lease: Lease | None = None

    def __init__(self, backend: "Backend", message: Message, origin: Origin | None, patient: bool) -> None:
        self._backend, self._message, self._origin, self._patient = backend, message, origin, patient

    async def begin(self, attempts: Attempts) -> None:
        pool, dialect = self._backend.pool, self._backend.dialect
        if not self._origin and dialect and dialect.pack.max_concurrency:  # any second request would disturb the first
            self._lease = await pool.acquire(Placement(avoid=attempts.failed, own=True))
            self.replica = self._lease.replica
        else:
            failed = attempts.failed
            self.replica = self._origin or min(pool.replicas, key=lambda o: (o in failed, o.ejected, o.failures))

    async def send(self, new_connection: bool) -> Fetched:
        assert self.replica
        backend = self._backend
        timeouts = backend.timeouts if self._patient else backend.short_timeouts
        answer = await fetch_once(self.replica, self._message, timeouts, backend.longest_answer, new_connection)
        if self._patient and await backend.hosting.is_waking(answer.status, answer.headers, answer.body):
            error = backend.error_in(answer, self._message.headers)
            error.retry = Retry.after_waking
            raise error
        return answer

    def end(self) -> None:
        if self._lease:
            self._lease.release()
        self.replica = self._lease = None

    def tells_health(self, error: ApiError | None) -> bool:
        """A server that lists its models may still fail every generation, so a success proves nothing."""
        return bool(error and error.code == "backend_unreachable")
