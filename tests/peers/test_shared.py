"""Proxies in processes of their own act as one through their journal."""

import asyncio
import io
import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import psycopg
import pytest

from tests.peers.conftest import Counting, until_it_knows
from tests.support.backend import says
from tests.support.proxy import eventually
from tests.support.sessions import Agent

KEY = {"x-api-key": "k"}
RELEASE = "d7672f9"
everywhere = pytest.mark.parametrize("journal", ["sqlite", "postgresql", "pgbouncer"], indirect=True)
on_postgres = pytest.mark.parametrize("journal", ["postgresql"], indirect=True)
LIMITS = {
    "backend": {"main": {"max_concurrency": 2}},
    "key": {"auth": {"keys": {"a": {"key": "k", "max_concurrency": 2}}}},
}


async def statuses(proxies, each):
    return [reply.status for reply in await asyncio.gather(*(one.ask(KEY) for one in proxies * each))]


@everywhere
@pytest.mark.parametrize("limit", LIMITS)
async def test_a_max_concurrency_is_shared(fleet, backend, limit):
    backend.script = counting = Counting()
    assert await statuses(await fleet(3, **LIMITS[limit]), 5) == [200] * 15
    assert counting.most == 2


@everywhere
async def test_a_rate_is_shared_also_with_a_new_proxy(fleet, spawn, configure):
    auth = {"keys": {"a": {"key": "k", "requests_per_minute": 5}}}
    first, second = await fleet(2, auth=auth)
    assert await statuses([first], 5) == [200] * 5
    third = await spawn("serve", "--config", configure(auth=auth))

    for proxy in (second, third):
        await until_it_knows(proxy, 3)
    await asyncio.sleep(0.6)  # two reports; asking sooner would spend the rate
    assert await statuses([second, third], 2) == [429] * 4


@everywhere
async def test_the_places_of_a_killed_proxy_come_back(fleet, backend):
    backend.script = None
    doomed, other = await fleet(2, main={"max_concurrency": 1})
    lost = asyncio.create_task(doomed.ask())
    await backend.next()
    waiting = asyncio.create_task(other.ask())
    await eventually(lambda: other.metric("queue_depth"))
    assert len(backend.posts) == 1
    doomed.process.kill()
    await (await backend.next()).stream(*says("Hi"))
    assert (await waiting).status == 200
    await asyncio.gather(lost, return_exceptions=True)


async def test_a_silent_proxy_is_forgotten_and_joins_again(fleet):
    frozen, other = await fleet(2)
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        await until_it_knows(other, 1)
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    await until_it_knows(other, 2)


@on_postgres
async def test_proxies_go_on_and_start_while_the_database_is_down(fleet, spawn, configure, backend, postgres):
    backend.script = counting = Counting()
    proxies = await fleet(2, main={"max_concurrency": 2})
    postgres.stop()
    try:
        assert await statuses(proxies, 4) == [200] * 8 and counting.most == 2
        proxies.append(await spawn("serve", "--config", configure(main={"max_concurrency": 2})))
        assert (await proxies[2].ask()).status == 200
    finally:
        postgres.start()
    await eventually(lambda: len(proxies[0].records()) == 9)
    for proxy in proxies:
        await until_it_knows(proxy, 3)
    counting.most = 0
    assert await statuses(proxies, 3) == [200] * 9 and counting.most == 2


@on_postgres
async def test_another_default_isolation_loses_nothing(fleet, journal):
    with psycopg.connect(journal, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET default_transaction_isolation = serializable")
    proxies = await fleet(3)
    long = [{"role": "user", "content": "Shared " * 2000}]
    await asyncio.gather(*(one.ask(messages=long) for one in proxies * 30))
    assert len(proxies[0].records()) == 90 and not [one for one in proxies if "failing" in one.log.read_text()]


@everywhere
@pytest.mark.parametrize("named", [False, True])
async def test_a_conversation_keeps_its_replica(fleet, spawn, configure, backend, new_backend, named):
    replicas = [backend, await new_backend(), await new_backend()]
    numbers = iter(range(99))
    for replica in replicas:  # equal openings, whose answers differ
        replica.script = lambda request: request.stream(*says(f"Answer {next(numbers)}"))
    main = {"url": [one.url for one in replicas]}
    proxies = await fleet(2, main=main)
    agents = [Agent(proxies[0], {"x-session-id": f"s{at}"} if named else None) for at in range(6)]
    homes = [set() for _ in agents]
    for turn in range(4):
        if turn == 2:
            proxies.append(await spawn("serve", "--config", configure(main=main)))
        for agent, home in zip(agents, homes, strict=True):
            agent.proxy = proxies[turn % len(proxies)]
            if named and turn == 3:
                agent.messages = [{"role": "user", "content": "A summary"}]
            home.add(agent.proxy.record(await agent.step()).replica)
    assert [len(home) for home in homes] == [1] * 6 and len(set.union(*homes)) == 3


async def test_sidecars_on_other_hosts_share_no_loopback_replica(spawn, configure, backend):
    backend.script = counting = Counting()
    path = configure(main={"max_concurrency": 1})
    on_host = "import socket, sys; socket.gethostname = lambda: {!r}; from samestream.cli import main; main()"
    proxies = [
        await spawn("serve", "--config", path, program=[sys.executable, "-c", on_host.format(host)]) for host in "ab"
    ]
    for proxy in proxies:
        await until_it_knows(proxy, 2)
    assert await statuses(proxies, 4) == [200] * 8 and counting.most == 2
    agent = Agent(proxies[0])
    await agent.step()
    agent.proxy = proxies[1]
    assert agent.proxy.record(await agent.step()).cache_break == {"reason": "replica"}


@pytest.mark.parametrize("journal", ["sqlite", "postgresql"], indirect=True)
async def test_a_rolling_upgrade_loses_no_exchange(spawn, configure, tmp_path):
    archive = subprocess.run(
        ["git", "archive", RELEASE, "proxy", "rules"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this clone lacks the release {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "old", filter="tar")
    path = configure()
    released = {
        "program": [sys.executable, "-m", "samestream"],
        "env": os.environ | {"PYTHONPATH": f"{tmp_path}/old/proxy"},
    }
    old = await spawn("serve", "--config", path, **released)
    assert b"samestream_proxies" not in (await old.call("GET", "/metrics")).data
    ids = []

    async def work(proxy, until):
        agent = Agent(proxy, task="Long " * 1000)
        while not until():
            ids.append((await agent.step()).id)
            await asyncio.sleep(0.02)

    starting = asyncio.create_task(spawn("serve", "--config", path))
    await work(old, starting.done)
    new = await starting
    enough = len(ids) + 20
    await asyncio.gather(*(work(proxy, lambda: len(ids) >= enough) for proxy in (old, new)))
    old.process.terminate()
    await old.process.wait()
    assert sorted(record.id for record in new.records() if record.request and record.sent) == sorted(ids)
