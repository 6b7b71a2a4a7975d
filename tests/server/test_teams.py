import asyncio

import pytest

from samestream.config.load import load_setup
from samestream.core.errors import UsageError
from tests.support.backend import DONE, says, text
from tests.support.proxy import eventually

A, B = ({"authorization": f"Bearer key-{name}"} for name in "ab")


@pytest.fixture
def teams(start):
    return lambda own, **config: start(auth={"keys": {"a": {"key": "key-a"} | own, "b": "key-b"}}, **config)


async def test_a_name_has_several_keys_and_rules_of_its_own(teams):
    proxy = await teams({"key": ["key-a", "key-new"]}, rules=[{"match": {"key": "a"}, "force": {"seed": 7}}])
    records = [proxy.record(await proxy.ask(one)) for one in (A, {"x-api-key": "key-new"}, B)]
    assert [(one.key_name, one.sent["seed"]) for one in records] == [("a", 7), ("a", 7), ("b", 42)]


@pytest.mark.parametrize("team", [{"key": "s3cret-1", "model": "m"}, {"key": ["s3cret-1", 2]}, {"keys": "s3cret-1"}])
def test_a_mistake_does_not_show_the_key(configure, team):
    with pytest.raises(UsageError, match=r"auth\.keys\.a") as raised:
        load_setup({"config": configure(auth={"keys": {"a": team}})})
    assert "s3cret" not in str(raised.value)


async def test_other_models_are_refused_and_not_listed(teams, backend):
    backend.pages["/v1/models"]["data"] += [{"id": "Qwen3"}]
    proxy = await teams({"models": "qwen*"})
    assert [one["id"] for one in (await proxy.call("GET", "/v1/models", headers=A)).json["data"]] == ["Qwen3"]
    refused = [await proxy.ask(A), await proxy.call("GET", "/v1/models/m", headers=A)]
    for path, body in (("/v1/embeddings", {"model": "m"}), ("/tokenize", {}), ("/v1/responses", {"model": "m"})):
        refused.append(await proxy.call("POST", path, json=body | {"input": "a"}, headers=A))
    assert {(one.status, one.json["error"]["code"]) for one in refused} == {(403, "model_not_allowed")}
    assert backend.posts == []
    assert [(await proxy.ask(key, model=model)).status for key, model in ((A, "Qwen3"), (A, "dummy"), (B, "m"))] == [
        200
    ] * 3


async def test_requests_per_minute(teams):
    proxy = await teams({"requests_per_minute": 2})
    replies = [await proxy.ask(A, stream=True) for _ in range(3)]
    left = [(one.status, one.headers["x-ratelimit-remaining-requests"]) for one in replies]
    assert left == [(200, "1"), (200, "0"), (429, "0")] and 25 <= int(replies[2].headers["retry-after"]) <= 30
    assert "requests_per_minute (2)" in replies[2].json["error"]["message"] and (await proxy.ask(B)).status == 200
    proxy.server.app.reconfigure(proxy.server.app.gateway.setup)
    assert (await proxy.ask(A)).status == 429 and await proxy.metric("key_rate_limited_total", key="a") == 2


async def test_tokens_are_counted_for_chats_embeddings_and_rerank(teams, backend):
    proxy = await teams({"tokens_per_minute": 20})
    await proxy.ask(A)
    answers = {
        "/v1/embeddings": {"data": [{"embedding": [0.1] * 5000}], "usage": {"prompt_tokens": 7, "total_tokens": 7}},
        "/v1/rerank": {"usage": {"total_tokens": 19}, "results": [{"text": '"total_tokens": 99 ' * 500}]},
    }
    backend.script = lambda request: request.reply(answers[request.path])
    for path in answers:
        assert (await proxy.call("POST", path, json={"model": "m"}, headers=A)).status == 200
    assert [await proxy.metric("key_tokens_total", key="a", type=kind) for kind in ("input", "output")] == [29, 2]
    assert await proxy.metric("tokens_total") == 31
    refused = await proxy.ask(A)
    assert (refused.status, refused.headers["x-ratelimit-limit-tokens"]) == (429, "20")


async def test_hanging_up_does_not_make_tokens_free(teams, backend):
    proxy, backend.script = await teams({"tokens_per_minute": 5}), None
    opening, request = asyncio.ensure_future(proxy.open(A, stream=True, prompt="word " * 9)), await backend.next()
    request.begin()
    await request.send(text("a"))
    (await opening).close()
    await eventually(lambda: any(one.sampling for one in proxy.records()))
    assert (await proxy.ask(A)).status == 429


async def test_beyond_its_concurrency_a_key_waits(teams, backend):
    proxy, backend.script = await teams({"max_concurrency": 1}), None
    assert (await proxy.call("POST", "/v1/chat/completions", data="{", headers=A)).status == 400
    tasks = [asyncio.create_task(proxy.ask(A, seed=1)) for _ in range(3)]
    first = await backend.next()
    await eventually(lambda: len(proxy.server.app.traffic.busy) == 3)
    tasks.append(asyncio.create_task(proxy.ask(B, seed=2)))
    await (await backend.next()).stream(*says("b"))
    assert [one.json["seed"] for one in backend.posts] == [1, 2]
    await first.stream(*says("a"))
    for _ in range(2):
        await (await backend.next()).stream(*says("a"))
    assert [reply.status for reply in await asyncio.gather(*tasks)] == [200] * 4


@pytest.mark.parametrize("max_queue", [1, 5])
async def test_a_flood_cannot_lock_another_key_out(teams, backend, max_queue):
    proxy, done, refused = await teams({}, main={"max_concurrency": 1, "max_queue": max_queue}), False, []
    pool, backend.script = proxy.server.app.gateway.backends["main"].pool, None

    async def flood():
        while not done:
            refused.append((await proxy.ask(A, seed=1)).status == 429)

    flooding, running = asyncio.gather(*(flood() for _ in range(10))), await backend.next()
    for _ in range(5):
        await eventually(lambda: pool.waiting == max_queue)
        asking, turns = asyncio.create_task(proxy.ask(B, seed=2)), 0
        await eventually(lambda: "b" in pool._queue.clients())
        while running.json["seed"] == 1:
            await running.stream(*says("a"))
            running, turns = await backend.next(), turns + 1
        await eventually(lambda: pool.waiting == max_queue)
        await running.stream(*says("b"))
        assert (await asking).status == 200 and turns <= 2  # the one that was running, and one turn
        running = await backend.next()
    done, backend.script = True, lambda request: request.stream(*says("a"))
    await running.stream(*says("a"))
    await flooding
    assert any(refused)


async def test_a_picture_is_not_estimated_as_text(teams, backend):
    proxy = await teams({"tokens_per_minute": 100})
    backend.plays(*says("No usage")[:2], DONE)
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}
    assert not proxy.record(await proxy.ask(A, messages=[{"role": "user", "content": [picture]}])).usage
    assert (await proxy.ask(A)).status == 200


async def queued_behind_another(proxy, backend):
    """Starts two requests of `a`. Returns the backend's side of the first, and the client's side of both."""
    backend.script = None
    first = asyncio.create_task(proxy.ask(A))
    running = await backend.next()
    second = asyncio.create_task(proxy.ask(A))
    await eventually(lambda: len(proxy.server.app.traffic.busy) == 2)
    backend.plays(*says("Later"))
    return running, asyncio.gather(first, second)


async def test_a_reload_keeps_a_keys_running_requests_counted(teams, backend, configure):
    proxy = await teams({"max_concurrency": 1})
    running, replies = await queued_behind_another(proxy, backend)
    changed = {"a": {"key": "key-a", "max_concurrency": 1, "requests_per_minute": 99}, "b": "key-b"}
    proxy.server.app.reconfigure(load_setup({"config": configure(auth={"keys": changed})}))
    third = asyncio.create_task(proxy.ask(A))
    await eventually(lambda: len(proxy.server.app.traffic.busy) == 3 or third.done())
    await proxy.ask(B)
    assert len(backend.posts) == 2
    await running.stream(*says("First"))
    assert [reply.status for reply in (*await replies, await third)] == [200] * 3


@pytest.mark.parametrize("waits_for", ["key", "backend"])
async def test_a_removed_keys_waiting_requests_are_refused(teams, backend, configure, waits_for):
    limit = {"max_concurrency": 1}
    main = limit if waits_for == "backend" else {}
    proxy = await teams(limit if waits_for == "key" else {}, main=main)
    running, replies = await queued_behind_another(proxy, backend)
    proxy.server.app.reconfigure(load_setup({"config": configure(main, auth={"keys": {"b": "key-b"}})}))
    await running.stream(*says("First"))
    assert [reply.status for reply in await replies] == [200, 401] and len(backend.posts) == 1


async def test_a_client_that_leaves_before_any_output_pays_for_its_prompt(teams, backend):
    proxy = await teams({"tokens_per_minute": 100})
    backend.script = None
    leaving = asyncio.create_task(proxy.ask(A, messages=[{"role": "user", "content": "word " * 1000}]))
    await backend.next()
    leaving.cancel()
    await eventually(proxy.records)
    backend.plays(*says("Hello"))
    assert (await proxy.ask(A)).status == 429


@pytest.mark.parametrize("limits", [{"bodies_in_flight": "3MB", "requests_in_flight": 20}, {"memory": "20MB"}])
async def test_a_waiting_team_takes_nothing_from_the_others(start, backend, limits):
    proxy = await start(auth={"keys": {"a": {"key": "a", "max_concurrency": 2}, "b": "b"}}, limits=limits)
    backend.script = None
    large = [{"role": "user", "content": "x" * 200_000}]
    flood = [asyncio.create_task(proxy.ask({"x-api-key": "a"}, messages=large)) for _ in range(60)]
    running = [await backend.next(), await backend.next()]

    async def have_all_arrived():
        return await proxy.metric("key_queue_depth", key="a") + sum(task.done() for task in flood) == 58

    await eventually(have_all_arrived)
    backend.plays(*says("Hi"))
    assert (await proxy.ask({"x-api-key": "b"}, messages=large)).status == 200
    for request in running:
        await request.stream(*says("Hi"))
    assert {reply.status for reply in await asyncio.gather(*flood)} == ({200, 429} if "memory" in limits else {200})
