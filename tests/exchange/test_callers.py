"""What one caller sends never changes what another gets."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.exchange.attempts.test_turns import FORMAT, RESULT
from tests.support.backend import DONE, chunk, says
from tests.support.offline import HI, tools
from tests.support.pictures import showing
from tests.support.proxy import command_beside
from tests.support.sessions import thoughts_sent
from tests.upstream.test_templates import render

ALICE, BOB = ({"authorization": f"Bearer {name}"} for name in ("alice", "bob"))
GOOD = {"type": "object", "properties": {"x": {"type": ["string", "null"], "format": "date"}}}
BAD = {"type": "object", "properties": {"x": {"pattern": "(?<=a)b"}}}
ANSWERED = [{"role": "assistant", "content": "Seen"}, *HI]
REFUSALS = {
    '"pattern": "(?<=a)b"': "Grammar error: look-around is not supported",
    '"tool_choice": "any"': "Invalid value for `tool_choice`: any! Only named tools are supported.",
    '"tool_choice": {': "tool_choice by name is not supported",
    '"name": "odd"': "the tool `odd` does not support tools",
    '"id": "too long"': "Tool call IDs should be nine letters",
    "base64,d2VicA": "this model does not support image/webp",
}
LONG_ID = json.loads(json.dumps(RESULT).replace('"c"', '"too long"'))
OPTIONS = {
    "tools": [tools(f=GOOD), tools(f=BAD), tools("f", "odd")],
    "tool_choice": ["auto", "required", "any", {"type": "function", "function": {"name": "f"}}],
    "response_format": [FORMAT, {"type": "json_schema", "json_schema": {"name": "a", "schema": BAD}}],
    "messages": [HI, RESULT, LONG_ID, showing(b"png", "Hi") + ANSWERED, showing(b"webp", "Hi") + ANSWERED],
    "stop": ["1"],
    "stream": [True],
}
requests = st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in OPTIONS.items()})


def refusal_of(body):
    return next((message for held, message in REFUSALS.items() if held in json.dumps(body)), None)


def fussy(request):
    if message := refusal_of(request.json):
        return request.reply({"error": {"message": message}}, 400)
    if request.json.get("tool_choice") == "required":
        return request.stream(chunk({"tool_calls": [{"index": 0, "function": {"name": "f"}}]}, "tool_calls"), DONE)
    return request.stream(*says('{"n": 1}'))


@pytest.mark.parametrize("first_caller", [ALICE, BOB], ids=["another key", "the same app"])
async def test_one_callers_request_never_changes_anothers(proxy, backend, first_caller):
    cases = []

    @settings(max_examples=120)
    @given(st.lists(requests, min_size=1, max_size=2), requests, st.sets(st.sampled_from(sorted(OPTIONS))))
    def draw(earlier, fields, shared):
        cases.append((earlier, fields | {name: one for name, one in earlier[0].items() if name in shared}))

    draw()
    backend.script = fussy

    async def sent_for(model, fields):
        backend.posts.clear()
        await proxy.ask(BOB, model=model, **fields)
        return backend.posts[0].json | {"model": None}

    for number, (earlier, fields) in enumerate(cases):
        alone = await sent_for(f"alone-{number}", fields)
        for other in earlier:
            await proxy.ask(first_caller, model=f"after-{number}", **other)
        assert await sent_for(f"after-{number}", fields) == alone or refusal_of(alone), (earlier, fields)


async def test_a_callers_own_mistake_gets_the_servers_answer(proxy, backend):
    backend.script = fussy
    reply = await proxy.ask(tools=tools("f"), tool_choice="any")
    assert (reply.status, len(backend.posts)) == (400, 1)


async def test_a_stop_string_does_not_end_streaming_for_others(proxy, backend):
    backend.plays(*says('{"n": 1}'))
    assert (await proxy.ask(stream=True, response_format=FORMAT, stop="1")).answer.error
    backend.script = None
    opening = asyncio.ensure_future(proxy.open(stream=True, response_format=FORMAT))
    request = await backend.next()
    request.begin()
    await request.send(chunk({"content": '{"early'}))
    async with asyncio.timeout(10), await opening as response:
        await response.content.readuntil(b"early")


@pytest.mark.parametrize(
    ("dialect", "spoiler"), [("llamacpp", {"headers": ALICE}), ("ollama-native", {"options": {"num_ctx": "x"}})]
)
async def test_one_callers_failed_probe_costs_no_other_the_template(start, backend, dialect, spoiler):
    def renders(request):
        if request.headers.get("authorization") == ALICE["authorization"]:
            return request.reply({"error": "Invalid key"}, 401)
        if b"num_ctx" in request.body:
            return request.reply({"error": "num_ctx must be a number"}, 400)
        prompt = render("{% for one in messages %}{{ one.content }}{% endfor %}", request.json)
        return request.reply({"prompt": prompt, "_debug_info": {"rendered_template": prompt}})

    backend.renders = renders
    proxy = await start(main={"dialect": dialect})
    await proxy.ask(**spoiler)
    assert proxy.record(await proxy.ask(BOB)).template["source"] == "backend"


def user(said):
    return {"role": "user", "content": said}


def system(said):
    return {"role": "system", "content": said}


async def thinks_of(proxy, backend, secret, said, headers=None, **fields):
    """Returns the turn as a forgetful client sends it back."""
    backend.plays(chunk({"reasoning_content": secret}), chunk(said, "stop"), DONE)
    reply = await proxy.ask(headers, model="qwen3", **fields)
    return reply.json["choices"][0]["message"] | {"reasoning_content": None}


def call_with(call_id):
    return {"tool_calls": [{"index": 0, "id": call_id, "function": {"name": "pay", "arguments": "{}"}}]}


RANDOM = "call_9f3a77c01b2e"
PAY = tools("pay")
SESSION = {"x-session-id": "one"}


@pytest.mark.parametrize("where", [{}, {"url": "off"}], ids=["journal", "memory"])
@pytest.mark.parametrize(
    ("call_id", "headers", "later", "restored"),
    [
        (RANDOM, None, {"messages": [system("Alice"), user("I am Carol")]}, False),
        ("call_00000001", None, {"messages": [system("Carol"), *HI]}, False),
        (RANDOM, None, {"tools": tools(pay={"description": "Carol's account"})}, False),
        (RANDOM, None, {"tools": tools("other")}, False),
        (RANDOM, None, {"documents": [{"text": "Carol's file"}]}, False),
        (RANDOM, None, {"messages": [system("A minute later"), *HI]}, True),
        ("call_1", None, {"tools": tools("more", "pay")}, True),
        ("call_1", SESSION, {"messages": [user("A summary")], "tools": tools("other")}, True),
    ],
)
async def test_a_thought_stays_in_its_conversation(start, backend, where, call_id, headers, later, restored):
    proxy = await start(journal=where)
    first = {"messages": [system("Alice"), *HI], "tools": PAY, "documents": [{"text": "Alice's file"}]}
    turn = await thinks_of(proxy, backend, "PIN 4711", call_with(call_id), headers, **first)
    later = first | later
    await proxy.ask(headers, model="qwen3", **later | {"messages": [*later["messages"], turn, *HI]})
    assert list(filter(None, thoughts_sent(backend))) == ["PIN 4711"] * restored


async def test_equal_chats_with_other_tools_each_get_their_own_thought(proxy, backend):
    offered = {name: tools(pay={"description": name}) for name in ("Alice", "Bob")}
    for name, own in offered.items():
        turn = await thinks_of(proxy, backend, name, {"content": "Hello!"}, tools=own)
    for name, own in offered.items():
        await proxy.ask(model="qwen3", messages=[*HI, turn, *HI], tools=own)
        assert thoughts_sent(backend) == [name]


HELLO = {"role": "assistant", "content": "Hello"}


async def exported_chats(proxy):
    return (await command_beside("log", "export", "--format", "chat", "--journal", proxy.journal)).stdout


async def test_a_stock_greeting_links_no_strangers(proxy):
    await proxy.ask(messages=[user("Hi, I am Alice")])
    assert proxy.record(await proxy.ask(messages=[user("Good day"), HELLO, user("I am Bob")])).parent == ""
    assert "Alice" in await exported_chats(proxy)


async def test_strangers_who_begin_alike_get_a_session_each(proxy):
    firsts = {(await proxy.ask()).id for _ in range(2)}
    seconds = [proxy.record(await proxy.ask(messages=[*HI, HELLO, user(name)])) for name in ("Alice", "Bob")]
    assert {one.session for one in seconds} == {one.parent for one in seconds} == firsts


@pytest.mark.parametrize(
    ("chats", "lines"),
    [
        ([[user("EARLY")], [user("EARLY"), HELLO, *HI], [system("So far"), *HI, HELLO, user("More")]], 2),
        ([[system("EARLY"), *HI], [system("Another bot"), *HI, HELLO, *HI]], 2),
        ([[system("9:00"), user("EARLY"), HELLO, *HI], [system("9:01"), user("EARLY"), HELLO, *HI, HELLO, *HI]], 1),
    ],
    ids=["compacted", "another system prompt", "only the time differs"],
)
async def test_the_chat_export_loses_nothing(proxy, chats, lines):
    for chat in chats:
        await proxy.ask(messages=chat)
    exported = await exported_chats(proxy)
    assert "EARLY" in exported and len(exported.splitlines()) == lines
