"""Answers that would look right and be wrong."""

import asyncio
import json

import pytest

from tests.support.backend import DONE, chunk, says, text
from tests.support.offline import HI, tools
from tests.support.protocols import call, messages, responses
from tests.upstream.test_templates import LENIENT, THINKS, render, serve

ICCID = 89014103211118510720


@pytest.mark.parametrize(
    "events",
    [
        [call(0, "f", '{"path": "a.txt", ')],
        [call(0, "f", "{}"), call(1, "f", '{"path": "a')],
        [text('<tool_call>{"name": "f", "arguments": {"path": "a.txt", ')],
        [text("<tool_call><function=f><parameter=path>a.t")],
    ],
)
async def test_done_in_the_middle_of_a_call_is_an_error_and_is_not_pinned(start, backend, events):
    proxy = await start(mode="pin")
    backend.plays(*events, DONE)
    assert (await proxy.ask(stream=True, tools=tools("f"))).answer.error["code"] == "incomplete_answer"
    backend.plays(*says("Whole"))
    assert (await proxy.ask(stream=True, tools=tools("f"))).answer.content == "Whole"


async def test_done_in_the_middle_of_a_call_is_resumed(start, backend):
    scripts = iter([[call(0, "f", '{"a": 1, '), DONE], [call(0, "f", '{"a": 1, "b": 2}'), DONE]])
    backend.script = lambda request: request.stream(*next(scripts))
    answer = (await (await start(main={"retries": 1})).ask(stream=True, tools=tools("f"))).answer
    assert (answer.finish_reason, answer.calls) == ("tool_calls", [("f", '{"a": 1, "b": 2}')])


@pytest.mark.parametrize("fields", [{}, {"prompt": "a"}])
async def test_ollama_refuses_a_long_prompt_instead_of_cutting_it(start, backend, fields):
    def script(request):
        if request.json.get("truncate") is False:
            return request.reply({"error": "the input length exceeds the context length"}, 400)
        return request.reply({"done": True, "response": "Cut"})

    backend.script = script
    reply = await (await start(main={"dialect": "ollama-native"})).ask(**fields)
    assert (reply.status, reply.answer.error["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize(
    ("ask", "fields", "named"),
    [
        (messages, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        (messages, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        (responses, {"tools": [{"type": "web_search"}]}, "web_search"),
        *(
            (responses, {"tools": [{"type": kind}, {"type": "function", "name": "f"}]}, kind)
            for kind in ("shell", "local_shell", "apply_patch")
        ),
        (responses, {"input": [{"type": "shell_call_output", "call_id": "a", "output": []}]}, "shell_call_output"),
    ],
)
async def test_tools_that_the_model_cannot_be_given_are_refused(proxy, backend, ask, fields, named):
    reply = await ask(proxy, **fields)
    assert (reply.status, backend.posts) == (400, []) and named in reply.json["error"]["message"]


async def test_long_integers_keep_their_digits_in_both_directions(proxy, backend):
    used = {"type": "tool_use", "id": "a", "name": "f", "input": {"iccid": ICCID}}
    history = [
        *HI,
        {"role": "assistant", "content": [used]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]},
    ]
    function = {"name": "f", "arguments": {"iccid": -ICCID}}
    backend.plays(chunk({"tool_calls": [{"index": 0, "function": function}]}, "tool_calls"), DONE)
    reply = await messages(proxy, messages=history, tools=[{"name": "f", "input_schema": {"type": "object"}}])
    assert str(ICCID).encode() in backend.posts[-1].body
    assert reply.json["content"][0]["input"] == {"iccid": -ICCID}
    assert proxy.record(reply).request["messages"] == history


@pytest.mark.parametrize("depth", [490, 990])
async def test_deeply_nested_arguments_fail_no_request(proxy, backend, depth):
    arguments = '{"a":' + "[" * depth + "]" * depth + "}"
    backend.plays(call(0, "f", arguments), chunk(finish="tool_calls"), DONE)
    first = await proxy.ask(tools=tools("f"))
    turn = first.json["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "ok"}
    second = await proxy.ask(tools=tools("f"), messages=[*HI, turn, result])
    in_messages = await messages(proxy, tools=[{"name": "f", "input_schema": {"type": "object"}}])
    in_responses = await responses(proxy, tools=[{"type": "function", "name": "f", "parameters": {}}])
    assert [reply.status for reply in (first, second, in_messages, in_responses)] == [200] * 4
    assert proxy.record(second).parent == first.id


@pytest.mark.parametrize(
    ("fields", "thinks"), [({}, True), ({"reasoning_effort": "low"}, True), ({"think": False}, False)]
)
@pytest.mark.parametrize("publishes_template", [True, False])
async def test_xinference_gets_the_thinking_switch_that_we_assume(start, backend, fields, thinks, publishes_template):
    if publishes_template:
        backend.pages["/v1/model_registrations/LLM/qwen3.5"] = {"chat_template": THINKS}
    await (await start(main={"dialect": "xinference"})).ask(model="qwen3.5", **fields)
    assert backend.posts[-1].json["chat_template_kwargs"] == {"enable_thinking": thinks}


async def test_an_effort_alone_does_not_turn_thinking_on_in_messages(start, backend):
    proxy = await start(main={"dialect": "vllm"})
    await messages(proxy, model="deepseek-v4", output_config={"effort": "high"})
    assert backend.posts[-1].json["chat_template_kwargs"] == {"thinking": False}


@pytest.mark.parametrize("failing", range(1, 4))
async def test_a_passing_failure_of_a_probe_is_no_fact_about_the_template(start, backend, failing):
    def renders(request):
        if len(backend.probes) == failing:
            return request.reply({"error": "busy"}, 500)
        return request.reply({"prompt": render(LENIENT, request.json)})

    backend.renders = renders
    chat = [{"role": "system", "content": "A"}, {"role": "system", "content": "B"}, *HI]
    record = (proxy := await start(main={"dialect": "llamacpp"})).record(await proxy.ask(messages=chat))
    assert backend.posts[-1].json["messages"] == chat and record.template["source"] == "backend"


async def test_probes_do_not_make_ollama_reload_the_model(start, backend):
    serve(backend, LENIENT)
    proxy = await start(main={"dialect": "ollama-native"}, rules=[{"defaults": {"num_ctx": 9000}}])
    await proxy.ask(keep_alive="1h")
    loading = {(probe.json["options"]["num_ctx"], probe.json["keep_alive"]) for probe in backend.probes}
    assert loading == {(9000, "1h")}


@pytest.mark.parametrize(
    "template", ["{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "{{ 'a' * 2**33 }}"]
)
async def test_a_published_template_cannot_hold_the_proxy(spawn, configure, backend, template):
    serve(backend, template)
    proxy = await spawn("serve", "--config", configure({"dialect": "xinference"}))
    assert (await proxy.ask()).answer.content == "Hello"
    proxy.process.terminate()
    assert await asyncio.wait_for(proxy.process.wait(), 20) == 0


@pytest.mark.parametrize("stream", [True, False])
async def test_llama_servers_counts_for_each_choice_are_summed(start, backend, stream):
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12}}
    backend.plays(*(one for at in range(4) for one in (chunk({"content": "a"}, "length", index=at), usage)), DONE)
    proxy = await start(main={"dialect": "llamacpp"})
    reply = await proxy.ask(n=4, stream=stream, stream_options={"include_usage": True})
    assert reply.answer.usage == {"prompt_tokens": 7, "completion_tokens": 20, "total_tokens": 27}
    assert await proxy.metric("tokens_total", type="output") == 20


@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_large_picture_arrives_and_is_recorded_whole(proxy, backend, wrapped):
    picture = ("QUJD\n" if wrapped else "QUJD") * 1_000_000
    chat = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}]}
    ]
    record = proxy.record(await proxy.ask(messages=chat))
    assert json.loads(backend.posts[-1].body)["messages"] == record.request["messages"] == chat


@pytest.mark.parametrize(("counted", "cut"), [(2040, True), (2039, False)])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_prompt_that_xinference_cuts_is_an_error(start, backend, counted, cut, stream):
    backend.pages["/v1/models"]["data"] = [{"id": "m", "context_length": 2048}]
    usage = {"prompt_tokens": counted, "completion_tokens": 1, "total_tokens": counted + 1}
    backend.plays(text("Hi", "stop") | {"usage": usage}, DONE)
    error = (await (await start(main={"dialect": "xinference"})).ask(stream=stream)).answer.error
    assert (error and error["code"]) == ("context_length_exceeded" if cut else None)
