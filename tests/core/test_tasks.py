import asyncio

import pytest

from samestream.core.tasks import LARGE, offload


@pytest.mark.parametrize("size", [0, LARGE])
async def test_cancelled_work_is_done_and_the_next_wait_is_cancelled(size):
    done = []

    async def request():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await offload(size, done.append, "first")
        await offload(size, done.append, "second")
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(request())
    assert done == ["first", "second"]


async def test_ready_requests_run_each_phase_together():
    order = []

    async def request():
        for phase in "ab":
            await offload(0, order.append, phase)

    await asyncio.gather(request(), request())
    assert order == ["a", "a", "b", "b"]
