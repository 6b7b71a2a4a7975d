"""Where the server checks the keys, every relayed route needs one. No relayed query changes its state."""

import pytest

from tests.support.offline import HI

RIGHT = {"authorization": "Bearer secret"}


@pytest.fixture(autouse=True)
def guarded_chat(backend):
    def check(request):
        is_right = request.headers.get("authorization") == RIGHT["authorization"]
        return request.reply({"error": "No chat" if is_right else "Unauthorized"}, 400 if is_right else 401)

    backend.renders = lambda request: check(request) if "/v1" in request.path else request.reply({}, 404)
    backend.script = lambda request: request.reply({"tokens": [1], "tokenize_response": [1]})
    backend.pages |= {path: {} for path in ("/version", "/health_generate", "/info", "/models", "/own")}


@pytest.mark.parametrize(
    ("dialect", "route"),
    [
        *(("vllm", f"POST {path}") for path in ("/invocations", "/pooling", "/score", "/rerank", "/tokenize")),
        ("vllm", "POST /v1/messages/count_tokens"),
        ("vllm", "GET /version"),
        ("vllm", "GET /own"),
        ("openai", "POST /tokenize"),
        ("sglang", "GET /health_generate"),
        ("tgi", "POST /chat_tokenize"),
        ("tgi", "GET /info"),
        ("llamacpp", "GET /models"),
    ],
)
async def test_a_route_that_the_server_leaves_open_needs_its_key(start, backend, dialect, route):
    proxy = await start(main={"dialect": dialect}, passthrough=["GET /own"])
    body = {"model": "m", "messages": HI}
    statuses = [
        (await proxy.call(*route.split(), json=body, headers=headers)).status
        for headers in ({}, RIGHT, {"authorization": "Bearer wrong"}, RIGHT)
    ]
    assert statuses == [401, 200, 401, 200]
    assert len([one for one in backend.probes if one.path == "/v1/chat/completions"]) == 3


@pytest.mark.parametrize(("config", "path"), [({"auth": {"keys": ["secret"]}}, "/pooling"), ({}, "/v1/embeddings")])
async def test_no_key_is_tried_where_it_is_checked_anyway(start, backend, config, path):
    proxy = await start(main={"dialect": "vllm"}, **config)
    assert (await proxy.call("POST", path, json={"model": "m"}, headers=RIGHT)).status == 200
    assert backend.probes == []


async def test_a_server_that_cannot_say_lets_no_one_in(start, backend):
    backend.renders = lambda request: request.reply({"error": "Busy"}, 429)
    reply = await (await start(main={"dialect": "vllm"})).call("POST", "/pooling", json={"model": "m"})
    assert (reply.status, backend.posts) == (429, [])


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("GET /models?reload=1", 403),
        ("GET /models?a=b&%72eload", 403),
        ("GET /props?model=big&autoload=1", 403),
        ("POST /tokenize?autoload=true", 403),
        ("GET /props?model=m&autoload=false", 200),
    ],
)
async def test_a_query_never_changes_the_servers_state(start, backend, route, status):
    backend.pages["/props?model=m&autoload=false"] = {}
    proxy = await start(main={"dialect": "llamacpp"})
    assert (await proxy.call(*route.split(), headers=RIGHT)).status == status
    assert len([one for one in backend.gets + backend.posts if "?" in one.path]) == (status == 200)
