import asyncio
import itertools
import re
import socket

import pytest

from tests.support.backend import says
from tests.support.proxy import eventually

WORDS = [f"{number} " for number in range(12)]


@pytest.fixture
def addresses(monkeypatch):
    """What the name `pods.invalid` resolves to."""
    known, real = [], socket.getaddrinfo

    def look_up(host, *rest, **options):
        if host == "pods.invalid" and not known:
            raise socket.gaierror("no such name")
        return [
            found for one in (known[:] if host == "pods.invalid" else [host]) for found in real(one, *rest, **options)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return known


@pytest.fixture
def pod(new_backend, backend, addresses):
    async def slowly(request):
        request.begin()
        for event in says(*WORDS):
            await request.send(event)
            await asyncio.sleep(0.003)
        request.end()

    async def new(host):
        started = await new_backend(backend.port, host=host)
        started.script = slowly
        addresses.append(host)
        return started

    return new


@pytest.fixture
def discovering(start, backend):
    return lambda: start(main={"url": f"dns+http://pods.invalid:{backend.port}/v1", "health_interval": 0.05})


async def replicas_become(proxy, *pods):
    async def listed():
        series = re.findall(r'replica_up.*replica="(.*?)"', (await proxy.call("GET", "/metrics")).data.decode())
        return sorted(series) == sorted(one.url for one in pods)

    await eventually(listed)


async def crash_in_mid_answer(replica):
    begun = asyncio.Event()

    async def begin_only(request):
        request.begin()
        await request.send(*says(*WORDS)[:4])
        begun.set()

    replica.script = begin_only
    await asyncio.wait_for(begun.wait(), 15)
    await replica.stop()


async def test_a_rolling_restart_under_load_loses_no_request(pod, addresses, discovering):
    pods = [await pod(f"127.0.0.{number}") for number in (2, 3, 4)]
    proxy, answers, done = await discovering(), [], False
    await replicas_become(proxy, *pods)

    running = set()

    async def client():
        while not done:
            running.add(asking := asyncio.create_task(proxy.ask(stream=True)))
            answers.append((await asking).answer)
            running.remove(asking)

    clients = asyncio.gather(*(client() for _ in range(12)))
    for number in (5, 6, 7):
        await eventually(lambda: len(pods[0].posts) > 8)
        await crash_in_mid_answer(pods.pop(0))  # before DNS knows
        affected = set(running)
        del addresses[0]
        pods.append(await pod(f"127.0.0.{number}"))
        await replicas_become(proxy, *pods)
        await asyncio.gather(*affected)  # a stream that two crashes break would count only once
    await eventually(lambda: pods[-1].posts)
    done = True
    await clients
    assert {(answer.content, answer.error) for answer in answers} == {("".join(WORDS), None)}
    assert await proxy.metric("resumed_streams_total", result="repeated") >= 3


async def test_conversations_stay_while_others_come_and_go(pod, addresses, discovering):
    pods = [await pod("127.0.0.2")]
    proxy, turns = await discovering(), itertools.count()

    async def homes(*openings):
        earlier = [{"role": "assistant", "content": "Yes"}, {"role": "user", "content": "More"}] * next(turns)
        for one in pods:
            one.posts.clear()
        for opening in openings:
            await proxy.ask(messages=[{"role": "user", "content": opening}, *earlier])
        return {post.json["messages"][0]["content"]: one.url for one in pods for post in one.posts}

    await replicas_become(proxy, *pods)
    first = await homes(*"abc")
    pods += [await pod("127.0.0.3"), await pod("127.0.0.4")]
    await replicas_become(proxy, *pods)
    second = await homes(*"abcdefghi")
    assert first.items() <= second.items() and len(set(second.values())) == 3
    addresses.remove("127.0.0.4")
    await replicas_become(proxy, *pods[:2])
    assert {pair for pair in second.items() if pair[1] != pods[2].url} <= (await homes(*"abcdefghi")).items()


async def test_a_replica_that_disappears_finishes_and_a_failed_lookup_keeps_the_list(
    pod, addresses, discovering, caplog
):
    (old := await pod("127.0.0.2")).script = None
    proxy = await discovering()
    await replicas_become(proxy, old)
    asking, request = asyncio.create_task(proxy.ask()), await old.next()
    addresses.clear()
    await eventually(lambda: "a lookup failed" in caplog.text)
    await replicas_become(proxy, old)
    await replicas_become(proxy, await pod("127.0.0.3"))
    await request.stream(*says("Done"))
    assert (await asking).answer.content == "Done"


async def test_ipv6(pod, discovering):
    try:
        pods = [await pod("::1"), await pod("127.0.0.2")]
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    await replicas_become(proxy := await discovering(), *pods)
    assert [(await proxy.ask(prompt="a")).status for _ in pods] == [200, 200] and [len(one.posts) for one in pods] == [
        1,
        1,
    ]
