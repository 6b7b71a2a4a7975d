"""TGI and Hugging Face's hosting, against stand-ins that huggingface_hub's own client also accepts."""

import asyncio

import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import ValidationError

from samestream.config.schema import BackendConfig
from samestream.upstream.hosting import Hosting, address_of
from tests.support.backend import says
from tests.support.offline import body_of

TOKENS = [(" Hel", False), ("lo", False), ("</s>", True)]
USAGE = {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 8}
WITH_USAGE = {"stream_options": {"include_usage": True}}
PAUSED = {"error": "Bad Request: The endpoint is paused, ask a maintainer to restart it", "code": "BAD_REQUEST"}


def refusal(parameters):
    wrong = {"temperature": 0, "top_p": 1, "typical_p": 1, "top_k": 0}
    return next(
        (f"`{name}` must not be {value}" for name, value in wrong.items() if parameters.get(name) == value), None
    )


async def tgi(request):
    body, bos = request.json, {"id": 1, "text": "<s>", "start": 0, "stop": 3}
    if request.path == "/chat_tokenize":
        text = "<s>" + "".join(f"[{one['role']}]{one['content']}" for one in body["messages"])
        return await request.reply({"tokenize_response": [bos], "templated_text": text})
    if request.path == "/tokenize":
        return await request.reply([bos] * (1 + body["inputs"].startswith("<s>")))
    parameters, streams = (
        body["parameters"],
        request.path == "/generate_stream" or (request.path == "/" and body.get("stream")),
    )
    if problem := refusal(parameters) or (body["inputs"] == "long" and "`inputs` must have less than 4 tokens"):
        failure = {"error": f"Input validation error: {problem}", "error_type": "validation"}
        return await (request.stream(failure) if streams else request.reply(failure, 422))
    details = {"finish_reason": "eos_token", "generated_tokens": 3, "seed": None}
    if streams:
        events = [
            {
                "index": at,
                "token": {"id": at, "text": text, "logprob": -1, "special": special},
                "generated_text": None,
                "details": None,
            }
            for at, (text, special) in enumerate(TOKENS, 1)
        ]
        events[-1] |= {"generated_text": " Hello", "details": details | {"input_length": 5}}
        return await request.stream(*events)
    prompt = body["inputs"] * bool(parameters.get("return_full_text", request.path == "/"))
    answer = {"generated_text": prompt + " Hello", "details": details | {"prefill": [], "tokens": []}}
    return await request.reply([answer] if request.path == "/" else answer, headers="x-prompt-tokens: 5\r\n")


@pytest.fixture
async def native(start, backend):
    backend.script, backend.pages = tgi, {"/info": {"model_id": "org/model"}}
    return await start(main={"dialect": "tgi-native"})


async def test_huggingface_hubs_client_accepts_the_stand_ins(backend):
    def use():
        client = InferenceClient(backend.url, token="none")
        assert client.text_generation("Hi", return_full_text=False) == " Hello"
        *_, last = client.text_generation("Hi", stream=True, details=True)
        assert (last.token.special, last.details.finish_reason) == (True, "eos_token")
        with pytest.raises(ValidationError, match="top_p"):
            client.text_generation("Hi", top_p=1)
        backend.script = lambda request: request.reply(PAUSED, 400)
        with pytest.raises(Exception, match="The endpoint is paused"):
            client.chat_completion([{"role": "user", "content": "Hi"}])

    backend.script = tgi
    await asyncio.to_thread(use)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("asked", "inputs"), [({"prompt": ["Hi"]}, "Hi"), ({}, "[user]Hi")])
async def test_completions_and_chats(native, backend, stream, asked, inputs):
    answer = (await native.ask(stream=stream, max_tokens=9, top_p=1, **asked, **WITH_USAGE)).answer
    assert (answer.content, answer.finish_reason, answer.usage) == (" Hello", "stop", USAGE)
    sent = backend.posts[-1]
    assert (sent.path, sent.json["inputs"]) == ("/generate_stream" if stream else "/generate", inputs)
    assert sent.json["parameters"] == {
        "max_new_tokens": 9,
        "seed": 42,
        "do_sample": False,
        "details": True,
        "return_full_text": False,
    }


async def test_sampling_stops_errors_and_the_model_list(native, backend):
    assert (await native.ask(prompt="Hi", temperature=1, top_k=-1, stop="lo")).answer.content == " Hel"
    assert {"do_sample": True, "temperature": 1, "stop": ["lo"]}.items() <= backend.posts[-1].json["parameters"].items()
    for stream in (True, False):
        assert (await native.ask(prompt="long", stream=stream)).answer.error["code"] == "context_length_exceeded"
    assert [one.content for one in (await native.ask(prompt=["a", "b"])).answer.choices.values()] == [" Hello"] * 2
    assert [card["id"] for card in (await native.call("GET", "/v1/models")).json["data"]] == ["org/model"]
    backend.plays({"token": {"text": "Hel"}, "generated_text": None})
    assert (await native.ask(prompt="Hi", stream=True)).answer.error["code"] == "incomplete_answer"


async def test_the_classic_api_while_its_model_loads(start, backend):
    loading = [{"error": "Model m is currently loading", "estimated_time": 20.0}]

    def classic(request):
        if request.path != "/models/m":
            return request.reply(b"Not Found", 404)
        return request.reply(loading.pop(), 503) if loading else request.reply([{"generated_text": " Hello"}])

    backend.script = classic
    proxy = await start(main={"url": f"{backend.url}/models/m", "dialect": "tgi-native"})
    answer = (await proxy.ask(prompt="Hi", stream=True, **WITH_USAGE)).answer
    assert (answer.content, answer.finish_reason, answer.usage) == (" Hello", "stop", None)
    assert "no /chat_tokenize" in (await proxy.ask()).answer.error["message"]


async def test_scale_to_zero_is_waited_out_for_a_set_time(start, backend):
    refusals = [503, 502]
    backend.script = lambda request: (
        request.reply(b"Starting", refusals.pop()) if refusals else request.stream(*says("Up"))
    )
    assert (await (await start(main={"wake_timeout": 30})).ask()).answer.content == "Up"
    refusals = [503] * 99
    reply = await (await start(main={"wake_timeout": "100ms"})).ask()
    assert (reply.status, reply.answer.error["message"]) == (503, "Starting") and 90 < len(refusals) < 98


async def test_a_paused_endpoint_is_a_clear_error_at_once(start, backend):
    backend.script = lambda request: request.reply(PAUSED, 400)
    reply = await (await start(main={"wake_timeout": 600})).ask()
    assert (reply.answer.error["code"], reply.answer.error["message"], len(backend.posts)) == (
        "backend_paused",
        PAUSED["error"],
        1,
    )


class Waking(dict):
    visits = 0

    def get(self, path, default):
        self.visits += 1
        return super().get(path, default) if self.visits > 2 else 503


@pytest.fixture
async def hub(new_backend, backend, monkeypatch):
    hub = await new_backend()
    hub.pages["/api/spaces/me/chat"] = {"host": backend.url, "runtime": {"stage": "SLEEPING"}}
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    return hub


async def test_a_sleeping_space_is_found_and_woken(start, backend, hub):
    backend.pages = Waking(backend.pages)
    proxy = await start(main={"url": "hf://spaces/me/chat", "dialect": "auto"})
    assert (await proxy.ask({"authorization": "Bearer callers-own"})).answer.content == "Hello"
    assert {request.headers["authorization"] for request in hub.gets} == {"Bearer hf_secret"}
    for request in backend.gets + backend.posts:  # the app's own code could read `Authorization`
        assert request.headers["x-hf-authorization"] == "Bearer hf_secret" and "authorization" not in request.headers


async def test_a_failure_in_a_running_space_is_not_taken_for_waking(start, backend, hub):
    hub.pages["/api/spaces/me/chat"]["runtime"]["stage"] = "RUNNING"
    backend.script = lambda request: request.reply(b"Bad Gateway", 502)
    proxy = await start(main={"url": "hf://spaces/me/chat"})
    assert (await asyncio.wait_for(proxy.ask(), 10)).status == 502 and len(backend.posts) == 1


@pytest.mark.parametrize(
    ("body", "waking"),
    [
        (b"", True),
        (b"503 Service Unavailable", True),
        ({"error": "503 Service Unavailable", "code": "SERVICE_UNAVAILABLE"}, True),
        ({"error": "The endpoint is initializing"}, True),
        ({"error": "CUDA out of memory"}, False),
        ({"error": "Model is overloaded", "error_type": "overloaded"}, False),
        ({"error": "Loading the model failed"}, False),
    ],
)
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
async def test_only_an_answer_that_names_no_failure_is_waited_out(start, backend, body, waking, path):
    backend.script = lambda request: request.stream(*says("Up")) if backend.posts[1:] else request.reply(body, 503)
    proxy = await start(main={"wake_timeout": 600})
    assert (await proxy.call("POST", path, json=body_of())).status == (200 if waking else 503)


async def test_a_paused_or_unknown_space(start, hub):
    hub.pages["/api/spaces/me/chat"]["runtime"]["stage"] = "PAUSED"
    for name, message in (("chat", "me/chat is PAUSED"), ("other", "if it is private, set HF_TOKEN")):
        assert message in (await (await start(main={"url": f"hf://spaces/me/{name}"})).ask()).answer.error["message"]


async def test_a_callers_key_never_reaches_a_gradio_app(start, backend):
    backend.pages = {"/v1/models": 503}
    proxy = await start(main={"dialect": "auto"})
    await proxy.call("GET", "/v1/models")
    backend.pages = {"/config": {"version": "6.0", "components": [], "dependencies": [], "protocol": "sse_v3"}}
    assert (await proxy.ask({"authorization": "Bearer callers-own"})).answer.error["code"] == "mapping_mismatch"
    assert not any("authorization" in request.headers for request in backend.gets)


def test_addresses_and_the_routers_warning(monkeypatch):
    assert address_of("hf://spaces/My_Org/chat.v2") == "https://my-org-chat-v2.hf.space"
    hosting = Hosting(BackendConfig(url="https://router.huggingface.co/v1"))
    warned = []
    monkeypatch.setattr("samestream.upstream.hosting.log", lambda *_, model: warned.append(model))
    for model in ("a/b", "a/b", "a/b:cheapest", "a/b:together"):
        hosting.check_model(model)
    assert warned == ["a/b", "a/b:cheapest"] and hosting.sleeps
