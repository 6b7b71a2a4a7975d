import gzip
import json

import aiohttp
import openai
import pytest

from samestream.core.errors import UsageError
from tests.support.backend import USAGE, says
from tests.support.offline import HI

CHAT = "/v1/chat/completions"


async def test_the_openai_sdk_streams_and_does_not(proxy):
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="none") as client:
        whole = await client.chat.completions.create(model="m", messages=HI)
        async with client.chat.completions.stream(model="m", messages=HI) as stream:
            streamed = await stream.get_final_completion()
        assert [model.id async for model in client.models.list()] == ["m"]
    assert whole.choices[0].message.content == streamed.choices[0].message.content == "Hello"
    assert whole.usage.total_tokens == USAGE["total_tokens"]


async def test_headers(start):
    proxy = await start(main={"dialect": "ollama"})
    reply = await proxy.ask({"x-request-id": "mine-1"}, stream=True, top_k=5, top_p=1)
    assert {name: value for name, value in reply.headers.items() if name.startswith("x-s")} == {
        "x-samestream-id": proxy.records()[0].id,
        "x-samestream-source": "live",
        "x-samestream-backend": "main",
        "x-samestream-dialect": "ollama",
        "x-samestream-fingerprint": proxy.records()[0].fingerprint,
        "x-samestream-injected": "temperature,seed,frequency_penalty,presence_penalty",
        "x-samestream-ignored": "top_k",
    }
    assert reply.headers["x-request-id"] == "mine-1"
    assert len((await proxy.call("GET", "/nothing", headers={"x-request-id": "a b"})).headers["x-request-id"]) == 24


async def test_a_parameters_name_cannot_forge_a_header(start):
    reply = await (await start(main={"dialect": "transformers"})).ask(**{"a\r\nx-forged: é": 1})
    assert reply.headers["x-samestream-ignored"] == "a%0D%0Ax-forged%3A%20%C3%A9"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"model": "m", ', "not valid JSON"),
        (b'{"model": "\xff"}', "not valid JSON"),
        (b'{"model": "m", "top_k": NaN}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, "limits.json_depth"),
        (b"[" * 100_000, "limits.json_depth"),
        ({"model": 1}, "`model`"),
        ({"messages": None}, "`messages` is required"),
        ({"messages": []}, "`messages`"),
        ({"messages": [{"content": "a"}]}, "`messages[0].role`"),
        ({"messages": [{"role": "user", "content": 1}]}, "`messages[0].content`"),
        ({"temperature": "hot"}, "`temperature`"),
        ({"stream": "yes"}, "`stream`"),
        ({"stop": [1]}, "`stop`"),
        ({"tools": {}}, "`tools`"),
        ({"n": 129}, "limits.n"),
        ({"stop": ["a"] * 65}, "limits.stops"),
        ({"stop": "é" * 513}, "limits.stop_length"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_malformed_request_gets_400(proxy, backend, body, message):
    data = body if isinstance(body, bytes) else json.dumps({"model": "m", "messages": HI} | body)
    reply = await proxy.call("POST", CHAT, data=data)
    assert reply.status == 400 and message in reply.answer.error["message"]
    assert not backend.posts


async def test_half_an_emoji_in_a_request_is_replaced(proxy, backend):
    assert (await proxy.ask(messages=[{"role": "user", "content": "a\ud83c"}])).status == 200
    assert backend.posts[0].json["messages"][0]["content"] == "a\ufffd"


async def test_the_body_limit_counts_after_decompression(start):
    proxy = await start(limits={"request_body": "1KB"})
    for content, status in (("a", 200), ("a" * 2000, 413)):
        data = gzip.compress(json.dumps({"model": "m", "messages": [{"role": "user", "content": content}]}).encode())
        assert (await proxy.call("POST", CHAT, data=data, headers={"content-encoding": "gzip"})).status == status


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("DELETE", "/v1/models/m", 405), ("POST", "/v1/models", 405), ("GET", "/v1/workers", 404), ("GET", CHAT, 405)],
)
async def test_the_backends_other_routes_are_not_exposed(proxy, backend, method, path, status):
    reply = await proxy.call(method, path)
    assert reply.status == status and reply.answer.error and not backend.posts


async def test_models_have_what_xinferences_client_needs(start, backend):
    backend.pages["/v1/models"]["data"].append({"id": "org/e", "model_type": "embedding"})
    proxy = await start(rules=[{"match": {"model": ["gpt-4o", "claude*"]}, "model": "m"}])
    assert [card["id"] for card in (await proxy.call("GET", "/v1/models")).json["data"]] == ["m", "org/e", "gpt-4o"]
    card = (await proxy.call("GET", "/v1/models/claude-1")).json
    assert (card["id"], card["model_type"], card["model_ability"]) == ("claude-1", "LLM", ["generate", "chat"])
    assert (await proxy.call("GET", "/v1/models/org/e")).json["model_type"] == "embedding"
    assert (await proxy.call("GET", "/v1/models/none")).answer.error["code"] == "model_not_found"
    assert (await proxy.call("GET", "/v1/cluster/auth")).json == {"auth": True}


async def test_a_request_goes_to_the_backend_that_lists_its_model(start, backend, new_backend):
    other = await new_backend()
    other.plays(*says("Other"))
    backends = {"one": {"url": backend.url}, "two": {"url": other.url}}
    proxy = await start(backends=backends, rules=[{"match": {"model": "ruled"}, "backend": "two"}])
    assert (await proxy.ask(model="late")).answer.error["code"] == "model_not_found"
    other.pages["/v1/models"]["data"] = [{"id": "late"}]
    assert [(await proxy.ask(model=name)).answer.content for name in ("m", "late", "ruled")] == [
        "Hello",
        "Other",
        "Other",
    ]


async def test_json_is_relayed_under_the_backends_name_for_the_model(start, backend):
    proxy = await start(rules=[{"match": {"model": "small"}, "model": "m"}])
    backend.script = lambda request: request.reply(b'{"data": [1.50]}', headers="set-cookie: a=b\r\n")
    reply = await proxy.call("POST", "/v1/embeddings?a=%20b", json={"model": "small", "input": "a"})
    assert (reply.status, reply.data, "set-cookie" in reply.headers) == (200, b'{"data": [1.50]}', False)
    assert (backend.posts[0].path, backend.posts[0].json) == ("/v1/embeddings?a=%20b", {"model": "m", "input": "a"})
    assert (await proxy.call("POST", "/tokenize", json={"prompt": "no model"})).status == 200


async def test_multipart_and_binary_bodies_are_relayed(start, backend):
    proxy = await start(rules=[{"match": {"model": "whisper-1"}, "model": "m"}])
    sound = bytes(range(256)) * 8000
    backend.script = lambda request: request.reply(sound, kind="audio/wav")
    form = aiohttp.FormData({"model": "whisper-1"})
    form.add_field("file", sound, filename="a.wav")
    reply = await proxy.call("POST", "/v1/audio/transcriptions", data=form)
    assert (reply.data, reply.headers["content-type"]) == (sound, "audio/wav")
    assert sound in backend.posts[0].body and b"\r\n\r\nm\r\n" in backend.posts[0].body
    assert "boundary=" in backend.posts[0].headers["content-type"]


async def test_a_relayed_failure_is_never_a_success(proxy, backend):
    backend.script = lambda request: request.reply({"detail": "Too long"}, 422)
    reply = await proxy.call("POST", "/v1/rerank", json={})
    assert (reply.status, reply.answer.error["message"]) == (422, "Too long")

    async def cut(request):
        request.begin(kind="audio/wav")
        await request.write(b"half")
        request.writer.close()

    backend.script = cut
    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.call("POST", "/v1/audio/speech", json={"model": "m"})


async def test_metrics(proxy, backend):
    await proxy.call("GET", "/v1/models")
    await proxy.ask(stream=True)
    assert await proxy.metric("repairs_total") == 0
    await proxy.ask(model="made-up")
    assert await proxy.metric("requests_total", model="m", outcome="ok") == 1
    assert await proxy.metric("requests_total", model="other") == 1
    assert await proxy.metric("repairs_total", repair="convert_form") == 1
    assert await proxy.metric("time_to_first_token_seconds_count") == 1  # the stream alone
    assert await proxy.metric("tokens_total", model="m", type="output") == 2


async def test_the_admin_listener_serves_only_probes_and_metrics(start, backend, session):
    proxy = await start(admin_listen="127.0.0.1:0")
    await backend.stop()
    for path, status in (("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/v1/models", 404)):
        async with session.get(proxy.server.admin_url + path) as response:
            assert response.status == status


async def test_a_web_page_cannot_use_it(start):
    proxy = await start(allowed_hosts="llm.test", cors={"origins": "http://app.test"})
    assert (await proxy.ask({"host": "evil.test"})).answer.error["code"] == "host_not_allowed"
    assert (await proxy.ask({"origin": "http://evil.test"})).answer.error["code"] == "origin_not_allowed"
    reply = await proxy.ask({"host": "llm.test:80", "origin": "http://app.test"}, stream=True)
    assert (reply.status, reply.headers["access-control-allow-origin"]) == (200, "http://app.test")
    asking = {"origin": "http://app.test", "access-control-request-method": "POST"}
    assert (await proxy.call("OPTIONS", CHAT, headers=asking)).status == 204


async def test_it_does_not_lend_a_backends_key_to_the_network(start):
    with pytest.raises(UsageError, match="open: true"):
        await start(host="0.0.0.0", main={"api_key": "secret"})


@pytest.mark.parametrize(
    ("own", "expected"),
    [({}, "Bearer client"), ({"api_key": "own"}, "Bearer own"), ({"forward_auth": False}, None)],
)
async def test_which_credential_a_backend_gets(start, backend, own, expected):
    await (await start(main=own)).ask({"authorization": "Bearer client", "cookie": "a=b", "traceparent": "00-1"})
    headers = backend.posts[0].headers
    assert (headers.get("authorization"), headers.get("cookie"), headers["traceparent"]) == (expected, None, "00-1")
