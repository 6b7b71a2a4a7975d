"""No kind of turn escapes its promise, and a rejected try leaves nothing in the answer."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.exchange.attempts.test_resuming import replicas, start_with  # noqa: F401
from tests.exchange.attempts.test_turns import FORMAT, asked, calls, refusing, thinks, turns  # noqa: F401
from tests.support.backend import DONE, chunk, says, text
from tests.support.offline import HI, tools
from tests.support.pictures import showing
from tests.support.protocols import messages

# ruff: noqa: F811


@pytest.mark.parametrize("second", [thinks("Still."), 400], ids=["dead again", "refused"])
@pytest.mark.parametrize("promise", [{"response_format": FORMAT}, {"tools": tools("f"), "tool_choice": "required"}])
async def test_a_dead_turn_breaks_its_promise(turns, promise, second):
    reply = await (await turns(thinks("Hm."), second)).ask(**promise)
    assert (reply.status, reply.json["error"]["code"]) == (502, "invalid_output")


@pytest.mark.parametrize(("second", "code"), [("No JSON", "invalid_output"), ('{"n": 2}', None)])
@pytest.mark.parametrize("split", [False, True])
async def test_every_choice_keeps_the_promise(turns, asked, split, second, code):
    together = [text('{"n": 1}', "stop"), chunk({"content": second}, "stop", index=1), DONE]
    scripts = [says('{"n": 1}'), says(second)] if split else [together]
    proxy = await turns(*scripts, dialect="transformers" if split else "vllm")
    reply = await proxy.ask(n=2, response_format=FORMAT)
    assert (reply.json.get("error", {}).get("code"), len(asked)) == (code, len(scripts))


def allowing(mode):
    only = {"mode": mode, "tools": [{"type": "function", "function": {"name": "read"}}]}
    return {"tools": tools("read", "wipe"), "tool_choice": {"type": "allowed_tools", "allowed_tools": only}}


def calling(name):
    return [calls("{}", name), chunk(finish="tool_calls"), DONE]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("mode", ["auto", "required"])
async def test_a_tool_that_is_not_allowed_never_reaches_the_client(turns, asked, mode, stream):
    proxy = await turns(calling("wipe"), calling("read"), calling("read"), dialect="vllm")
    assert (await proxy.ask(stream=stream, **allowing(mode))).answer.calls == [("read", "{}")]
    assert asked[1]["tool_choice"] == asked[0]["tool_choice"]
    assert (await proxy.ask(stream=stream, **allowing(mode))).answer.calls and len(asked) == 3


async def test_a_responses_client_gets_only_an_allowed_tool(turns, asked):
    proxy = await turns(calling("wipe"), calling("read"), dialect="vllm")
    offered = [{"type": "function", "name": name} for name in ("read", "wipe")]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": offered[:1]}
    reply = await proxy.call(
        "POST", "/v1/responses", json={"model": "m", "input": "Hi", "tools": offered, "tool_choice": choice}
    )
    assert [item["name"] for item in reply.json["output"]] == ["read"]
    assert (asked[0]["tool_choice"], len(asked[0]["tools"])) == ("auto", 1)


async def test_a_second_try_that_need_not_call_may_answer(turns):
    proxy = await turns(calling("wipe"), says("I cannot."), dialect="vllm")
    assert (await proxy.ask(**allowing("auto"))).answer.content == "I cannot."


async def test_a_call_despite_none_is_flagged(turns):
    proxy = await turns(calling("read"))
    assert proxy.record(await proxy.ask(tools=tools("read"), tool_choice="none")).flags == ["unknown_tool"]


def scored(*tokens):
    entries = [{"token": token, "logprob": -1, "bytes": None, "top_logprobs": []} for token in tokens]
    return [
        *(chunk({"content": one["token"]}, logprobs={"content": [one]}) for one in entries),
        chunk(finish="stop"),
        DONE,
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "tries",
    [
        [('{"n":', " 1}")],
        [("No",), ('{"n":', " 1}")],
        [('{"n":', ' "x"}'), ("<think>", "Again", "</think>", '{"n":', " 1}")],
        [("```json\n", '{"n":', " 1}", "\n```")],
    ],
)
async def test_logprobs_are_those_of_the_text(turns, tries, stream):
    proxy = await turns(*(scored(*tokens) for tokens in tries))
    reply = await proxy.ask(stream=stream, response_format=FORMAT, logprobs=True)
    entries = proxy.record(reply).response["choices"][0]["logprobs"]["content"]
    assert reply.answer.content == "".join(one["token"] for one in entries) == '{"n": 1}'
    assert reply.data.count(b'"logprob"') == 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("stop", "kept"), [(" END", 2), (" ENDS", 4)])
async def test_logprobs_end_at_a_stop_string(turns, stream, stop, kept):
    tokens = ["Hi", " there", " END", " more"]
    proxy = await turns(scored(*tokens))
    reply = await proxy.ask(stream=stream, stop=stop, logprobs=True)
    assert [one["token"] for one in proxy.record(reply).response["choices"][0]["logprobs"]["content"]] == tokens[:kept]


async def test_a_whole_answer_is_kept_however_long_its_thought_repeats(proxy, backend):
    message = {"reasoning_content": "The same line again.\n" * 1000, "content": "1000"}
    backend.script = lambda request: request.reply({"choices": [{"message": message, "finish_reason": "stop"}]})
    assert ((await proxy.ask()).answer.content, len(backend.posts)) == ("1000", 1)


ANSWERED = [{"role": "assistant", "content": "Red"}]


@pytest.mark.parametrize(
    ("after", "status"),
    [(ANSWERED, 400), (HI, 400), ([{"role": "system", "content": "Go"}], 400), (ANSWERED + HI, 200)],
)
async def test_the_picture_in_the_newest_message_is_never_replaced(proxy, backend, after, status):
    refusing(backend, "image_url", "m is not a multimodal model")
    assert (await proxy.ask(messages=[*showing(b"x", "Colour?"), *after])).status == status


@pytest.mark.parametrize(
    ("content", "failed", "shown"),
    [
        ("3 files", True, "Error: 3 files"),
        ("3 files", False, "3 files"),
        ("Error: no such file", True, "Error: no such file"),
        ([], True, "Error: the tool failed."),
    ],
)
async def test_the_model_sees_that_a_tool_failed(proxy, backend, content, failed, shown):
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "t", "content": content, "is_error": failed}
    await messages(proxy, messages=[*HI, used, {"role": "user", "content": [result]}])
    assert backend.posts[-1].json["messages"][-1]["content"] == shown


async def test_an_estimate_follows_the_size_of_the_conversation(proxy, backend):
    backend.plays(text("word " * 80), chunk(finish="stop"), DONE)
    reply = await messages(proxy, stream=True, messages=[{"role": "user", "content": "word " * 8000}])
    (closing,) = [json.loads(line[6:]) for line in reply.data.splitlines() if b'"message_delta"' in line]
    assert (closing["usage"]["input_tokens"] // 100, closing["usage"]["output_tokens"]) == (100, 100)
    assert await proxy.metric("tokens_total") == 0


NAMES = ["messages", "prompt", "tools", "tool_choice", "response_format", "stop", "n", "echo", "suffix", "seed"]
NAMES += ["max_new_tokens", "n_predict", "typ_p", "tfs", "mirostat_mode", "logprobs", "top_logprobs", "functions"]
NAMES += ["chat_template_kwargs", "reasoning_effort", "reasoning", "thinking", "think", "extra_body", "options"]
NAMES += ["stop_token_ids", "parallel_tool_calls", "documents", "generation_config", "guided_json", "logit_bias"]
KEYS = ["type", "function", "name", "role", "content", "parameters", "strict", "json_schema", "schema", "text"]
KEYS += ["allowed_tools", "tools", "tool_calls", "arguments", "image_url", "id", "enum", "$ref", "reasoning_effort"]
ODD = st.recursive(
    st.sampled_from([None, True, 0, 2, 1.5, "", "20", "user", "assistant", "tool", "function", "json_schema", "high"]),
    lambda one: st.lists(one, max_size=2) | st.dictionaries(st.sampled_from(KEYS), one, max_size=3),
    max_leaves=6,
)
FIELDS = st.dictionaries(st.sampled_from(NAMES), ODD, min_size=1, max_size=2)
TURN = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "tool", "system"])}, optional=dict.fromkeys(KEYS[4:], ODD)
)


@pytest.mark.parametrize("dialect", ["vllm", "llamacpp", "transformers", "tgi", "ollama-native"])
async def test_an_odd_request_is_refused_or_recorded(start, backend, dialect):
    bodies = []

    @settings(max_examples=120)
    @given(
        FIELDS, st.sampled_from([{"messages": HI, "tools": tools("f")}, {"prompt": "Hi"}]), st.lists(TURN, max_size=1)
    )
    def draw(fields, base, more):
        bodies.append(base | ({"messages": HI + more} if "messages" in base else {}) | fields)

    draw()
    proxy = await start(main={"dialect": dialect})
    for body in bodies:
        backend.posts.clear()
        path = "/v1/completions" if body.get("prompt") == "Hi" else "/v1/chat/completions"
        reply = await proxy.call("POST", path, json={"model": "qwen3"} | body)
        assert reply.status != 500, body
        assert not backend.posts or proxy.record(reply), body
