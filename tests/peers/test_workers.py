"""`--workers` runs several proxies on one port."""

import asyncio
import os
import re
import signal
from pathlib import Path

import aiohttp
import pytest

from tests.peers.conftest import Counting
from tests.support.backend import says
from tests.support.proxy import COMMAND, Proxy, command_beside, eventually


@pytest.fixture
def workers(spawn, configure):
    async def start(**config):
        proxy = await spawn("serve", "--workers", "2", "--config", configure(**config), program=COMMAND)
        assert await proxy.metric("build_info") == 2
        return proxy

    return start


def children(process):
    return list(map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()))


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


async def test_workers_share_a_limit_and_speak_as_one(workers, backend):
    backend.script = counting = Counting()
    proxy = await workers(main={"max_concurrency": 3})
    replies = await asyncio.gather(*(proxy.ask() for _ in range(20)))
    assert ({reply.status for reply in replies}, counting.most) == ({200}, 3)
    assert await proxy.metric("requests_total", outcome="ok") == len(proxy.records()) == 20
    assert (await proxy.call("GET", "/readyz")).status == 200


async def test_a_dead_worker_is_started_again_and_all_end_with_their_parent(workers):
    proxy = await workers()
    first, _ = children(proxy.process)
    os.kill(first, signal.SIGKILL)
    await eventually(lambda: len(set(children(proxy.process)) - {first}) == 2)
    async with aiohttp.ClientSession() as fresh:
        assert (await Proxy(proxy.url, fresh, proxy.journal).ask()).status == 200
    last = children(proxy.process)
    proxy.process.kill()
    await eventually(lambda: not any(map(is_running, last)))


async def test_idle_and_a_shutdown_wait_for_every_worker(workers, backend, session):
    backend.script = None
    proxy = await workers(admin_listen="127.0.0.1:0")
    admin = re.search(r'"admin":"([^"]+)', proxy.log.read_text())[1]
    asked = asyncio.create_task(proxy.ask())
    request = await backend.next()
    idle = [asyncio.create_task(Proxy(admin, session, "").call("GET", "/idle")) for _ in range(6)]
    assert not (await asyncio.wait(idle, timeout=0.3))[0]
    await request.stream(*says("Hi"))
    assert [reply.status for reply in await asyncio.gather(asked, *idle)] == [200] * 7
    asked = asyncio.create_task(proxy.ask())
    request = await backend.next()
    proxy.process.terminate()
    await eventually(lambda: proxy.log.read_text().count("stopping once") == 2)
    await request.stream(*says("Hi"))
    assert ((await asked).status, await proxy.process.wait()) == (200, 0)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"main": {"max_concurrency": 1}, "journal": {"url": "off"}}, "share their limits through the journal"),
        ({"mode": "offline"}, "needs `workers: 1`"),
        ({"journal": {"url": "/"}}, "is a folder"),
    ],
)
async def test_a_mistake_is_reported_once(configure, config, problem):
    result = await command_beside("serve", "--config", configure(workers=2, **config))
    assert (result.returncode, result.stderr.count(problem)) == (2, 1)
