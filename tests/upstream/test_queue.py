import asyncio

from hypothesis import given
from hypothesis import strategies as st

from samestream.core.errors import ApiError
from samestream.scheduling.turn import Turn
from samestream.upstream.places import Places
from samestream.upstream.pool import Lineage, Pool
from samestream.upstream.replica import Replica

arrivals = st.builds(Turn, st.sampled_from("ab"), own=st.booleans())
steps = st.lists(arrivals | st.tuples(st.sampled_from(["leave", "fail", "recover"]), st.integers(0, 9)), max_size=40)


@given(steps)
def test_no_place_is_lost_or_given_twice(steps):
    async def play():
        pool, tasks = Pool("main", [Replica("http://a"), Replica("http://b")], 3, Lineage(Places())), []
        pool.max_concurrency = 2

        async def use(placement):
            lease = await pool.acquire(placement)
            try:
                await asyncio.Event().wait()
            finally:
                lease.release()

        for step in steps:
            if isinstance(step, Turn):
                tasks.append(asyncio.create_task(use(step)))
            elif step[0] != "leave":
                error = ApiError(502, "down", "backend_unreachable") if step[0] == "fail" else None
                pool.report(pool.replicas[step[1] % 2], error)
            elif tasks:
                tasks[step[1] % len(tasks)].cancel()
            await asyncio.sleep(0)
            usable = [one for one in pool.replicas if not one.ejected] or pool.replicas
            assert all(0 <= one.outstanding <= 2 for one in pool.replicas)
            assert not pool.waiting or all(one.outstanding == 2 for one in usable)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert [pool.waiting, pool.own_running, *(one.outstanding for one in pool.replicas)] == [0] * 4

    asyncio.run(play())
