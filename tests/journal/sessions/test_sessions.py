"""A model keeps its thoughts and its prompt cache through a session, and the journal follows it."""

import json
import sqlite3

import pytest

from samestream.core.conversation import Conversation
from samestream.core.messages import title_of
from samestream.journal.sessions.turn_keys import turn_keys
from tests.support.backend import DONE, chunk
from tests.support.offline import HI, tools
from tests.support.pictures import showing
from tests.support.protocols import messages
from tests.support.proxy import command_beside
from tests.support.sessions import Agent, thinking_model, thoughts_sent
from tests.upstream.test_templates import serve

LOOK = {"name": "look", "input_schema": {"type": "object"}}
# It shows thoughts since the last user turn, or all of them with its switch.
TEMPLATE = (
    "{{ tools or '' }}{% set last = namespace(user=0) %}"
    "{% for one in messages %}{% if one.role == 'user' %}{% set last.user = loop.index %}{% endif %}{% endfor %}"
    "{% for one in messages %}[{{ one.role }}]"
    "{% if loop.index > last.user or SWITCH %}{{ one.reasoning_content }}{% endif %}"
    "{{ one.content }}{{ one.tool_calls or '' }}{% endfor %}"
)


@pytest.fixture(autouse=True)
def model(backend):
    thinking_model(backend)


@pytest.fixture(params=["sqlite", "postgresql"])
def anywhere(request, journal):
    return journal if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


async def log(proxy, *words):
    return (await command_beside("log", *words, "--journal", proxy.journal)).stdout


async def test_thoughts_come_back_through_another_proxy(start, backend, anywhere):
    agent = Agent(await start(journal={"url": anywhere}))
    first = await agent.step()
    agent.proxy = await start(journal={"url": anywhere})
    second, third = await agent.step(), await agent.step()
    assert thoughts_sent(backend) == ["Thought 1", "Thought 2"]
    records = agent.proxy.records()
    assert [(one.session, one.parent, one.cache_break) for one in records] == [
        (first.id, parent, None) for parent in ("", first.id, second.id)
    ]
    assert "restore_thoughts" in third.headers["x-samestream-fitted"] and "Thought" not in json.dumps(
        records[2].request
    )
    assert await agent.proxy.metric("cached_prompt_tokens_total") == 1800 + 3000


async def test_thoughts_come_back_without_a_journal(start, backend):
    agent = Agent(await start(journal={"url": "off"}))
    for result in ("Answer", "", ""):
        await agent.step(result)
    assert thoughts_sent(backend) == ["Thought 1", "Thought 2"]


@pytest.mark.parametrize(
    "change", ["caller", "model", "edited", "erased", "redacted", "no bodies", "other chat", "no template"]
)
async def test_when_a_thought_stays_away(start, backend, change):
    kept = {"redacted": {"redact": ["trip"]}, "no bodies": {"bodies": False}}.get(change, {})
    agent = Agent(await start(journal=kept), {"authorization": "Bearer one"}, "Answer: plan a trip")
    fields = {"model": "mistral"} if change == "no template" else {}
    first = await agent.step(**fields)
    if change == "caller":
        agent.headers = {"authorization": "Bearer two"}
    elif change == "model":
        fields = {"model": "qwen3-other"}
    elif change == "edited":
        agent.messages[2]["content"] = "Done!"
    elif change == "other chat":
        agent.messages[1] = {"role": "user", "content": "Answer: something else"}
    elif change == "erased":
        await log(agent.proxy, "delete", first.id, "--yes")
    assert (await agent.step(**fields)).status == 200 and thoughts_sent(backend) == []


@pytest.mark.parametrize("new_journal", ["sqlite"], indirect=True)
async def test_requests_go_on_while_the_journal_fails(start, backend, journal):
    agent = Agent(await start(journal={"commit_timeout": 0.1}))
    await agent.step()
    database = sqlite3.connect(journal, isolation_level=None)
    database.execute("ALTER TABLE turns RENAME TO away")
    assert (await agent.step()).status == 200 and thoughts_sent(backend) == []
    database.execute("ALTER TABLE away RENAME TO turns")
    database.close()


@pytest.mark.parametrize("exported", [False, True])
async def test_a_replay_gets_the_same_thoughts(proxy, backend, tmp_path, exported):
    agent = Agent(proxy, {"authorization": "Bearer one"})
    await agent.step()
    await agent.step()
    (tmp_path / "all.jsonl").write_text(await log(proxy, "export"))
    where = tmp_path / "all.jsonl" if exported else proxy.journal
    await command_beside("replay", "--text", "Sunny", "--upstream", backend.url, "--journal", where)
    assert (len(backend.posts), thoughts_sent(backend)) == (3, ["Thought 1"])


@pytest.mark.parametrize("where", ["journal", "memory"])
@pytest.mark.parametrize("call_id", [None, "functions.look:0", "call_1"])
@pytest.mark.parametrize(
    "private",
    [
        lambda name: [{"role": "system", "content": f"The user is {name}."}, *HI],
        lambda name: [*HI, {"role": "assistant", "content": name}, *HI],
        lambda name: showing(name.encode(), "Hi"),
    ],
    ids=["system", "history", "picture"],
)
async def test_one_apps_users_never_get_each_others_thoughts(start, backend, where, call_id, private):
    proxy = await start(journal={"url": "off"} if where == "memory" else {})
    calls = [{"index": 0, "id": call_id, "function": {"name": "look", "arguments": "{}"}}]
    said = {"tool_calls": calls} if call_id else {"content": "Hello!"}
    turns = {}
    for name in ("Alice", "Bob", "Carol"):
        backend.plays(chunk({"reasoning_content": f"About {name}"}), chunk(said, "stop"), DONE)
        reply = await proxy.ask(model="qwen3", messages=private(name), tools=tools("look"))
        turns[name] = reply.json["choices"][0]["message"] | {"reasoning_content": None}
    for name, thoughts in (("Alice", ["About Alice"]), ("Bob", ["About Bob"]), ("Eve", [])):
        messages = [*private(name), turns.get(name, turns["Bob"]), *HI]
        await proxy.ask(model="qwen3", messages=messages, tools=tools("look"))
        assert list(filter(None, thoughts_sent(backend))) == thoughts


async def test_a_call_with_a_random_id_keeps_its_thought_when_the_history_changes(proxy, backend):
    calls = [{"index": 0, "id": "chatcmpl-tool-9f3a77c01b2e", "function": {"name": "look", "arguments": "{}"}}]
    backend.plays(chunk({"reasoning_content": "Hm"}), chunk({"tool_calls": calls}, "stop"), DONE)
    agent = Agent(proxy)
    await agent.step()
    agent.messages[0] = {"role": "system", "content": "It is a minute later."}
    await agent.step()
    assert thoughts_sent(backend) == ["Hm"]


async def test_a_thought_stays_in_its_named_session(proxy, backend):
    calls = [{"index": 0, "id": "chatcmpl-tool-9f3a77c01b2e", "function": {"name": "look", "arguments": "{}"}}]
    backend.plays(chunk({"reasoning_content": "Her PIN"}), chunk({"tool_calls": calls}, "stop"), DONE)
    agent = Agent(proxy, {"x-session-id": "one"})
    await agent.step()
    agent.headers = {"x-session-id": "two"}
    agent.messages[0] = {"role": "system", "content": "Another user."}
    await agent.step()
    assert thoughts_sent(backend) == []


async def test_a_replay_gets_the_recorded_thought_and_not_the_newest(proxy, backend):
    agent = Agent(proxy, task="Answer")
    await agent.step()
    await agent.step()
    await Agent(proxy, task="Answer").step()
    await command_beside("replay", "--text", "More", "--upstream", backend.url, "--journal", proxy.journal)
    assert (len(backend.posts), thoughts_sent(backend)) == (4, ["Thought 1"])


async def test_a_count_includes_the_restored_thoughts(start, backend):
    proxy = await start(main={"dialect": "vllm"}, rules=[{"pack": "qwen3"}])
    generates = backend.script
    backend.script = lambda request: (
        request.reply({"tokens": [1]}) if "tokenize" in request.path else generates(request)
    )
    said = (await messages(proxy, model="qwen3", tools=[LOOK])).json["content"][-1]
    result = {"type": "tool_result", "tool_use_id": said["id"], "content": "Sunny"}
    history = [*HI, {"role": "assistant", "content": [said]}, {"role": "user", "content": [result]}]
    await messages(proxy, path="/v1/messages/count_tokens", model="qwen3", tools=[LOOK], messages=history)
    assert (backend.posts[-1].path, thoughts_sent(backend)) == ("/tokenize", ["Thought 1"])


async def test_a_moved_cache_mark_is_no_cache_break(proxy):
    def marked(message):
        part = {"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}
        return message | {"content": [part]}

    agent = Agent(proxy)
    for _ in range(4):
        await agent.step(messages=[*agent.messages[:-1], marked(agent.messages[-1])])
    records = proxy.records()
    assert [(one.parent, one.cache_break) for one in records[1:]] == [(one.id, None) for one in records[:-1]]


async def test_a_turn_that_nobody_answered_has_no_cache_break(proxy, backend):
    agent = Agent(proxy)
    first = await agent.step()
    backend.script = lambda request: request.reply({"error": {"message": "No"}}, 400)
    record = proxy.record(await proxy.ask(model="qwen3-other", messages=agent.messages))
    assert (record.parent, record.cache_break) == (first.id, None)


async def test_a_removed_system_prompt_is_a_system_break(proxy):
    agent = Agent(proxy)
    await agent.step()
    del agent.messages[0]
    assert proxy.record(await agent.step()).cache_break == {"reason": "system", "message": 0}


async def test_sessions_with_equal_words_stay_apart(proxy, backend):
    agents = [Agent(proxy, {name: name}, "Answer") for name in ("x-claude-code-session-id", "session-id")]
    firsts = [await agent.step() for agent in agents]
    for number, (agent, first) in enumerate(zip(agents, firsts, strict=True), 1):
        record = proxy.record(await agent.step())
        assert (record.session, record.parent) == (*agent.headers, first.id)
        assert thoughts_sent(backend) == [f"Thought {number}"]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ("model", {"reason": "model"}),
        ("tools", {"reason": "tools"}),
        (0, {"reason": "system", "message": 0}),
        (3, {"reason": "history", "message": 3}),
        ("user turn", {"reason": "thoughts", "message": 2}),
    ],
)
async def test_a_cache_break_has_its_reason(proxy, change, found):
    agent = Agent(proxy)
    await agent.step()
    await agent.step()
    if type(change) is int:
        agent.messages[change] = agent.messages[change] | {"content": "Changed"}
    elif change == "user turn":
        agent.messages.append({"role": "user", "content": "Faster!"})
    fields = {"model": {"model": "qwen3-other"}, "tools": {"tools": tools("look", "more")}}.get(change, {})
    assert proxy.record(await agent.step(**fields)).cache_break == found
    assert (
        await proxy.metric("cache_breaks_total", reason=found["reason"])
        == await proxy.metric("cache_breaks_total")
        == 1
    )


async def test_another_replica_is_a_cache_break(start, backend, new_backend):
    thinking_model(other := await new_backend())
    agent = Agent(await start())
    await agent.step()
    agent.proxy = await start(main={"url": other.url})
    assert agent.proxy.record(await agent.step()).cache_break == {"reason": "replica"}


@pytest.mark.parametrize("switch", ["preserve_thinking", "false"])
async def test_a_note_or_a_user_turn_does_not_cost_the_thoughts(start, backend, switch):
    serve(backend, TEMPLATE.replace("SWITCH", switch))
    agent = Agent(await start(main={"dialect": "llamacpp"}))
    await agent.step(model="unnamed")
    note = "<system-reminder>Be quick.</system-reminder>"
    agent.messages.append({"role": "user", "content": f"{note}\nAlso Rome."})
    await agent.step(model="unnamed")
    sent = backend.posts[-1].json
    ending = [message["content"] for message in sent["messages"][-2:]]
    if switch == "false":
        assert ending == [f"Sunny\n\n{note}", "Also Rome."]
    else:
        assert (ending, sent["chat_template_kwargs"]) == (["Sunny", f"{note}\nAlso Rome."], {"preserve_thinking": True})
        await agent.step(model="unnamed", chat_template_kwargs={"preserve_thinking": False})
        assert backend.posts[-1].json["chat_template_kwargs"] == {"preserve_thinking": False}


def test_a_title_is_what_a_person_asked_or_the_tool_called():
    preamble = [{"type": "text", "text": "<system-reminder>Rules</system-reminder>\nFix it"}]
    asked = [
        {"role": "user", "content": preamble},
        {"role": "user", "content": "<environment_context>x</environment_context>"},
    ]
    loop = [*asked, {"role": "assistant"}, {"role": "tool", "content": "raw output"}]
    call = {"tool_calls": [{"function": {"name": "read", "arguments": '{"a": "\\u5317"}'}}]}
    assert [title_of(asked, call), title_of(loop, call), title_of(loop, {})] == ["Fix it", 'read {"a": "北"}', "Fix it"]


async def test_the_commands_know_sessions(proxy, anywhere, start):
    proxy = await start(journal={"url": anywhere})
    agents = [Agent(proxy), Agent(proxy, {"x-samestream-session": "named"})]
    replies = [await agent.step(result) for result in ("Sunny", "Answer", "") for agent in agents]
    sessions = json.loads(await log(proxy, "sessions", "--json"))
    assert [(one["session"], one["turns"], one["title"], one["cached_tokens"]) for one in sessions] == [
        (name, 3, "Plan a trip", 5400) for name in (replies[0].id, "named")
    ]
    listed = json.loads(await log(proxy, "list", "--json", "--session", replies[0].id))
    assert [one["id"] for one in listed] == [reply.id for reply in replies[::2]]
    chats = [json.loads(line) for line in (await log(proxy, "export", "--format", "chat")).splitlines()]
    assert [len(chat["messages"]) for chat in chats] == [7, 7]
    trace = [
        json.loads(line)
        for line in (await log(proxy, "export", "--format", "mooncake", "--session", "named")).splitlines()
    ]
    assert [(one["input_length"], one["hash_ids"][:5]) for one in trace[:2]] == [
        (1200, [0, 1, 2]),
        (2400, [0, 1, 3, 4, 5]),
    ]
    assert [(one["session"], "session_id" in one) for one in trace] == [("named", False)] * 3
    shown = await log(proxy, "show", replies[2].id)
    assert 'result of look({"city": "北京"})' in shown and "Thought 3" in shown and "Help." not in shown


def test_a_turn_key_does_not_change():
    """Journals store these keys, so a change needs a new format."""
    messages = [{"role": "user", "content": "Why é?"}, {"role": "assistant", "content": "So."}]
    (key,) = turn_keys("team", "", [], Conversation.read(messages), [(1, messages[1])])
    assert key.joined == "afc2274dc03f3acf72a2296f290e6f0020270ed4e6eda727f48212d320c4e0056144ae1e"
