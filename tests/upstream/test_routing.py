"""Which backend and replica get a request, and what counts against their health."""

import asyncio
import io

import pytest

from tests.exchange.test_lifecycle import asking
from tests.support.backend import says
from tests.support.proxy import eventually


def lists(backend, *names):
    backend.pages["/v1/models"] = {"data": [{"id": name} for name in names]}


@pytest.fixture
async def other(new_backend):
    return await new_backend()


@pytest.fixture
async def both(start, backend, other):
    lists(other, "n")
    named = {"first": backend, "second": other}
    return await start(backends={name: {"url": one.url, "dialect": "openai"} for name, one in named.items()})


def stall_listings(backend):
    answer, released = backend._answer, asyncio.Event()

    async def stalled(request):
        if request.method == "GET":
            backend.gets.append(request)
            await released.wait()
        await answer(request)

    backend._answer = stalled
    return released


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
@pytest.mark.parametrize("old_backend", ["refuses", "stops"])
async def test_a_model_that_moves_is_found_again(both, backend, other, path, old_backend):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    assert (await both.call("POST", path, json=body)).headers["x-samestream-backend"] == "first"
    lists(backend)
    lists(other, "m", "n")
    backend.script = lambda request: request.reply({"error": {"message": "The model `m` does not exist."}}, 404)
    if old_backend == "stops":
        await backend.stop()
    reply = await both.call("POST", path, json=body)
    assert (reply.status, reply.headers["x-samestream-backend"]) == (200, "second")


async def test_a_stuck_backend_does_not_hold_up_the_model_list(both, backend, monkeypatch):
    monkeypatch.setattr("samestream.upstream.router.LISTING_SECONDS", 0.2)
    await both.call("GET", "/v1/models")
    stall_listings(backend)
    reply = await asyncio.wait_for(both.call("GET", "/v1/models"), 10)
    assert [model["id"] for model in reply.json["data"]] == ["m", "n"]


async def test_a_listing_takes_no_place_in_the_queue(start, backend):
    proxy = await start(main={"dialect": "llama-cpp-python", "max_queue": 1})
    pool = proxy.server.app.gateway.backends["main"].pool
    first, request = await asking(proxy, backend)
    listing, second = asyncio.create_task(proxy.call("GET", "/v1/models")), asyncio.create_task(proxy.ask())
    await eventually(lambda: pool.waiting)
    assert (await proxy.ask()).status == 429
    backend.plays(*says("Two"))
    await request.stream(*says("One"))
    assert [reply.status for reply in await asyncio.gather(first, listing, second)] == [200] * 3


async def test_failures_on_relayed_routes_count_against_a_replica(start, backend, other):
    backend.script = lambda request: request.reply({"error": "broken"}, 500)
    other.script = lambda request: request.reply({})
    proxy = await start(main={"url": [backend.url, other.url], "health_interval": 600})
    for _ in range(12):
        await proxy.call("POST", "/v1/embeddings", json={})
    assert len(backend.posts) == 3


async def test_a_models_loop_does_not_count_against_a_replica(start, backend, other):
    for one in (backend, other):
        one.plays(*says("and so on, " * 200))
    proxy = await start(main={"url": [backend.url, other.url], "retries": 1}, rules=[{"on_loop": "error"}])
    assert {(await proxy.ask()).answer.error["code"] for _ in range(10)} == {"degenerate_output"}
    assert not any(replica.failures for replica in proxy.server.app.gateway.backends["main"].pool.replicas)
    assert await proxy.metric("faults_total", fault="backend") == 0 < await proxy.metric("faults_total")


async def test_a_form_is_routed_by_its_model_field(start, backend, other):
    lists(other, "n")
    other.script = lambda request: request.reply({"text": "Hi"})
    backends = {"first": {"url": backend.url}, "second": {"url": other.url}}
    proxy = await start(backends=backends, passthrough=["POST /v1/audio/transcriptions"])
    form = {"file": io.BytesIO(b'name="model"\r\n\r\nm'), "model": "n"}
    assert (await proxy.call("POST", "/v1/audio/transcriptions", data=form)).json == {"text": "Hi"}
