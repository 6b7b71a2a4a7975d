"""Every turn ends in a valid call, a real answer or an honest error."""

import json

import pytest

from samestream.journal.reading.training import chat_lines
from tests.exchange.attempts.test_resuming import recomputed, replicas, start_with  # noqa: F401
from tests.support.backend import DONE, USAGE, chunk, says, text
from tests.support.offline import HI, however_cut, outgoing, tools
from tests.support.protocols import messages, responses

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
STRICT = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]
COUNTED = chunk() | {"choices": [], "usage": USAGE}


def calls(arguments, name="f"):
    return chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}]})


def thinks(thought, *rest):
    return [chunk({"reasoning_content": thought}), *rest, chunk(finish="stop"), COUNTED, DONE]


@pytest.fixture
def turns(start_with):  # noqa: F811
    return lambda *scripts, dialect="transformers", **config: start_with(*scripts, main={"dialect": dialect}, **config)


@pytest.fixture
def asked(replicas):  # noqa: F811
    return replicas.asked


@pytest.mark.parametrize(
    ("written", "name", "arguments"),
    [
        ('<tool_call>{"name": "READ", "arguments": {}}</tool_call>', "Read", "{}"),
        ('{"name": "read", "arguments": {"a": 1}}', "Read", '{"a": 1}'),
        ('<tool_call>{"name": "Read", "arguments": {"a": 1}</tool_call>', "Read", '{"a": 1}'),
        ("<tool_call>{'name': 'Read', 'arguments': {'a': True,}}</tool_call>", "Read", '{"a": true}'),
        ('<tool_call>{"name": "Read", "arguments": {"a": }}</tool_call>', "Read", '{"a": }'),
        ('<tool_call>{"name": "Read", "arguments": {"a": "b}}</tool_call>', "Read", '{"a": "b}'),
        ("<tool_call>patch\n<arg_key>a</arg_key><arg_value>b</arg_value></tool_call>", "patch", '{"a": "b"}'),
    ],
)
def test_a_call_with_a_slip_is_still_a_call(written, name, arguments):
    answer = however_cut(written, tools=tools("Read"))
    assert (answer.content, answer.calls, answer.finish_reason) == ("", [(name, arguments)], "tool_calls")


@pytest.mark.parametrize(
    ("written", "content"),
    [
        ('Sure: {"n": 1}. See [1].', '{"n": 1}'),
        ('{"n": 1}\nAnything else?', '{"n": 1}'),
        (' {"n": 1, "s": "}\\""}\n', ' {"n": 1, "s": "}\\""}\n'),
        ('{"n": 1}' + " " * 600 + "x", '{"n": 1}'),
    ],
)
def test_json_is_taken_out_of_its_surroundings(written, content):
    assert however_cut(written, response_format=FORMAT).content == content


@pytest.mark.parametrize("written", ['Either {"n": 1} or {"n": 2}', 'So: {"a": {"n": 1}'])
def test_json_with_several_readings_is_not_guessed(written):
    assert however_cut(written, response_format=FORMAT, rules=[{"enforce": False}]).content == written


async def test_the_client_gets_one_turn_and_the_record_every_try(turns, asked):
    proxy = await turns(thinks("First", text('{"n": "x"}')), thinks("Second", text('{"n": 1}')), mode="pin")
    reply = await proxy.ask(stream=True, response_format=FORMAT, max_tokens=9, stream_options={"include_usage": True})
    assert (reply.answer.reasoning, reply.answer.content) == ("First", '{"n": 1}')
    assert reply.answer.usage == {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
    assert asked[1]["max_tokens"] == 7 and asked[1]["messages"][-2]["content"] == '{"n": "x"}'
    assert 'at `n`, "x" is not of type "integer"' in asked[1]["messages"][-1]["content"]
    record = proxy.record(reply)
    assert [(one.way, bool(one.defect)) for one in record.attempts] == [("first", True), ("ask_again", False)]
    assert (record.flags, record.pinned, recomputed(record)) == ([], True, record.response["choices"])
    assert await proxy.metric("tokens_total", type="input") == record.spent["prompt_tokens"] == 6


@pytest.mark.parametrize(
    ("fields", "config", "requests", "error"),
    [
        ({}, {}, 3, True),
        ({"max_tokens": 4}, {}, 2, True),
        ({"stream": True}, {"dialect": "vllm"}, 1, True),
        ({"n": 2}, {"dialect": "vllm"}, 1, True),
        ({}, {"rules": [{"enforce": False}]}, 1, False),
    ],
    ids=["twice at most", "token limit", "already streamed", "several choices", "turned off"],
)
async def test_when_the_proxy_stops_asking(turns, asked, fields, config, requests, error):
    proxy = await turns(*[says("{}")] * 3, **config)
    record = proxy.record(await proxy.ask(response_format=FORMAT, **fields))
    assert (len(asked), record.flags, chat_lines(record)) == (requests, ["schema_mismatch"], [])
    assert (record.error or {}).get("code") == ("invalid_output" if error else None)


async def test_a_server_that_broke_a_streamed_promise_is_not_trusted_again(turns):
    proxy = await turns(says("{}"), says("{}"), says('{"n": 1}'), dialect="openai")
    first, second = [(await proxy.ask(stream=True, response_format=FORMAT)).answer for _ in range(2)]
    assert (first.error["code"], second.content) == ("invalid_output", '{"n": 1}')


async def test_a_cut_answer_is_not_asked_again(turns, asked):
    answer = (await (await turns(says('{"n"', finish="length"))).ask(stream=True, response_format=FORMAT)).answer
    assert (answer.content, answer.finish_reason, len(asked)) == ('{"n"', "length", 1)


async def test_the_second_try_uses_the_servers_constraint(turns, asked):
    right = [text("Again."), calls('{"n": 1}'), chunk(finish="stop"), DONE]
    proxy = await turns(
        [text("Looking."), calls("{}"), chunk(finish="stop"), DONE], right, says("No"), says('{"n": 2}'), dialect="vllm"
    )
    answer = (await proxy.ask(stream=True, tools=STRICT)).answer
    assert (answer.content, answer.calls, answer.finish_reason) == ("Looking.", [("f", '{"n": 1}')], "tool_calls")
    assert asked[1]["tool_choice"] == {"type": "function", "function": {"name": "f"}}
    assert [await proxy.metric("tool_calls_total", result=one) for one in ("valid", "schema_mismatch")] == [1, 1]
    assert (await proxy.ask(stream=True, tools=STRICT, response_format=FORMAT)).answer.content == '{"n": 2}'
    assert ("response_format" in asked[2], asked[3]["response_format"]) == (False, FORMAT)


@pytest.mark.parametrize(("dialect", "offered"), [("llamacpp", STRICT), ("xinference", tools(f=SCHEMA))])
async def test_arguments_that_need_no_holding_stream(start, backend, dialect, offered):
    backend.script = None
    proxy = await start(main={"dialect": dialect}, timeouts={"keep_alive": 0.05})
    async with proxy.open(stream=True, tools=offered) as response:
        request = await backend.next()
        request.begin()
        await request.send(calls('{"s": "early'))
        await response.content.readuntil(b"early")


async def test_a_schema_that_cannot_be_checked_is_named(proxy, backend):
    backend.plays(*says("{}"))
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": "#/$defs/gone"}}}
    assert (await proxy.ask(response_format=wanted)).headers["x-samestream-ignored"] == "response_format.schema"


async def test_a_dead_turn_is_continued_where_the_server_can(turns, asked):
    proxy = await turns(thinks("I should add."), says("Nine."), dialect="vllm")
    reply = await proxy.ask(stream=True)
    assert (reply.answer.reasoning, reply.answer.content) == ("I should add.", "Nine.")
    assert asked[1]["messages"] == [*HI, {"role": "assistant", "content": "<think>\nI should add.\n</think>\n\n"}]
    record = proxy.record(reply)
    assert (record.flags, "finish_thought" in record.repairs, recomputed(record)) == (
        [],
        True,
        record.response["choices"],
    )


async def test_a_refused_continuation_becomes_a_question(turns, asked):
    proxy = await turns(thinks("I should add."), 400, says("Nine."), dialect="vllm")
    assert (await proxy.ask()).answer.content == "Nine."
    assert [message["role"] for message in asked[2]["messages"]] == ["user", "assistant", "user"]


async def test_a_loop_in_the_thinking_is_cut_and_finished(turns):
    looping = [chunk({"reasoning_content": "Wait, let me check. "})] * 500
    answer = (await (await turns([*looping, chunk(finish="length"), DONE], says("Nine."))).ask(stream=True)).answer
    assert (answer.content, answer.finish_reason) == ("Nine.", "stop") and len(answer.reasoning) < 1200


@pytest.mark.parametrize("second", [thinks("Still thinking."), 400], ids=["dead again", "refused"])
async def test_a_turn_that_stays_dead_is_flagged(turns, asked, second):
    proxy = await turns(thinks("Hm."), second)
    reply = await proxy.ask(stream=True)
    assert (reply.answer.reasoning, reply.answer.content, reply.answer.error, len(asked)) == ("Hm.", "", None, 2)
    assert proxy.record(reply).flags == ["empty"]


def refusing(backend, holding, message, status=400):
    def script(request):
        if holding in json.dumps(request.json):
            return request.reply({"error": {"message": message}}, status)
        return request.stream(*says('{"n": 1}'))

    backend.script = script


RESULT = [
    *HI,
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    },
    {
        "role": "tool",
        "tool_call_id": "c",
        "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}],
    },
]
ODD = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA | {"minProperties": 1}}}


@pytest.mark.parametrize(
    ("holding", "message", "fields", "rule"),
    [
        ('"tools":', "registry/m does not support tools", {"tools": tools("f")}, "describe_tools"),
        ('"tools":', "Only ['qwen-chat'] support tool calls", {"tools": tools("f")}, "describe_tools"),
        (
            '"tool_calls"',
            "Template error: Tool call IDs should be alphanumeric",
            {"messages": RESULT},
            "tool_turns_as_text",
        ),
        ("image_url", "m is not a multimodal model", {"messages": RESULT}, "note_pictures"),
        ('"minProperties": 1', "features not supported by xgrammar", {"response_format": ODD}, "simplify_schemas"),
    ],
)
async def test_a_refusal_is_learned_once(proxy, backend, holding, message, fields, rule):
    refusing(backend, holding, message, 500)
    for _ in range(2):
        reply = await proxy.ask(**fields)
        assert reply.status == 200 and rule in reply.headers["x-samestream-fitted"]
    assert len(backend.posts) == 3
    await proxy.ask(model="other", **fields)
    assert len(backend.posts) == 5


async def test_a_schema_that_no_grammar_takes_is_checked_by_the_proxy(proxy, backend):
    refusing(backend, "response_format", "failed to parse grammar")
    assert (await proxy.ask(response_format=ODD)).answer.content == '{"n": 1}'
    assert len(backend.posts) == 3


@pytest.mark.parametrize("dialect", ["llamacpp", "ollama", "llama-cpp-python"])
def test_schemas_that_break_llama_cpps_grammar_are_simplified(dialect):
    odd = {
        "a": {"pattern": "^(?=x)"},
        "b": {"maxLength": 5000},
        "c": {"$ref": "#/no"},
        "d": True,
        "e": {"properties": []},
    }
    plain = {"a": {"description": "(pattern: ^(?=x))"}, "b": {"description": "(maxLength: 5000)"}, "c": {}, "d": {}}
    plain["e"] = {"properties": {}}
    sent = outgoing(dialect, tools=tools(f={"properties": odd})).body
    assert sent["tools"][0]["function"]["parameters"] == {"properties": plain}
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"properties": odd}}}
    assert json.dumps(plain) in json.dumps(outgoing(dialect, response_format=wanted).body["response_format"])


def test_gemma_4_gets_single_types():
    sent = outgoing("vllm", model="gemma-4-9b", tools=tools(f={"properties": {"a": {"type": ["null", "string"]}}})).body
    assert sent["tools"][0]["function"]["parameters"]["properties"]["a"]["type"] == "string"


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_a_last_assistant_turn_is_continued(dialect):
    sent = outgoing(dialect, messages=[*HI, {"role": "assistant", "content": "So"}]).body
    assert (sent["continue_final_message"], sent["add_generation_prompt"]) == (True, False)


async def test_a_suffix_without_fill_in_tokens_is_refused(start, backend):
    reply = await (await start(main={"dialect": "vllm"})).ask(prompt="a", suffix="b")
    assert (reply.status, reply.json["error"]["param"], backend.posts) == (400, "suffix", [])


async def test_a_messages_client_gets_a_mended_call(proxy, backend):
    backend.plays(calls('{"n": 1,}'), chunk(finish="tool_calls"), DONE)
    reply = await messages(proxy, tools=[{"name": "f", "input_schema": SCHEMA}])
    assert reply.json["content"][0]["input"] == {"n": 1}


async def test_codexs_newer_items(proxy, backend):
    backend.plays(calls("{}", "shell__run"), chunk(finish="tool_calls"), DONE)
    space = {"type": "namespace", "name": "shell", "tools": [{"type": "function", "name": "run"}]}
    note = {
        "type": "agent_message",
        "author": "/root",
        "content": [{"type": "encrypted_content", "encrypted_content": "Go"}],
    }
    reply = await responses(proxy, input=[{"type": "additional_tools", "role": "developer", "tools": [space]}, note])
    assert (reply.json["output"][0]["namespace"], reply.json["output"][0]["name"]) == ("shell", "run")
    assert backend.posts[0].json["messages"][0]["content"][1]["text"] == "Go"


@pytest.mark.parametrize("journal_config", [{"bodies": False}, {"redact": ["Secret"]}])
async def test_a_defects_reason_is_as_private_as_the_answer(turns, journal_config):
    proxy = await turns(says('{"n": "Secret"}'), says('{"n": 1}'), journal=journal_config)
    assert "Secret" not in json.dumps(proxy.record(await proxy.ask(response_format=FORMAT)).to_json())


def test_a_channel_call_that_the_token_limit_cut_stays_text():
    written = '<|channel|>commentary to=functions.f<|message|>{"a": "b'
    answer = however_cut(written, finish="length", model="gpt-oss", tools=tools("f"))
    assert (answer.content, answer.calls) == (written, [])


async def test_a_server_that_refuses_to_continue_begins_a_new_turn(start, backend):
    proxy, messages = await start(main={"dialect": "vllm"}), [*HI, {"role": "assistant", "content": "Hello."}]
    refusing(backend, "continue_final_message", "It does not support continuing a final message.")
    reply = await proxy.ask(messages=messages)
    assert reply.status == 200 and "prefill" in reply.headers["x-samestream-ignored"]
    assert (await proxy.ask(messages=messages, continue_final_message=True)).status == 400
