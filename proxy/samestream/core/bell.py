"""Wakes one task from a callback. Cheaper than an Event under a timeout."""

import asyncio


class Bell:
    __slots__ = ("_loop", "_timer", "_waiter")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def wait(self, timeout: float | None = None) -> asyncio.Future[None]:
        """Done at the next ring, or after `timeout`."""
        if timeout is not None:
            self._timer = self._loop.call_later(timeout, self.ring)
        self._waiter = self._loop.create_future()
        return self._waiter
