import asyncio
import contextlib
import re

import pytest

from samestream.config.load import load_setup
from tests.exchange.test_lifecycle import asking
from tests.support.backend import DONE, chunk, says, text
from tests.support.proxy import command_beside, eventually


@pytest.fixture
async def pair(backend, new_backend):
    return backend, await new_backend()


def urls(pair, **own):
    return {"url": [one.url for one in pair]} | own


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": one} for at, one in enumerate(texts)]


def pool_of(proxy):
    return proxy.server.app.gateway.backends["main"].pool


async def test_requests_go_to_the_replica_with_the_least_to_do(start, pair):
    proxy = await start(main=urls(pair))
    pair[0].script = None
    held = [asyncio.create_task(proxy.ask()) for _ in range(2)]
    request = await pair[0].next()
    await asyncio.wait(held, return_when=asyncio.FIRST_COMPLETED)
    for _ in range(5):
        await proxy.ask()
    assert [len(one.posts) for one in pair] == [1, 6]
    await request.stream(*says("Late"))
    await asyncio.gather(*held)


async def test_a_conversation_stays_on_its_replica(start, pair):
    proxy = await start(main=urls(pair))
    for turns in range(4):
        for topic in "abc":
            await proxy.ask(messages=chat(topic, *["Yes", "More"] * turns))
    topics = [{request.json["messages"][0]["content"] for request in one.posts} for one in pair]
    assert all(topics) and not topics[0] & topics[1]


async def test_without_resuming_a_killed_replica_fails_only_the_streams_begun_on_it(start, pair, new_backend):
    proxy, released = await start(main=urls(pair, health_interval=0.05, resume=False)), asyncio.Event()

    async def held(request):
        request.begin()
        await request.send(text("Hel") if request.json["seed"] % 4 < 2 else chunk({"role": "assistant"}))
        await released.wait()
        await request.send(text("lo"), DONE)

    pair[0].script = pair[1].script = held
    tasks = [asyncio.create_task(proxy.ask(stream=True, seed=seed)) for seed in range(40)]
    await eventually(lambda: sum(len(one.posts) for one in pair) == 40)
    begun = {request.json["seed"] for request in pair[0].posts if request.json["seed"] % 4 < 2}
    await proxy.call("GET", "/healthz")  # a round trip, by which time the proxy has read their first chunks
    await pair[0].stop()
    tasks += [asyncio.create_task(proxy.ask(stream=True, seed=seed)) for seed in range(40, 60)]
    released.set()
    answers = [reply.answer for reply in await asyncio.gather(*tasks)]
    assert {seed for seed, answer in enumerate(answers) if answer.error} == begun != set()
    pair[1].script = lambda request: request.reply({})
    assert {(await proxy.call("POST", "/v1/embeddings", json={})).status for _ in range(4)} == {200}
    await eventually(lambda: pool_of(proxy).replicas[0].ejected)
    revived = await new_backend(pair[0].port)
    await eventually(lambda: not pool_of(proxy).replicas[0].ejected)
    await asyncio.gather(*(proxy.ask() for _ in range(4)))
    assert revived.posts


async def test_the_last_replica_is_always_tried(proxy, backend):
    backend.script = lambda request: request.reply({"detail": "No"}, 500)
    assert [(await proxy.ask()).status for _ in range(5)] == [500] * 5 and len(backend.posts) == 5


async def test_callers_take_turns_in_the_queue(start, backend):
    proxy = await start(main={"max_concurrency": 1}, auth={"keys": {"bulk": "b", "chat": "c"}})
    backend.script, tasks = None, []
    for seed, key in enumerate("bbbbc"):
        tasks.append(asyncio.create_task(proxy.ask({"x-api-key": key}, seed=seed)))
        await eventually(lambda seed=seed: backend.posts and pool_of(proxy).waiting == seed)
    tasks.pop(2).cancel()
    await eventually(lambda: pool_of(proxy).waiting == 3)
    for _ in tasks:
        await (await backend.next()).stream(*says("Ok"))
    await asyncio.gather(*tasks)
    assert [request.json["seed"] for request in backend.posts] == [0, 1, 4, 3]


@pytest.mark.parametrize(
    ("failure", "tries"),
    [
        (lambda request: request.reply({"detail": "No"}, 503), 3),
        (lambda request: request.stream({"error": "No"}), 3),
        (lambda request: request.reply({"detail": "No"}, 400), 1),
        (lambda request: request.reply({"detail": "No"}, 429, headers="retry-after: 60\r\n"), 1),
        (lambda request: request.reply({"detail": "No"}, 429, headers="retry-after: 0.1\r\n"), 3),
        (lambda request: request.stream(text("Half"), {"error": "No"}), 1),
        (lambda request: request.stream(text("<thi"), {"error": "No"}), 1),
    ],
    ids=["503", "hidden", "400", "come back later", "come back soon", "after output", "after held output"],
)
async def test_retries_are_bounded_and_without_resuming_only_before_output(start, backend, failure, tries):
    backend.script = failure
    proxy = await start(main={"retries": 2, "resume": False})
    reply = await proxy.ask(stream=True)
    assert (reply.answer.error["message"], len(backend.posts), proxy.record(reply).retries) == ("No", tries, tries - 1)


async def test_a_client_that_leaves_cancels_its_retry(start, backend):
    proxy = await start(main={"retries": 1})
    task, request = await asking(proxy, backend)
    await request.reply({}, 500)
    again = await backend.next()
    task.cancel()
    await asyncio.wait_for(again.closed.wait(), 10)
    assert [record.outcome for record in await eventually(proxy.records)] == ["cancelled"]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_fallback_is_named_and_its_answer_is_not_pinned(start, pair, new_backend, stream):
    backends = {
        "main": {"url": pair[0].url, "fallback": {"backend": "spare", "model": "small"}},
        "spare": {"url": pair[1].url, "dialect": "llamacpp"},
    }
    await pair[0].stop()
    pair[1].plays(*says("Spare"))
    proxy = await start(backends=backends, rules=[{"backend": "main"}], mode="pin")
    reply = await proxy.ask(stream=stream)
    record = proxy.record(reply)
    assert (reply.answer.content, reply.headers["x-samestream-fallback"], reply.headers["x-samestream-dialect"]) == (
        "Spare",
        "spare",
        "llamacpp",
    )
    assert (record.backend, record.fallback_from, record.sent["model"]) == ("spare", "main", "small")
    await new_backend(pair[0].port)
    replies = [await proxy.ask(stream=stream) for _ in range(2)]
    assert [(one.answer.content, one.headers["x-samestream-source"]) for one in replies] == [
        ("Hello", "live"),
        ("Hello", "journal"),
    ]


async def test_a_replica_that_hangs_is_avoided_named_and_taken_back(start, pair):
    proxy = await start(main=urls(pair) | {"health_interval": 0.2})
    pair[0].script = lambda request: request.closed.wait()
    for _ in range(12):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(proxy.ask(), 0.4)
    assert await proxy.metric("replica_slow") == await proxy.metric("replica_slow", replica=pair[0].url) == 1
    before = len(pair[0].posts)
    _, stuck = await asyncio.wait([asyncio.create_task(proxy.ask()) for _ in range(10)], timeout=0.5)
    assert len(pair[0].posts) - before == len(stuck) <= 1
    for task in stuck:
        task.cancel()
    listed = await command_beside("log", "list", "--replica", pair[0].url, "--journal", proxy.journal)
    assert {line.split()[3] for line in listed.stdout.splitlines()[1:]} == {"cancelled"}
    pair[0].plays(*says("Back"))
    async with asyncio.timeout(10):
        while await proxy.metric("replica_slow"):
            await proxy.ask()


async def test_a_reload_keeps_conversations_and_running_requests(start, configure, pair):
    main = urls(pair) | {"max_concurrency": 1}
    proxy = await start(main=main, journal={"url": "off"})
    await proxy.ask(messages=chat("a"))
    (home,) = [one for one in pair if one.posts]
    proxy.server.app.reconfigure(load_setup({"config": configure(main=main | {"api_key": "second"})}))
    await proxy.ask(messages=chat("a", "Yes", "More"))
    assert len(home.posts) == 2
    for one in pair:
        one.script = None
    asked = [asyncio.create_task(proxy.ask()) for _ in pair]
    running = [await one.next() for one in pair]
    proxy.server.app.reconfigure(load_setup({"config": configure(main=main | {"api_key": "third"})}))
    asked.append(asyncio.create_task(proxy.ask()))
    await eventually(lambda: proxy.metric("queue_depth"))
    for one, request in zip(pair, running, strict=True):
        one.plays(*says("Hi"))
        await request.stream(*says("Hi"))
    assert [reply.status for reply in await asyncio.gather(*asked)] == [200] * 3


async def test_a_connection_that_the_proxy_asked_to_close_is_not_used_again(start):
    requests_on_each = []

    async def keeps_every_connection_open(reader, writer):
        requests_on_each.append(heads := [])
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                heads.append(b"connection: close" in head)
                await reader.readexactly(int((re.search(rb"length: (\d+)", head) or [0, 0])[1]))
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    server = await asyncio.start_server(keeps_every_connection_open, "127.0.0.1", 0)
    with contextlib.closing(server):
        proxy = await start(main={"url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "dialect": "openai"})
        assert (await proxy.call("POST", "/v1/embeddings", json={"model": "m", "input": "a"})).status == 200
        await proxy.ask()
        await proxy.stop()
    assert [heads for heads in requests_on_each if any(heads)] == [[True]]
