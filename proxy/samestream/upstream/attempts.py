"""The retry loop. Every request to a backend runs through this loop, which decides on each further attempt."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, Retry
from samestream.upstream.origin import Origin

if TYPE_CHECKING:
    from samestream.upstream.backend import Backend

Value = TypeVar("Value")
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 5


class Job(ABC, Generic[Value]):
    """A request to a backend, which may take several attempts."""

    replica: Origin | None = None  # from `begin` to `end`

    @abstractmethod
    async def begin(self, attempts: "Attempts") -> None:
        """Prepares the request for `attempts.backend`, and waits for one of its replicas."""

    @abstractmethod
    async def send(self, new_connection: bool) -> Value:
        """Makes an attempt, or raises ApiError. A retry on the same replica calls this again without `begin`."""

    def end(self) -> None:
        """Releases the replica. Calling this twice is safe."""
        self.replica = None

    def may_repeat(self, error: ApiError) -> bool:
        """Whether the request can safely be sent again after this error."""
        return True

    def may_switch(self) -> bool:
        """Whether the job may still move to another backend, which may serve another model."""
        return True

    def give_up(self, error: BaseException) -> BaseException:
        """Called when no further attempt will be made. Returns the error to report."""
        return error

    def tells_health(self, error: ApiError | None) -> bool:
        """Whether this outcome counts toward the replica's health."""
        return True


class Attempts:
    def __init__(
        self,
        backend: "Backend",
        retries: int,
        fallback: "Backend | None" = None,
        relocate: "Callable[[Backend], Awaitable[Backend | None]] | None" = None,
    ) -> None:
        """`relocate` finds another backend that lists the model now, if the request was routed by model lists."""
        self.backend = backend
        self.fallback_from: Backend | None = None
        self.failed: list[Origin] = []
        self.retries = 0  # made so far, not counting immediate repeats on the same replica
        self._allowed, self._used = retries, 0  # on this backend
        self._fallback = fallback
        self._relocate = relocate
        self._waking_since: float | None = None

    async def run(self, job: Job[Value]) -> Value:
        """Returns the result of the first attempt that succeeds, or raises the error of the last."""
        same_replica = False
        try:
            while True:
                try:
                    if not same_replica:
                        await job.begin(self)
                    value = await job.send(new_connection=same_replica)
                except ApiError as error:
                    wait = self._wait_for_same_replica(error)
                    if not (same_replica := wait is not None):
                        self._end(job, error)
                        wait = await self._wait_for_other(job, error)
                    if wait is None:
                        raise
                else:
                    self._end(job, None)
                    return value
                await asyncio.sleep(wait)
        except BaseException as error:
            raise job.give_up(error) from None
        finally:
            job.end()

    def _end(self, job: Job[Value], error: ApiError | None) -> None:
        if job.replica:
            self.failed.append(job.replica)
            if job.tells_health(error):  # first, so that the next request in the queue avoids a dead replica
                self.backend.report(job.replica, error)
        job.end()

    def _wait_for_same_replica(self, error: ApiError) -> float | None:
        """The seconds to wait before trying the same replica again, or None.

        A stale connection or a starting model is not a failure, so the request keeps its replica.
        """
        if error.retry is Retry.now:
            return 0
        if error.retry is Retry.after_waking:
            self._waking_since = self._waking_since or monotonic()
            waited = monotonic() - self._waking_since
            if (left := self.backend.hosting.wake_timeout - waited) > 0:
                return min(0.25 + waited / 4, _LONGEST_BACKOFF, left)
            error.retry = error.usual_retry()
        return None

    async def _wait_for_other(self, job: Job[Value], error: ApiError) -> float | None:
        """The seconds to wait before the next attempt, or None to give up.

        A retry comes first, and may resume a stream. Then come the fallback and the backend that the model moved to.
        """
        if not job.may_repeat(error):
            return None
        wait = self._backoff(error) if error.retry is Retry.after_backoff and self._used < self._allowed else None
        if wait is not None:
            self._used += 1
        elif not job.may_switch():
            return None
        elif self._fallback and error.retry is not Retry.never:
            self.fallback_from, wait = self.backend, self._switch(self._fallback)
        elif self._relocate and (error.status == 404 or error.code == "backend_unreachable"):
            other = await self._relocate(self.backend)
            wait = self._switch(other) if other else None
        self.retries += wait is not None
        return wait

    def _switch(self, backend: "Backend") -> float:
        self.backend, self._allowed, self._used = backend, backend.retries, 0
        self._fallback = self._relocate = self._waking_since = None
        return 0

    def _backoff(self, error: ApiError) -> float | None:
        """None if the backend asked for a longer pause than a client should wait."""
        try:
            asked = float(error.retry_after or 0)
        except ValueError:  # a date, which servers use for long pauses
            return None
        if not asked <= _LONGEST_BACKOFF:
            return None
        usual: float = min(_FIRST_BACKOFF * 2**self._used, _LONGEST_BACKOFF)
        return max(asked, usual * random.uniform(0.5, 1))
