"""Streams an answer to one client."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from samestream.core.clock import monotonic
from samestream.core.tasks import offload
from samestream.exchange.answer import Answer
from samestream.exchange.client import Responder
from samestream.exchange.operation import Operation

_SLICE = 256  # items of output that are written before other streams get their turn


class Delivery:
    """While the client keeps up, output goes to it straight from the backend's read, with no task switch.

    The handler's task does the rest: it sends the headers, keep-alives, and output that had to wait.
    """

    def __init__(
        self, answer: Answer, operation: Operation, client: Responder, begin: Callable[[], Awaitable[None]]
    ) -> None:
        self._answer = answer
        self._operation = operation
        self._encode = operation.encode
        self._client = client
        self._begin = begin
        self._direct = False
        self._backlog = answer.output[:]
        self._behind = False
        self._failure: Exception | None = None
        self._wrote = 0.0
        self._changed = asyncio.Event()

    def on_output(self, output: list[Any], now: float) -> None:
        if not self._direct:
            self._backlog += output
            self._changed.set()
            return
        try:
            if data := self._encode(output):  # an encoder may hold things back
                self._wrote = now
                self._behind = not self._client.write(data)
        except Exception as error:  # the error must end only this client's stream
            self._failure = error
        if self._behind or self._failure:
            self._direct = False
            self._changed.set()

    def on_ending(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        """Returns when the answer has ended and all its output is on its way."""
        answer = self._answer
        answer.subscribers.append(self)
        try:
            while self._backlog or self._failure or not answer.ending:
                self._direct = False
                if self._failure:
                    raise self._failure
                answer.pause(self._behind or len(self._backlog) > _SLICE)
                if self._behind:
                    await self._client.drain()
                    self._behind = False
                elif self._backlog:
                    await self._send_slice()
                else:
                    await self._wait()
        finally:
            answer.subscribers.remove(self)
            answer.pause(False)

    async def _send_slice(self) -> None:
        output, self._backlog[:_SLICE] = self._backlog[:_SLICE], []
        # A few items may be a whole answer of megabytes, which a backend sent unstreamed.
        size = self._answer.size * len(output) // len(self._answer.output) if self._answer.output else 0
        await self._send(await offload(size, self._encode, output))
        if self._backlog:
            await asyncio.sleep(0)

    async def _send(self, data: bytes) -> None:
        if data:
            if not self._client.begun:
                await self._begin()
            self._wrote = monotonic()
            self._behind = not self._client.write(data)

    async def _wait(self) -> None:
        """Waits for output, or sends a keep-alive. Keep-alives begin once a replica has the request."""
        keep_alive, patience, now = self._operation.keep_alive, None, monotonic()
        if keep_alive:
            since = self._wrote or self._answer.dispatched or now
            if (patience := since + self._operation.gateway.config.timeouts.keep_alive - now) <= 0:
                return await self._send(keep_alive())
        self._changed.clear()
        self._direct = self._client.begun
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience and patience + 0.001):
                await self._changed.wait()
        return None
