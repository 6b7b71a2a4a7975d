import asyncio
import contextlib

import pytest

from tests.support.backend import says
from tests.support.postgres import find_pgbouncer
from tests.support.proxy import eventually


@pytest.fixture
def journal(request, tmp_path):
    kind = getattr(request, "param", "sqlite")
    with contextlib.ExitStack() as stack:
        if kind == "sqlite":
            yield str(tmp_path / "journal.db")
            return
        postgres = request.getfixturevalue("postgres")
        url = postgres.new_database()
        if kind == "pgbouncer" and not find_pgbouncer():
            pytest.skip("PgBouncer is not installed")
        yield stack.enter_context(postgres.pooled(url)) if kind == "pgbouncer" else url


@pytest.fixture
def fleet(spawn, configure):
    async def start_all(count, **config):
        path = configure(**config)
        proxies = [await spawn("serve", "--config", path) for _ in range(count)]
        for proxy in proxies:
            await until_it_knows(proxy, count)
        return proxies

    return start_all


async def until_it_knows(proxy, count):
    async def knows():
        return await proxy.metric("proxies") == count

    await eventually(knows)


class Counting:
    """A backend's script, which notes the most requests that it had at once."""

    def __init__(self):
        self.now = self.most = 0

    async def __call__(self, request):
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(0.1)
        self.now -= 1
        await request.stream(*says("Hi"))
