"""Every attempt is prepared for the model that answers it, and goes by what the client has received."""

import asyncio

import pytest

from tests.exchange.attempts.test_resuming import drop, recomputed, replicas, start_with  # noqa: F401
from tests.support.backend import DONE, USAGE, chunk, says, text
from tests.support.offline import tools
from tests.support.proxy import eventually

MISTRAL_CALL = '[TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}]'


def fails(request):
    return request.reply({"error": {"message": "Down"}}, 500)


@pytest.fixture
async def other(new_backend):
    return await new_backend()


def two(backend, other, first=None, second=None):
    main = {"url": backend.url, "dialect": "openai", "retries": 0} | (first or {})
    return {"main": main, "other": {"url": other.url, "dialect": "openai"} | (second or {})}


async def test_a_fallback_uses_its_own_models_pack(start, backend, other):
    backend.script = fails
    other.plays(*says(MISTRAL_CALL))
    backends = two(backend, other, {"fallback": {"backend": "other", "model": "mistral-7b"}})
    proxy = await start(backends=backends, rules=[{"backend": "main"}])
    reply = await proxy.ask(model="qwen3", tools=tools("f"))
    assert reply.json["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "f"
    assert backend.posts[0].json["temperature"] > 0 == other.posts[0].json["temperature"]
    record = proxy.record(reply)
    assert [one.way for one in record.attempts] == ["first", "fallback"]
    assert recomputed(record)[0]["finish_reason"] == "tool_calls"


async def test_a_shadow_uses_its_own_models_pack(start, backend, other):
    other.plays(*says(MISTRAL_CALL))
    rule = {"backend": "main", "shadow": {"backend": "other", "model": "mistral-7b", "share": 1}}
    proxy = await start(backends=two(backend, other), rules=[rule])
    await proxy.ask(model="qwen3", tools=tools("f"))
    (copy,) = await eventually(lambda: [record for record in proxy.records() if record.replay_of])
    assert (copy.response["choices"][0]["finish_reason"], copy.sent["temperature"]) == ("tool_calls", 0)


async def test_fitting_for_one_backend_does_not_reach_the_fallback(start, backend, other):
    backend.script = fails
    backend.pages["/v1/models"]["data"][0] |= {"context_length": 100, "model_engine": "transformers"}
    backends = two(backend, other, {"dialect": "xinference", "fallback": {"backend": "other"}}, {"dialect": "vllm"})
    proxy = await start(backends=backends, rules=[{"backend": "main"}])
    await proxy.ask(prompt="Hi", max_tokens=500)
    assert (backend.posts[0].json.get("max_tokens"), other.posts[0].json["max_tokens"]) == (None, 500)


@pytest.mark.parametrize("ending", [[chunk(finish="abort"), DONE], [drop]], ids=["abort", "drop"])
@pytest.mark.parametrize("mode", ["live", "pin"])
async def test_an_unstreamed_request_starts_again(start_with, ending, mode):  # noqa: F811
    proxy = await start_with([text("Lost"), *ending], says("Whole"), mode=mode)
    reply = await proxy.ask()
    assert reply.json["choices"][0]["message"]["content"] == "Whole"
    record = proxy.record(reply)
    assert (record.flags, record.retries, recomputed(record)) == ([], 1, record.response["choices"])


async def test_a_relayed_post_is_never_sent_twice(proxy, backend):
    await proxy.ask()  # leaves an idle connection
    backend.script = drop
    reply = await proxy.call("POST", "/v1/images/generations", json={"model": "m", "prompt": "A cat"})
    assert reply.status == 502
    assert [request.path for request in backend.posts[1:]] == ["/v1/images/generations"]


async def test_a_continuation_is_checked_on_the_replica_that_gets_it(start, new_backend):
    def script(continues):
        async def answer(request):
            body = request.json
            if request.path == "/tokenize":
                turns = "".join(f"{one['role']}: {one['content']}|" for one in body.get("messages", ()))
                open_turn = continues and body.get("continue_final_message")
                rendered = turns[:-1] if open_turn else body.get("prompt", f"{turns}assistant: ")
                return await request.reply({"tokens": [*map(ord, rendered)]})
            if request.path == "/detokenize":
                return await request.reply({"prompt": "".join(map(chr, body["tokens"]))})
            if (question := body["messages"][0]["content"]) not in seen:
                seen.add(question)
                request.begin()
                await request.send(text("one two"))
                return await drop(request)
            goes_on = continues and body.get("continue_final_message")
            return await request.stream(*says(" three" if goes_on else "one two three"))

        return answer

    seen = set()
    backends = [await new_backend() for _ in range(3)]
    for number, one in enumerate(backends):
        one.script = script(continues=number != 1)
    proxy = await start(main={"url": [one.url for one in backends], "dialect": "vllm"})
    asked = (proxy.ask(stream=True, messages=[{"role": "user", "content": f"{number}"}]) for number in range(30))
    assert {reply.answer.content for reply in await asyncio.gather(*asked)} == {"one two three"}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("again", "usage"),
    [(says("One", " two"), USAGE), (says("One", " two", " three"), None), (says("Other"), None), (500, None)],
    ids=["repeated", "longer", "diverged", "failed"],
)
async def test_usage_that_is_lost_after_the_finish_is_fetched_again(start_with, again, usage, stream):  # noqa: F811
    proxy = await start_with(
        [text("One two"), chunk(finish="stop"), drop], again, 500, 500, rules=[{"on_loop": "error"}]
    )
    reply = await proxy.ask(stream=stream, **{"stream_options": {"include_usage": True}} if stream else {})
    record = proxy.record(reply)
    assert (reply.status, record.outcome, record.usage) == (200, "ok", usage)
    assert record.response["choices"] == recomputed(record)
    assert record.response["choices"][0]["message"]["content"] == "One two"


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_broken_try_after_a_dead_turn_is_an_error(start, backend, retries):
    async def script(request):
        if len(backend.posts) == 1:
            return await request.stream(chunk({"reasoning_content": "Hm"}), chunk(finish="stop"), DONE)
        return await request.stream(text('<tool_call>\n{"name": "lo'))

    backend.script = script
    proxy = await start(main={"retries": retries})
    reply = await proxy.ask(model="qwen3", tools=tools("look"), stream=True)
    assert reply.answer.error and proxy.record(reply).outcome == "error"


async def test_the_tries_before_a_fallback_are_counted(start, backend, new_backend):
    (other := await new_backend()).plays(*says("{}"))
    backend.script = lambda request: request.reply({}, 503) if backend.posts[1:] else request.stream(*says("No JSON"))
    backends = {"main": {"url": backend.url, "dialect": "openai", "fallback": "other"}, "other": {"url": other.url}}
    proxy = await start(backends=backends, rules=[{"backend": "main"}])
    record = proxy.record(await proxy.ask(response_format={"type": "json_object"}))
    assert (record.usage["total_tokens"], record.spent["total_tokens"]) == (5, 10)
