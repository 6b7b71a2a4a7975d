"""Work that runs beside a request: background tasks, and long computations on a thread."""

import asyncio
import bisect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

from samestream.core.errors import as_api_error

Value = TypeVar("Value")
Arguments = TypeVarTuple("Arguments")

LARGE = 1 << 18  # bytes; work on more than this could hold up other clients' streams
_CACHED = 1 << 15  # bytes; the data of several larger requests would push each other out of the processor's cache
_RESTART_SECONDS = 1
# Each range of sizes has its own thread, so that work never waits behind work that is far larger.
_SMALLEST_OF_THREAD = (LARGE, 4 * LARGE, 16 * LARGE)
_threads = [ThreadPoolExecutor(1, "large") for _ in _SMALLEST_OF_THREAD]


class Tasks:
    """Owns background tasks: it logs their failures, restarts those that must keep running, and stops them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._endless: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Value]) -> asyncio.Task[Value]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._ended)
        self._running.add(task)
        return task

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def restarting() -> None:
            while True:
                try:
                    await work()
                except Exception as error:
                    as_api_error(error)
                await asyncio.sleep(_RESTART_SECONDS)

        self._endless.add(task := self.start(restarting()))
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._endless.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            as_api_error(error)  # logs the exception, unless it is an ApiError

    async def stop(self, grace: float = 0) -> None:
        """Tasks that end by themselves get `grace` seconds to do so."""
        if finite := self._running - self._endless:
            await asyncio.wait(finite, timeout=grace)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


async def uninterrupted(future: asyncio.Future[Any]) -> None:
    """Waits for the future even if cancelled. The cancellation takes effect at the caller's next `await`."""
    task = asyncio.current_task()
    cancelled = False
    assert task
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
            task.uncancel()
    if cancelled:
        task.cancel()


async def offload(size: int, work: Callable[[*Arguments], Value], *arguments: *Arguments) -> Value:
    """Runs `work` on about `size` bytes, even if cancelled. The cancellation takes effect at the caller's next wait.

    Large work runs on a thread, so that it does not block other streams. Small work first lets the other ready
    requests catch up. They then run the same code one after another, while it is in the processor's cache.
    """
    if size >= LARGE:
        thread = _threads[bisect.bisect(_SMALLEST_OF_THREAD, size) - 1]
        future = asyncio.wrap_future(thread.submit(work, *arguments))
        await uninterrupted(future)  # a thread cannot be stopped, and the caller must not touch its data meanwhile
        return future.result()
    if size < _CACHED:
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            assert task
            task.uncancel()
            task.cancel()
    return work(*arguments)
