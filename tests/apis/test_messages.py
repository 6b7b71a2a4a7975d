import json

import anthropic
import pytest

from tests.support.backend import DONE, chunk, says, text
from tests.support.protocols import PIXEL, WEATHER, call, ending, messages, read_message

TOOL = {"name": "weather", "description": "Now.", "input_schema": WEATHER}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL.partition(",")[2]}}
COUNT = "/v1/messages/count_tokens"


def turn(role, *blocks):
    return {"role": role, "content": list(blocks)}


def known(fields):
    return {name: value for name, value in fields.items() if value is not None}


async def test_blocks_become_messages(start, backend):
    proxy = await start(rules=[{"enforce": False}])
    thought = {"type": "thinking", "thinking": "Hm", "signature": ""}
    use = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Zürich"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "No"}, PICTURE]}
    page = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Page"}}
    reply = await messages(
        proxy,
        {"x-api-key": "secret-key"},
        system=[{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        messages=[
            turn("user", PICTURE),
            turn("assistant", thought, use),
            turn("user", result | {"is_error": True}, page),
        ],
        tools=[TOOL, {"type": "web_search_20250305", "name": "web_search"}],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
        output_config={"format": {"type": "json_schema", "schema": WEATHER}},
        metadata={"user_id": "u"},
    )
    sent, shown = backend.posts[-1].json, {"type": "image_url", "image_url": {"url": PIXEL}}
    called = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Zürich"}'}}
    assert proxy.record(reply).resolved["response_format"]["json_schema"]["schema"] == WEATHER
    assert sent["messages"][0]["content"].startswith("Be brief.\n\nYour final answer")
    assert sent["messages"][1:] == [
        turn("user", shown),
        {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "a", "content": "Error: No", "name": "weather"},
        turn("user", shown),
        {"role": "user", "content": "Page"},
    ]
    function = {"name": "weather", "description": "Now.", "parameters": WEATHER}
    assert sent["tools"] == [{"type": "function", "function": function}]
    assert (sent["tool_choice"], sent["parallel_tool_calls"], sent["max_tokens"]) == ("required", False, 9)
    assert not sent.keys() & {"response_format", "metadata"}
    assert backend.posts[-1].headers["authorization"] == "Bearer secret-key"
    assert reply.headers["x-samestream-ignored"] == "metadata,cache_control,web_search"
    message = anthropic.types.Message.model_validate(reply.json)
    assert (message.content[0].text, message.stop_reason, message.usage.input_tokens) == ("Hello", "end_turn", 3)


async def test_interleaved_calls_become_blocks_in_a_row(proxy, backend):
    first, second = call(0, "weather", '{"city":'), call(1, "weather", '{"city":')
    backend.plays(first, second, text("Hi"), call(1, None, '"B"}'), call(0, None, '"A"}'), *ending())
    blocks, last = read_message((await messages(proxy, stream=True, tools=[TOOL])).data)
    assert blocks == [("tool_use", '{"city":"A"}'), ("tool_use", '{"city":"B"}'), ("text", "Hi")]
    assert (last["delta"]["stop_reason"], known(last["usage"])) == ("tool_use", {"input_tokens": 3, "output_tokens": 2})


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("dialect", "events", "sent", "stop"),
    [
        ("openai", says("One E", "ND two"), None, "END"),
        ("openai", says("One \nUser:"), None, None),
        ("openai", says("One "), None, None),
        ("vllm", [text("One "), chunk(finish="stop", stop_reason="END"), DONE], ["X", "END", "\nUser:"], "END"),
        ("vllm", [chunk({"content": "One "}, "stop", stop_reason=2), DONE], ["X", "END", "\nUser:"], None),
    ],
)
async def test_the_matched_stop_sequence(start, backend, dialect, events, sent, stop, stream):
    proxy = await start(main={"dialect": dialect}, rules=[{"stop": ["\nUser:"]}], mode="pin")
    backend.plays(*events)
    for source in ("live", "journal"):
        reply = await messages(proxy, stop_sequences=["X", "END"], stream=stream)
        told = read_message(reply.data)[1]["delta"] if stream else reply.json
        assert (told["stop_reason"], told["stop_sequence"]) == ("stop_sequence" if stop else "end_turn", stop)
        assert reply.headers["x-samestream-source"] == source
    assert backend.posts[-1].json.get("stop") == sent


async def test_unknown_counts_are_estimated_only_on_the_wire(proxy, backend):
    backend.plays(text("Hi"), chunk(finish="length"), DONE)
    reply = await messages(proxy)
    assert (known(reply.json["usage"]), reply.json["stop_reason"]) == (
        {"input_tokens": 10, "output_tokens": 1},
        "max_tokens",
    )
    assert proxy.record(reply).usage is None and "usage" not in proxy.record(reply).response


@pytest.mark.parametrize("arguments", ['{"city": "Par', "[1]", "Paris"])
async def test_broken_arguments_never_become_an_empty_input(start, backend, arguments):
    proxy = await start(mode="pin")
    backend.plays(call(0, "weather", arguments), *ending("tool_calls"))
    streamed, whole = [await messages(proxy, tools=[TOOL], stream=stream) for stream in (True, False)]
    ((kind, written),) = read_message(streamed.data)[0]
    assert (kind, {key: value for key, value in json.loads(written).items() if value}) == (
        "tool_use",
        {"INVALID_JSON": arguments},
    )
    assert (whole.json["content"][0]["input"], whole.json["stop_reason"]) == ({"INVALID_JSON": arguments}, "tool_use")
    assert (proxy.record(streamed).flags, proxy.record(streamed).pinned) == (["invalid_json"], False)
    backend.plays(call(0, "weather", arguments), *ending("length"))
    cut = (await messages(proxy, tools=[TOOL])).json
    assert (cut["stop_reason"], cut["content"]) == (
        "max_tokens",
        [{"type": "text", "text": arguments, "citations": None}],
    )


async def test_long_numbers_in_arguments_keep_their_digits(proxy, backend):
    backend.plays(call(0, "weather", f'{{"city": {10**30 + 1}}}'), *ending())
    assert (await messages(proxy, tools=[TOOL])).json["content"][0]["input"] == {"city": 10**30 + 1}


async def test_keep_alive_is_a_ping(start, backend):
    proxy, backend.script = await start(timeouts={"keep_alive": "20ms"}), None
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    async with proxy.session.post(f"{proxy.url}/v1/messages", json=body) as raw:
        data = b""
        while data.count(b"event: ping") < 2:
            data += await raw.content.readany()
        await (await backend.next()).stream(*says("Hi"))
        assert read_message(data + await raw.read())[0] == [("text", "Hi")]


@pytest.mark.parametrize(
    ("model", "thinking", "switch"),
    [
        ("qwen3-8b", "disabled", {"enable_thinking": False}),
        ("qwen3-8b", "enabled", None),
        ("deepseek-v3.1", "adaptive", {"thinking": True}),
        ("deepseek-r1", "disabled", None),
    ],
)
async def test_thinking_sets_the_models_own_switch(proxy, backend, model, thinking, switch):
    await messages(proxy, model=model, thinking={"type": thinking})
    assert backend.posts[-1].json.get("chat_template_kwargs") == switch and "thinking" not in backend.posts[-1].json


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"messages": []}, "`messages`"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "`messages[0].role`"),
        ({"messages": [turn("user", {"type": "video"})]}, "`messages[0].content[0].type`"),
        ({"messages": [turn("user", {"type": "image", "source": {"type": "file"}})]}, "content[0].source.type`"),
        ({"stop_sequences": [1]}, "`stop_sequences`"),
        ({"tools": [{"name": "f"}]}, "`tools[0].input_schema`"),
        ({"tool_choice": {"type": "tool", "name": "f"}}, "`tool_choice.name`"),
        ({"thread": {"type": "create"}}, "threads"),
    ],
)
async def test_mistakes_name_their_place(proxy, fields, named):
    reply = await messages(proxy, **fields)
    assert (reply.status, reply.json["type"], reply.json["error"]["type"]) == (400, "error", "invalid_request_error")
    assert named in reply.json["error"]["message"]


async def test_every_error_has_anthropics_shape(start):
    proxy = await start(auth={"keys": {"app": "right-0123456789"}})
    assert (await messages(proxy)).json["error"]["type"] == "authentication_error"
    twice = (await messages(proxy, {"x-api-key": "right-0123456789"}, "/v1/v1/messages")).json["error"]
    assert twice["type"] == "not_found_error" and "once too often" in twice["message"]


async def test_tokens_are_counted_by_the_backend_and_then_offline(start, backend, clients):
    backend.script = lambda request: request.reply({"tokens": [1, 2, 3]})
    asked = {"model": "m", "system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}], "tools": [TOOL]}
    for mode in ("live", "offline"):
        proxy = await start(main={"dialect": "vllm"}, mode=mode)
        assert (await (await clients(proxy))[1].messages.count_tokens(**asked)).input_tokens == 3
    (counted,) = backend.posts
    assert (counted.path, len(counted.json["messages"]), len(counted.json["tools"])) == ("/tokenize", 2, 1)
    assert await proxy.metric("requests_total", route=COUNT) == 1
    assert (await messages(proxy, path=COUNT)).json["error"]["details"] == {"error_code": "replay_miss"}


async def test_no_count_is_made_up(proxy):
    reply = await messages(proxy, path=COUNT)
    assert (reply.status, reply.json["error"]["details"]) == (400, {"error_code": "count_unsupported"})


async def test_cached_tokens_are_counted_apart(proxy, backend, clients):
    usage = {"prompt_tokens": 90, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 80}}
    backend.plays(text("Hi"), chunk(finish="stop"), {"choices": [], "usage": usage}, DONE)
    _, client = await clients(proxy)
    async with client.messages.stream(model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]) as stream:
        counts = (await stream.get_final_message()).usage
    assert (counts.input_tokens, counts.cache_read_input_tokens, counts.output_tokens) == (10, 80, 2)


async def test_an_overflow_has_the_words_on_which_claude_code_compacts(proxy, backend):
    backend.script = lambda request: request.reply({"error": "request exceeds the available context size"}, 400)
    assert (await messages(proxy)).json["error"]["message"].startswith("prompt is too long: request exceeds")


async def test_the_sdk_reads_the_model_list(proxy, clients):
    _, client = await clients(proxy)
    (model,) = [one async for one in client.models.list()]
    assert (model.type, model.display_name, model.created_at.year) == ("model", "m", 1970)
    assert await client.models.retrieve("m") == model
