"""Tries again, and then a fallback backend, as long as no output has been seen."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from samestream.core.errors import ApiError, internal_error
from samestream.core.events import Delta, Ending
from samestream.core.record import Record
from samestream.exchange.generation import Generation
from samestream.exchange.source import Source
from samestream.upstream.backend import Backend
from samestream.upstream.connection import Origin

Attempt = Callable[[Backend, set[Origin]], Awaitable[Generation]]
# These have taken too long already, or would only come again.
_ONLY_ELSEWHERE = ("queue_full", "quota_exceeded", "first_output_timeout", "backend_paused")
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 5


def worth_retrying(error: ApiError) -> bool:
    return (error.status in (429, 500, 502, 503, 504) and not error.lasting) or error.code == "backend_paused"


def backoff(retry: int, error: ApiError) -> float | None:
    """Seconds before retry number `retry`, from 0. None if the same backend is not worth asking again."""
    asked = error.retry_after or "0"
    if error.code in _ONLY_ELSEWHERE or not asked.isdecimal() or float(asked) > _LONGEST_WAIT:
        return None
    return float(max(float(asked), min(_FIRST_WAIT * 2**retry, _LONGEST_WAIT) * random.uniform(0.5, 1)))


class Retrying(Source):
    live = True

    def __init__(self, backend: Backend, fallback: Backend | None, attempt: Attempt) -> None:
        super().__init__()
        self._first, self._backend, self._fallback = backend, backend, fallback
        self._attempt = attempt
        self._current: Generation | None = None
        self._failed: set[Origin] = set()
        self._retries = self._tries_here = 0
        self._task: asyncio.Task[None] | None = asyncio.create_task(self._try(0))

    @property
    def worth_joining(self) -> bool:
        if self._backend is not self._first:  # its answer is not the first backend's to pin
            return not self.ending
        return not self.ending or bool(self._current and self._current.worth_joining)

    @property
    def dispatched(self) -> float | None:
        return self._dispatched or (self._current.dispatched if self._current else None)

    @dispatched.setter
    def dispatched(self, when: float | None) -> None:
        self._dispatched = when

    def introduce(self, record: Record) -> None:
        record.backend, record.revision, record.retries = (
            self._backend.name,
            self._backend.config.revision,
            self._retries,
        )
        record.fallback_from = "" if self._backend is self._first else self._first.name
        if self._current:
            self._current.introduce(record)

    def describe(self, record: Record) -> None:
        if self._current:
            self._current.describe(record)
            self.size = self._current.size

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        if self._current and not self._current.ending:
            self._current.cancel()
            self._current.detach(self)
            self.deltas = self._current.deltas

    def pause(self) -> None:
        if self._current and len(self._listeners) == 1:
            self._current.pause()

    def resume(self) -> None:
        if self._current:
            self._current.resume()

    def close_lane(self) -> None:
        if self._current:
            self._current.close_lane()

    async def _try(self, wait: float) -> None:
        if wait:
            await asyncio.sleep(wait)
        self.dispatched, self._current = self.dispatched, None
        try:
            self._current = await self._attempt(self._backend, self._failed)
        except Exception as error:
            self._task = None
            self._ended(Ending(error=error if isinstance(error, ApiError) else internal_error()))
        else:
            self._task = None
            self._current.attach(self)

    def on_deltas(self, deltas: list[Delta]) -> None:
        if self._current:  # its output is final; the list is shared because a lane adds to it later
            self.deltas, self.first_output = self._current.deltas, self._current.first_output
        for listener in self._listeners:
            listener.on_deltas(deltas)

    def on_change(self) -> None:
        if self._current and self._current.ending:
            self._failed.update(filter(None, [self._current.origin]))
            asyncio.get_running_loop().call_soon(self._current.detach, self)
            self._ended(self._current.ending)

    def _ended(self, ending: Ending) -> None:
        error, wait = ending.error, None
        if error and not self.deltas and worth_retrying(error):
            if self._tries_here < self._backend.retries:
                wait = backoff(self._tries_here, error)
                self._tries_here += 1
            if wait is None and self._fallback:
                self._backend, self._fallback, self._tries_here, wait = self._fallback, None, 0, 0
        if wait is None:
            self.ending = ending
            self._changed()
        else:
            self._retries += 1
            self._task = asyncio.create_task(self._try(wait))
