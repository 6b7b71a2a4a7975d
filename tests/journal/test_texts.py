"""Redaction, search and erasing see the same text, however it is encoded and wherever it is stored."""

import json

import pytest

from samestream.journal.selection import Selection
from tests.exchange.attempts.test_turns import FORMAT, calls
from tests.support.backend import DONE, chunk, says
from tests.support.offline import HI, tools
from tests.support.protocols import messages
from tests.support.proxy import command_beside

CARD = "4111111111111111"
PATTERNS = [r"\b\d{16}\b", "Zoë"]
ESCAPED = {
    "after a line break": json.dumps({"a": f"cards:\n{CARD}\n"}),
    "a number": f'{{"a": {CARD}}}',
    "a key": json.dumps({"Zoë": 1}),
    "unicode": json.dumps({"a": "Zoë"}),
    "twice": json.dumps({"a": json.dumps({"b": f"\t{CARD}"})}),
    "cut off": json.dumps({"a": f"Zoë\n{CARD} and"})[:-2],
}


def is_clean(proxy):
    stored = json.dumps([record.to_json() for record in proxy.records()], ensure_ascii=False)
    return not any(one in stored for one in (CARD, "Zoë", "u00eb"))


def is_found(record):
    return any(Selection(text=one).matches_beyond_sql(record) for one in (CARD, "zoË"))


@pytest.mark.parametrize("arguments", ESCAPED.values(), ids=ESCAPED)
async def test_arguments_are_read_decoded(start, backend, tmp_path, arguments):
    backend.plays(calls(arguments), chunk(finish="tool_calls"), DONE)
    plain = await start(journal={"url": str(tmp_path / "plain.db")})
    redacting = await start(journal={"redact": PATTERNS})
    reply = await plain.ask(tools=tools("f"))
    await redacting.ask(tools=tools("f"))
    backend.plays(*says("Done"))
    history = [*HI, reply.json["choices"][0]["message"], *HI]
    for proxy in (plain, redacting):
        await proxy.ask(messages=history)
    assert is_clean(redacting) and list(map(is_found, plain.records())) == [True, True]


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"card": int(CARD)}},
        {"metadata": {"Zoë": "x"}},
        {"own_field": {"account": int(CARD)}},
        {"tools": tools(f={"properties": {"Zoë": {}}})},
        {"headers": {"x-session-id": CARD}},
        {"headers": {"x-request-id": CARD, "x-samestream-run": CARD}},
    ],
)
async def test_every_field_is_redacted(start, fields):
    proxy = await start(journal={"redact": PATTERNS})
    assert (await proxy.ask(**fields)).status == 200 and is_clean(proxy)


async def test_a_tools_input_is_redacted(start):
    proxy = await start(journal={"redact": PATTERNS})
    used = {"type": "tool_use", "id": "t", "name": "pay", "input": {"card": int(CARD), "keys": {"Zoë": "x"}}}
    await messages(proxy, messages=[*HI, {"role": "assistant", "content": [used]}, *HI])
    assert len(proxy.records()) == 1 and is_clean(proxy)


async def test_the_protocol_is_neither_redacted_nor_found(start):
    proxy = await start(journal={"redact": [r"\b\d{10}\b", "token", r"\b42\b"]})
    record = proxy.record(await proxy.ask(max_tokens=9, seed=1234567890))
    assert "redacted" not in json.dumps(record.to_json()) and record.deltas


@pytest.mark.parametrize("word", ["user", "assistant", "stop", "chunk", "42", "content", "done"])
async def test_a_search_for_a_word_of_the_protocol_finds_nothing(proxy, word):
    record = proxy.record(await proxy.ask(stream=True))
    assert Selection(text="hello").matches_beyond_sql(record) and not Selection(text=word).matches_beyond_sql(record)


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": tools(f={"properties": {"zebulon": {}}})},
        {"messages": [{"role": "user", "content": "data:image/png;base64,AAAA shows Zebulon"}]},
        {"headers": {"x-session-id": "zebulon@example.com"}},
    ],
)
async def test_a_name_is_found_where_it_looks_like_the_protocol(proxy, fields):
    assert Selection(text="zebulon").matches_beyond_sql(proxy.record(await proxy.ask(**fields)))


async def test_an_overwritten_argument_is_redacted(start, backend):
    function = {"name": "f", "arguments": f'{{"card": "a\\n{CARD}", "card": "x"}}'}
    backend.plays(chunk({"tool_calls": [{"index": 0, "id": "c", "function": function}]}, "tool_calls"))
    proxy = await start(journal={"redact": PATTERNS})
    assert (await proxy.ask(tools=tools("f"))).status == 200 and is_clean(proxy)


async def test_erasing_by_text_leaves_none(start, backend):
    proxy = await start(main={"dialect": "llamacpp"})
    thought = [chunk({"reasoning_content": "Zoë's address"}), *says("No.")]
    scripts = iter([thought, says("Fine"), says("Z", "oë", " is it"), says('{"n": 1}'), says("Other")])
    backend.script = lambda request: request.stream(*next(scripts))
    await proxy.ask(model="qwen3")
    await proxy.ask(model="qwen3", messages=[*HI, {"role": "assistant", "content": "No."}, *HI])
    await proxy.ask(response_format=FORMAT)
    kept = await proxy.ask()
    backend.plays({"content": "Z"}, {"content": "oë"})
    await proxy.call("POST", "/completion", json={"prompt": "Who?"})
    await command_beside("log", "delete", "--text", "Zoë", "--yes", "--journal", proxy.journal)
    assert [record.id for record in proxy.records()] == [kept.id]
