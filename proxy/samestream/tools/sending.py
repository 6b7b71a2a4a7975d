"""Sends many requests, as `batch` and `replay` do, and stops when the backend has gone."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from samestream.core.errors import ApiError, UsageError
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.exchange.gateway import Gateway
from samestream.server.lifecycle import interrupted

Item = TypeVar("Item")
Result = TypeVar("Result")

_PAUSES = (0.25, 0.5, 1, 2)  # seconds between the tries of one request
_AHEAD = 64  # results that each sender may have ready behind a slow one


class BackendGone(UsageError):
    pass


async def send_all(
    items: Iterable[Item], send: Callable[[Item], Awaitable[Result]], take: Callable[[Result], None], concurrency: int
) -> None:
    """`take` gets the results in the order of the items. Only a few are in memory at a time."""
    numbered = enumerate(items)
    ready: dict[int, Result] = {}
    room = asyncio.Semaphore(concurrency * _AHEAD)
    taken = 0

    async def work() -> None:
        nonlocal taken
        while await room.acquire() and (following := next(numbered, None)):
            ready[following[0]] = await send(following[1])
            while taken in ready:
                take(ready.pop(taken))
                taken += 1
                room.release()
        room.release()

    workers = [asyncio.create_task(work()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)


async def despite_outages(gateway: Gateway, ask: Callable[[], Awaitable[Record]]) -> Record:
    """Tries again after a failure that may pass. Raises BackendGone, so that an outage is never taken for an answer."""
    record = await ask()
    for pause in _PAUSES:
        if not _may_be_outage(record):
            return record
        await asyncio.sleep(pause)
        record = await ask()
    if not _may_be_outage(record):
        return record
    error = record.failure()
    # A server that still answers may only be unable to do this one request.
    if (
        error.status == 502
        and error.code != "backend_unreachable"
        and (backend := gateway.backends.get(record.backend))
    ):
        with contextlib.suppress(ApiError):
            await backend.list_models({})
            return record
    raise BackendGone(f"the backend has gone: {one_line(error.message)}")


def _may_be_outage(record: Record) -> bool:
    return bool(record.error) and record.failure().transient and record.failure().status != 500


async def until_interrupted(work: Awaitable[None]) -> bool:
    """Returns whether Ctrl-C or SIGTERM cut it short."""
    task = asyncio.ensure_future(work)
    stop = asyncio.create_task(interrupted())
    await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
    stop.cancel()
    was_cut = task.cancel()
    await asyncio.wait([task])
    if not was_cut:
        task.result()
    return was_cut
