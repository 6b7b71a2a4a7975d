"""A server's own routes pass, under the same keys and limits. Its administration does not."""

import asyncio

import pytest

from samestream.core.errors import UsageError
from tests.support.backend import says, sse

OPEN = {
    "vllm": "POST /score, POST /v1/score, POST /pooling, POST /classify, POST /v2/embed, POST /invocations, GET /load",
    "sglang": "POST /generate, POST /encode, POST /v1/classify, GET /model_info",
    "tgi": "POST /generate, POST /generate_stream, POST /, GET /info",
    "llamacpp": "POST /infill, POST /completion, POST /embedding, POST /v1/reranking, GET /props",
    "xinference": "POST /anthropic/v1/messages, POST /v1/video/generations, POST /v1/flexible/infers, "
    "GET /v1/requests/r-1/progress, POST /v1/models/m/requests/r-1/abort",
    "ollama-native": "POST /api/chat, POST /api/embed, GET /api/tags",
}
CLOSED = {
    "vllm": "POST /sleep, POST /v1/load_lora_adapter, POST /collective_rpc, GET /server_info, POST /infill",
    "sglang": "GET /flush_cache, GET /get_server_info, POST /abort_request, POST /update_weights_from_disk",
    "llamacpp": "GET /slots, POST /slots/0, POST /props, POST /lora-adapters, POST /models/load, POST /tools",
    "xinference": "POST /v1/models, DELETE /v1/models/m, POST /v1/models/m/cancel, GET /v1/cluster/logs, "
    "POST /v1/models/m/requests/%252e%252e/abort, POST /v1/models/m/requests/a%2Fb/abort, POST /sdapi/v1/options",
    "ollama-native": "POST /api/pull, DELETE /api/delete, POST /api/create",
    "openai": "POST /generate, GET /health",
}
ABORT = "/v1/models/m/requests/r-1/abort"


def routes(listed):
    return [route.split() for route in listed.split(", ")]


def answers_ok(backend):
    backend.script = lambda request: request.reply({"ok": 1})
    return backend


@pytest.mark.parametrize("dialect", OPEN)
async def test_inference_and_status_routes_reach_the_server_with_a_key(start, backend, dialect):
    proxy = await start(main={"dialect": dialect, "api_key": "own"}, auth={"keys": {"team": "secret"}})
    answers_ok(backend)
    for method, path in routes(OPEN[dialect]):
        backend.pages[path] = {"ok": 1}
        body = {"json": {"inputs": "a"}} if method == "POST" else {}
        assert (await proxy.call(method, path, **body)).status == 401
        reply = await proxy.call(method, path, headers={"x-api-key": "secret"}, **body)
        assert (path, reply.status, reply.json) == (path, 200, {"ok": 1})
        got = (backend.posts if body else backend.gets)[-1]
        assert (got.path, got.headers["authorization"]) == (path, "Bearer own")


@pytest.mark.parametrize("dialect", CLOSED)
async def test_other_routes_stay_closed(start, backend, dialect):
    proxy = await start(main={"dialect": dialect})
    for method, path in routes(CLOSED[dialect]):
        assert (await proxy.call(method, path, json={"model": "m"})).status in (404, 405), path
    assert not backend.posts and {request.path for request in backend.gets} <= {"/v1/models"}


async def test_a_route_is_streamed_recorded_and_played_offline(start, backend):
    proxy = await start(main={"dialect": "tgi"})
    backend.script = None
    events = [b'data:{"index":%d,"token":{"text":"a"}}\n\n' % number for number in (1, 2)]
    asking = asyncio.ensure_future(proxy.session.post(f"{proxy.url}/generate_stream", json={"inputs": "a"}))
    request = await backend.next()
    request.begin()
    await request.write(events[0])
    async with await asking as response:
        assert await response.content.readexactly(len(events[0])) == events[0]
        await request.write(events[1])
        request.end()
        assert await response.read() == events[1]
    assert proxy.records()[-1].usage["completion_tokens"] == 2
    await proxy.stop()
    reply = await (await start(mode="offline")).call("POST", "/generate_stream", json={"inputs": "a"})
    assert (reply.data, reply.headers["content-type"]) == (b"".join(events), "text/event-stream")


@pytest.mark.parametrize(
    ("kind", "last", "outcome"),
    [
        ("text/event-stream", b'data:{"error":"The engine died","error_type":"generation"}\n\n', "error"),
        ("text/event-stream", b'data: {"error": {"message": "The engine died"}}\n\ndata: [DONE]\n\n', "error"),
        ("text/event-stream", b'event: error\r\ndata: {"type":"error","message":"The engine died"}\r\n\r\n', "error"),
        ("application/x-ndjson", b'{"error":"The engine died"}\n', "error"),
        ("text/event-stream", b'data: {"text": "{\\"error\\": 1}", "error": null}\n\ndata: [DONE]\n\n', "ok"),
    ],
    ids=["tgi", "sglang", "messages", "ollama", "text about an error"],
)
async def test_an_error_inside_a_stream_passes_and_is_recorded(start, backend, kind, last, outcome):
    proxy = await start(main={"dialect": "tgi"})
    backend.script = None
    asking = asyncio.ensure_future(proxy.session.post(f"{proxy.url}/generate_stream", json={"inputs": "a"}))
    request = await backend.next()
    request.begin(kind=kind)
    await request.write(b"\n")
    async with await asking as response:
        await request.write(last[:9])
        await request.write(last[9:])
        request.end()
        assert await response.read() == b"\n" + last
    record = proxy.records()[-1]
    assert (record.outcome, record.status) == (outcome, 200)
    assert ("The engine died" in str(record.error)) == (outcome == "error")


@pytest.mark.parametrize(
    ("answer", "headers"),
    [
        ({"tokens_predicted": 50, "tokens_evaluated": 70, "prompt": "a" * 9000}, ""),
        ({"arguments": {"input_tokens": 5000000}, "prompt_eval_count": 70, "eval_count": 50}, ""),
        ([{"text": "a" * 9000, "meta_info": {"prompt_tokens": 7, "completion_tokens": 5}}] * 10, ""),
        ({"text": '"prompt_tokens": 9999', "meta_info": {"prompt_tokens": 70, "completion_tokens": 50}}, ""),
        (sse({"usage": {"input_tokens": 70, "output_tokens": 1}}, "a" * 9000, {"usage": {"output_tokens": 50}}), ""),
        ({"generated_text": "a"}, "x-prompt-tokens: 70\r\nx-generated-tokens: 50\r\n"),
    ],
    ids=["llama-server", "ollama", "batch", "sglang", "messages", "tgi"],
)
async def test_their_tokens_count_against_a_teams_limit(start, backend, answer, headers):
    proxy = await start(main={"dialect": "tgi"}, auth={"keys": {"team": {"key": "k", "tokens_per_minute": 60}}})
    backend.script = lambda request: request.reply(answer, headers=headers)
    replies = [await proxy.call("POST", "/generate", json={}, headers={"x-api-key": "k"}) for _ in range(2)]
    assert [reply.status for reply in replies] == [200, 429]
    assert await proxy.metric("key_tokens_total", key="team", type="input") == 70
    assert await proxy.metric("key_tokens_total", key="team", type="output") == 50


async def test_an_abort_overtakes_its_request_on_every_replica(start, backend, new_backend):
    other = await new_backend()
    main = {"dialect": "xinference", "url": [backend.url, other.url], "max_concurrency": 1}
    team = {"key": "k", "max_concurrency": 2, "models": ["alias"]}
    proxy = await start(main=main, auth={"keys": {"team": team}}, rules=[{"match": {"model": "alias"}, "model": "m"}])
    backend.script = other.script = None
    key = {"x-api-key": "k"}
    chats = [asyncio.create_task(proxy.ask(key, model="alias")) for _ in range(2)]
    running = [await backend.next(), await other.next()]
    answers_ok(backend)
    other.script = lambda request: request.reply({"detail": "No"}, 500)
    assert (await proxy.call("POST", ABORT, json={}, headers=key)).status == 403
    assert (await proxy.call("POST", ABORT.replace("/m/", "/alias/"), json={}, headers=key)).status == 200
    assert backend.posts[-1].path == other.posts[-1].path == ABORT
    for request in running:
        await request.stream(*says("a"))
    await asyncio.gather(*chats)


async def test_a_request_without_a_model_goes_to_the_backend_that_has_the_route(start, backend, new_backend):
    other = answers_ok(await new_backend())
    other.pages["/v1/models"] = {"data": [{"id": "coder", "owned_by": "llamacpp"}]}
    proxy = await start(backends={"one": {"url": backend.url, "dialect": "vllm"}, "two": {"url": other.url}})
    assert (await proxy.call("POST", "/infill", json={"input_prefix": "a"})).json == {"ok": 1}
    assert (await proxy.call("POST", "/infill", json={"model": "m"})).answer.error["code"] == "unknown_route"
    assert not backend.posts


async def test_a_backend_that_is_down_is_not_taken_for_a_missing_route(start, backend):
    await backend.stop()
    proxy = await start(main={"dialect": "auto"})
    assert (await proxy.call("GET", "/props")).answer.error["code"] == "backend_unreachable"
    assert (await proxy.call("GET", "/slots")).status == 404


async def test_passthrough_opens_paths_under_the_model_list_only_by_name(start, backend):
    backend.pages["/v1/models/m/replicas"] = [1]
    proxy = await start(passthrough=["GET /v1/models/*/replicas", "POST /v1/models/*/cancel", "GET /v1/*"])
    assert (await proxy.call("GET", "/v1/models/m/replicas")).json == [1]
    assert (await proxy.call("GET", "/v1/models/m")).json["model_type"] == "LLM"
    answers_ok(backend)
    assert (await proxy.call("POST", "/v1/models/m/cancel")).json == {"ok": 1}


async def test_xinference_counts_a_messages_request_itself(start, backend):
    proxy = await start(main={"dialect": "xinference"}, rules=[{"model": "m"}])
    backend.script = lambda request: request.reply({"input_tokens": 31})
    asked = {"model": "claude", "system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}
    assert (await proxy.call("POST", "/v1/messages/count_tokens", json=asked)).json == {"input_tokens": 31}
    (got,) = backend.posts
    assert (got.path, got.json) == ("/anthropic/v1/messages/count_tokens", asked | {"model": "m"})


async def test_the_request_id_and_listed_headers_are_forwarded(start, backend):
    proxy = await start(main={"forward_headers": ["X-Vllm-Priority"]})
    await proxy.ask({"x-request-id": "mine", "x-vllm-priority": "3", "x-data-parallel-rank": "1"})
    reply = await proxy.ask({"x-request-id": "not sane"})
    first, second = (request.headers for request in backend.posts)
    assert (first["x-request-id"], first["x-vllm-priority"], "x-data-parallel-rank" in first) == ("mine", "3", False)
    assert second["x-request-id"] == reply.headers["x-request-id"] != "not sane"


@pytest.mark.parametrize("name", ["Authorization", "cookie", "host", "content-length", "a b"])
async def test_some_headers_cannot_be_listed(start, name):
    with pytest.raises(UsageError, match="forward_headers"):
        await start(main={"forward_headers": name})


async def test_a_forwarded_header_that_may_change_the_answer_has_its_own_pin(start, backend):
    proxy = await start(mode="pin", main={"forward_headers": ["x-adapter", "x-vllm-priority"]})
    backend.script = lambda request: request.stream(*says(request.headers["x-adapter"]))
    replies = [await proxy.ask({"x-adapter": name, "x-vllm-priority": str(at)}) for at, name in enumerate("aba")]
    assert ([reply.answer.content for reply in replies], len(backend.posts)) == (["a", "b", "a"], 2)


async def test_a_relayed_stream_is_not_stored_under_redaction(start, backend):
    proxy = await start(main={"dialect": "tgi"}, journal={"redact": r"\d{8}"})
    backend.plays({"token": "4111"}, {"token": "2222"})
    reply = await proxy.call("POST", "/generate_stream", json={"inputs": "a"})
    assert b"2222" in reply.data and proxy.record(reply).raw is None


@pytest.mark.parametrize("path", ["/api/chat", "/v1/chat/completions"])
async def test_a_second_spelling_of_the_model_is_refused(start, backend, path):
    proxy = await start(main={"dialect": "ollama"})
    reply = await proxy.call("POST", path, json={"model": "m", "MoDel": "other", "messages": [{"role": "user"}]})
    assert (reply.status, backend.posts) == (400, [])
