import json

import openai
import pytest

from tests.support.backend import DONE, chunk, says, text
from tests.support.protocols import PIXEL, WEATHER, call, ending, named_events, read_response, responses
from tests.support.proxy import command_beside

FUNCTION = {"type": "function", "name": "weather", "parameters": WEATHER}
AGENTS = {"type": "namespace", "name": "agents", "description": "Helpers.", "tools": [FUNCTION | {"name": "spawn"}]}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}}


def user(content):
    return {"role": "user", "content": content}


def wire_call(identity, name, arguments):
    return {"id": identity, "type": "function", "function": {"name": name, "arguments": arguments}}


DESCRIBED = f"Your answer must be JSON that fits this schema, with no other text:\n{json.dumps(WEATHER)}"


async def test_items_become_messages(start, backend):
    proxy = await start(rules=[{"enforce": False}])
    picture = {"type": "input_image", "image_url": PIXEL, "detail": "auto"}
    reply = await responses(
        proxy,
        instructions="Be brief.",
        max_output_tokens=7,
        text={"format": {"type": "json_schema", "name": "w", "schema": WEATHER, "strict": True}},
        reasoning={"effort": "low"},
        input=[
            {"role": "developer", "content": [{"type": "input_text", "text": "Rules"}]},
            {"type": "message", "id": "new-each-run"} | user([{"type": "input_text", "text": "Look"}, picture]),
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
            {"role": "assistant", "content": [{"type": "output_text", "text": "I will"}]},
            {"type": "function_call", "call_id": "a", "name": "spawn", "namespace": "agents", "arguments": "{}"},
            {"role": "assistant", "content": " look."},
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "é\n"},
            {"type": "function_call_output", "call_id": "a", "output": [picture]},
            {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
        ],
    )
    sent, shown = backend.posts[-1].json, {"type": "image_url", "image_url": {"url": PIXEL}}
    calls = [wire_call("a", "agents__spawn", "{}"), wire_call("b", "patch", '{"input": "é\\n"}')]
    assert sent["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": f"Rules\n\n{DESCRIBED}"},
        user([{"type": "text", "text": "Look"}, shown]),
        {"role": "assistant", "content": "I will look.", "reasoning_content": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "(attached to the next message)", "name": "agents__spawn"},
        {"role": "tool", "tool_call_id": "b", "content": "Done", "name": "patch"},
        user([shown]),
    ]
    assert (sent["max_tokens"], sent["reasoning_effort"], sent["temperature"]) == (7, "low", 0)
    assert sent["response_format"]["json_schema"] == {"name": "w", "schema": WEATHER, "strict": True}
    response = openai.types.responses.Response.model_validate(reply.json)
    assert (response.output_text, response.usage.total_tokens, response.instructions) == ("Hello", 5, "Be brief.")
    record = proxy.record(reply)
    assert record.request["instructions"] == "Be brief." and record.resolved["messages"][2:4] == sent["messages"][2:4]
    assert await proxy.metric("requests_total", route="/v1/responses", outcome="ok") == 1


@pytest.mark.parametrize("stream", [True, False])
async def test_tools_are_flattened_and_restored(proxy, backend, stream):
    calls = [call(0, "agents__spawn", "{}"), call(1, "patch", '{"input": "*** Begin\\n"}'), call(2, "spawn", "{}")]
    backend.plays(*calls, *ending())
    tools = [FUNCTION, AGENTS, PATCH, {"type": "web_search"}, {"type": "tool_search"}]
    bookkeeping = {"store": False, "include": ["reasoning.encrypted_content"], "client_metadata": {"run": "1"}}
    reply = await responses(proxy, tools=tools, stream=stream, **bookkeeping)
    sent = backend.posts[-1].json
    functions = {tool["function"]["name"]: tool["function"] for tool in sent["tools"]}
    assert list(functions) == ["weather", "agents__spawn", "patch"] and not sent.keys() & bookkeeping.keys()
    assert "start: X" in functions["patch"]["description"]
    assert set(reply.headers["x-samestream-ignored"].split(",")) == {"web_search", "tool_search", *bookkeeping}
    nested, custom, bare = (read_response(reply.data) if stream else reply.json)["output"]
    assert (nested["name"], nested["namespace"]) == (bare["name"], bare["namespace"]) == ("spawn", "agents")
    assert (custom["type"], custom["input"], custom["call_id"]) == ("custom_tool_call", "*** Begin\n", "call_1")


async def test_hosted_tools_that_may_not_be_called_leave_no_trace(proxy, backend):
    await responses(proxy, tools=[{"type": "web_search"}], tool_choice="none", parallel_tool_calls=True)
    assert not backend.posts[-1].json.keys() & {"tools", "tool_choice", "parallel_tool_calls"}


async def test_tool_choices(proxy, backend):
    await responses(proxy, tools=[FUNCTION, PATCH], tool_choice={"type": "custom", "name": "patch"})
    assert backend.posts[-1].json["tool_choice"] == {"type": "function", "function": {"name": "patch"}}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weather"}]}
    await responses(proxy, tools=[FUNCTION, PATCH], tool_choice=allowed)
    assert (len(backend.posts[-1].json["tools"]), backend.posts[-1].json["tool_choice"]) == (1, "required")


async def test_the_event_sequence(proxy, backend):
    backend.plays(chunk({"reasoning_content": "Hm"}), text("Hi"), call(0, "weather", "{}"), *ending())
    reply = await responses(proxy, stream=True, tools=[FUNCTION])
    part = ["output_item.added", "content_part.added", "{}.delta", "{}.done", "content_part.done", "output_item.done"]
    assert [event["type"].removeprefix("response.") for event in named_events(reply.data)] == [
        *("created", "in_progress"),
        *(name.format(kind) for kind in ("reasoning_text", "output_text") for name in part),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]


async def test_a_cut_off_call_is_incomplete(proxy, backend):
    backend.plays(call(0, "weather", '{"ci'), chunk(finish="length"), DONE)
    response = read_response((await responses(proxy, stream=True, tools=[FUNCTION])).data)
    assert (response["incomplete_details"], response["usage"]) == ({"reason": "max_output_tokens"}, None)
    assert response["status"] == response["output"][0]["status"] == "incomplete"


async def test_a_failure_keeps_the_text_and_finishes_no_item(proxy, backend):
    backend.plays(text("Half"), {"error": {"message": "The prompt is too long"}})
    reply = await responses(proxy, stream=True)
    response = read_response(reply.data)
    assert response["error"] == {"code": "context_length_exceeded", "message": "The prompt is too long"}
    assert response["output"][0]["content"][0]["text"] == "Half" and b"output_item.done" not in reply.data
    whole = await responses(proxy)
    assert (whole.status, whole.json["partial"]["output"][0]["content"][0]["text"]) == (400, "Half")


async def test_keep_alive_is_an_event(start, backend):
    proxy, backend.script = await start(timeouts={"keep_alive": "20ms"}), None
    async with proxy.session.post(
        f"{proxy.url}/v1/responses", json={"model": "m", "input": "Hi", "stream": True}
    ) as raw:
        data = b""
        while data.count(b"event: response.in_progress") < 3:
            data += await raw.content.readany()
        await (await backend.next()).stream(*says("Hi"))
        assert read_response(data + await raw.read())["status"] == "completed"


async def test_logprobs_and_refusals(proxy, backend):
    scores = {"content": [{"token": "Hi", "logprob": -1.0}]}
    backend.plays(chunk({"content": "Hi"}, logprobs=scores), chunk({"refusal": "No"}), *ending())
    reply = await responses(proxy, stream=True, include=["message.output_text.logprobs"])
    said, refused = openai.types.responses.Response.model_validate(read_response(reply.data)).output
    assert backend.posts[-1].json["logprobs"] is True
    assert (said.content[0].logprobs[0].bytes, refused.content[0].refusal) == ([72, 105], "No")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": 3}, "input"),
        ({"input": ["Hi"]}, "input[0]"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}]}, "input[0].type"),
        ({"input": [{"type": "function_call", "name": "f", "arguments": "{}"}]}, "input[0].call_id"),
        ({"input": [user([{"type": "input_image", "file_id": "f"}])]}, "input[0].content[0].file_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"background": True}, "background"),
        ({"max_output_tokens": "9"}, "max_output_tokens"),
        ({"tools": [FUNCTION, FUNCTION]}, "tools[1].name"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    ],
)
async def test_mistakes_name_their_place(proxy, backend, fields, param):
    reply = await responses(proxy, **fields)
    assert (reply.status, reply.json["error"]["param"], reply.headers["x-should-retry"]) == (400, param, "false")
    assert not backend.posts


async def test_previous_response_brings_history_but_not_instructions(proxy, backend):
    backend.plays(chunk({"reasoning_content": "Hm"}), call(0, "weather", "{}"), *ending())
    first = await responses(proxy, instructions="Old", tools=[FUNCTION])
    backend.plays(*says("Sunny"))
    result = [{"type": "function_call_output", "call_id": "call_0", "output": "21"}]
    second = await responses(proxy, previous_response_id=first.json["id"], input=result)
    await responses(proxy, previous_response_id=second.json["id"], instructions="New", input="Thanks")
    called = {"content": None, "reasoning_content": "Hm", "tool_calls": [wire_call("call_0", "weather", "{}")]}
    assert backend.posts[-1].json["messages"] == [
        {"role": "system", "content": "New"},
        user("Hi"),
        {"role": "assistant"} | called,
        {"role": "tool", "tool_call_id": "call_0", "content": "21", "name": "weather"},
        {"role": "assistant", "content": "Sunny"},
        user("Thanks"),
    ]


async def test_references_equal_the_items_themselves(proxy, backend):
    thought = chunk({"reasoning_content": "Hm"})
    backend.plays(thought, text("One"), call(0, "weather", "{}"), text(" two"), call(1, "weather", "{}"), *ending())
    items = read_response((await responses(proxy, stream=True, tools=[FUNCTION])).data)["output"]
    references = [{"type": "item_reference", "id": item["id"]} for item in items]
    inline, referred = [await responses(proxy, input=[user("Hi"), *turn, user("More")]) for turn in (items, references)]
    assert backend.posts[-1].json == backend.posts[-2].json and len(items) == 5
    assert backend.posts[-1].json["messages"][1]["content"] == "One two"
    assert inline.headers["x-samestream-fingerprint"] == referred.headers["x-samestream-fingerprint"]


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({}, "another"),
        ({}, None),
        ({"auth": {"keys": {"a": "mine-0123456789", "b": "another-0123456789"}}}, "another-0123456789"),
        ({"journal": {"url": "off"}}, "mine-0123456789"),
        ({"journal": {"bodies": False}}, "mine-0123456789"),
        ({"journal": {"redact": ["Hello"]}}, "mine-0123456789"),
    ],
)
async def test_history_that_is_not_ones_own_or_not_whole_is_refused(start, backend, config, key):
    proxy = await start(**config)
    first = (await responses(proxy, {"authorization": "Bearer mine-0123456789"})).json
    headers = {"authorization": f"Bearer {key}"} if key else {}
    for fields, code in (
        ({"previous_response_id": first["id"]}, "previous_response_not_found"),
        ({"input": [{"id": first["output"][0]["id"]}]}, "item_not_found"),
    ):
        reply = await responses(proxy, headers, **fields)
        assert (reply.status, reply.json["error"]["code"]) == (400, code)
    assert len(backend.posts) == 1


async def test_only_a_whole_id_of_a_response_resolves(proxy):
    own, chat = (await responses(proxy)).json["id"], (await proxy.ask()).id
    for guess in (own[:-1], "resp_", f"resp_{chat}", "resp_\0"):
        assert (await responses(proxy, previous_response_id=guess)).status == 400, json.dumps(guess)


async def test_a_response_is_retrieved_listed_and_deleted_by_its_owner_alone(proxy, clients):
    (client, _), (stranger, _) = await clients(proxy), await clients(proxy, "another-key")
    made = await client.responses.create(model="m", input=[user(word) for word in "abc"])
    got = await client.responses.retrieve(made.id)
    assert got.model_dump(exclude={"completed_at"}) == made.model_dump(exclude={"completed_at"})
    items = client.responses.input_items.list(made.id, limit=2)
    assert [item.content[0].text async for item in items] == ["c", "b", "a"]
    for attempt in (stranger.responses.retrieve, stranger.responses.delete):
        with pytest.raises(openai.NotFoundError):
            await attempt(made.id)
    await client.responses.delete(made.id)
    with pytest.raises(openai.NotFoundError):
        await client.responses.retrieve(made.id)
    with pytest.raises(openai.BadRequestError, match="is not among your exchanges"):
        await client.responses.create(model="m", input="More", previous_response_id=made.id)
    assert (await command_beside("log", "list", "--journal", proxy.journal)).returncode == 0


async def test_input_tokens_are_counted(start, backend, clients):
    backend.script = lambda request: request.reply({"tokens": [1, 2, 3]})
    client, _ = await clients(await start(main={"dialect": "vllm"}))
    counted = await client.responses.input_tokens.count(model="m", input="Hi")
    assert (counted.object, counted.input_tokens, backend.posts[-1].path) == ("response.input_tokens", 3, "/tokenize")
