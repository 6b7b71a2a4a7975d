"""`log usage`, `log delete` and `log export --format chat`, on SQLite and on PostgreSQL."""

import datetime
import json
import secrets
import time
from pathlib import Path

import psycopg
import pytest

from tests.support.backend import DONE, says, text
from tests.support.offline import HI, tools
from tests.support.protocols import call, ending, responses
from tests.support.proxy import command_beside, eventually

A, B = ({"authorization": f"Bearer key-{name}"} for name in "ab")
KEYS = {"keys": {"a": "key-a", "b": "key-b"}}


@pytest.fixture
def log(journal):
    return lambda *words: command_beside("log", *words, "--journal", journal)


async def test_usage(start, backend, log):
    proxy = await start(auth=KEYS, mode="pin")
    for key, model in ((A, "m"), (A, "m"), (A, "n"), (B, "m")):
        await proxy.ask(key, model=model)
    await proxy.call("GET", "/v1/models", headers=A)
    backend.script = lambda request: request.reply({"data": [], "usage": {"prompt_tokens": 10}})
    await proxy.call("POST", "/v1/embeddings", json={"model": "e"}, headers=B)

    async def sums(*words):
        return [tuple(row.values())[:-1] for row in json.loads((await log("usage", "--json", *words)).stdout)]

    assert await sums() == [("a", 3, 0, 1, 6, 4, 0), ("b", 2, 0, 0, 13, 2, 0)]
    assert await sums("--by", "model", "--key", "b") == [("e", 1, 0, 0, 10, 0, 0), ("m", 1, 0, 0, 3, 2, 0)]
    assert await sums("--by", "day") == [(time.strftime("%Y-%m-%d"), 5, 0, 1, 19, 6, 0)]
    assert (await log("usage")).stdout.splitlines()[1].split() == ["a", "3", "0", "1", "6", "4", "0", "0"]
    backend.plays(*says("No counts")[:2], DONE)
    await proxy.ask(B, model="u")
    assert await sums("--model", "u") == [("b", 1, 0, 0, 0, 0, 1)]


def stored_bytes(journal):
    if "://" not in journal:
        return b"".join(path.read_bytes() for path in Path(journal).parent.glob(f"{Path(journal).name}*"))
    with psycopg.connect(journal, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        files = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class WHERE relkind IN ('r', 't')"
        return b"".join(data for (data,) in connection.execute(f"{files} AND oid >= 16384"))


async def test_deleted_text_is_gone_from_the_files_and_the_rest_opens(start, log, journal):
    # A message this short is stored as it is, so it can be looked for.
    secret, kept = (secrets.token_hex(8) for _ in range(2))
    shared = {"role": "system", "content": "Shared rules. " * 200}
    proxy = await start(auth=KEYS, mode="pin", rules=[{"shadow": {"backend": "main"}}])
    for seed in range(20):
        for key, word in ((A, secret), (B, kept)):
            headers = key | {"x-samestream-run": word}
            await proxy.ask(headers, messages=[shared, {"role": "user", "content": word}], seed=seed)
    await eventually(lambda: len(proxy.records()) == 80)
    before = [record.to_json() for record in proxy.records() if record.key_name == "b"]
    assert secret.encode() in stored_bytes(journal)
    for words, problem in (
        ([], "give either"),
        (["--run", secret], "delete 40 exchanges; add --yes"),
        (["--text", "", "--yes"], "empty"),
    ):
        result = await log("delete", *words)
        assert result.returncode == 2 and problem in result.stderr
    assert (await log("delete", "--run", secret, "--yes")).stdout == "Deleted 40.\n"
    assert secret.encode() not in stored_bytes(journal) and kept.encode() in stored_bytes(journal)
    assert [record.to_json() for record in proxy.records()] == before
    again = await proxy.ask(A, messages=[shared, {"role": "user", "content": secret}], seed=0)
    assert proxy.record(again).pinned and again.headers["x-samestream-source"] == "live"
    await eventually(lambda: len(proxy.records()) == 42)
    assert (await log("delete", "--key", "b", "--yes")).stdout == "Deleted 40.\n"
    assert [record.translated["messages"][0] for record in proxy.records()] == [shared] * 2


async def test_chats_for_fine_tuning(proxy, backend, log):
    await responses(proxy)
    await proxy.ask(prompt="No chat")
    backend.plays(call(0, "f", "{}"), *ending("tool_calls"))
    await proxy.ask(tools=tools("f"), stream=True)
    backend.plays(*says("Cut")[:2])
    await proxy.ask()
    backend.plays(text("Cut", "length"), DONE)
    await proxy.ask()
    result = await log("export", "--format", "chat")
    calls = [{"id": "call_0", "type": "function", "function": {"name": "f", "arguments": {}}}]
    lines = list(map(json.loads, result.stdout.splitlines()))
    assert all(line.pop("id") == line.pop("session") and line.pop("run") == "" for line in lines)
    assert lines == [
        {"messages": [*HI, {"role": "assistant", "content": "Hello"}]},
        {"messages": [*HI, {"role": "assistant", "content": "", "tool_calls": calls}], "tools": tools("f")},
    ]
    assert "Left out 3" in result.stderr


async def test_repeats_and_replays_are_deleted_too(start, backend, log, journal):
    proxy = await start(auth=KEYS, mode="pin")
    first, _ = await proxy.ask(A), await proxy.ask(A)
    assert (await log("delete", first.id, "--yes")).stdout == "Deleted 2.\n"
    await proxy.ask(A)
    await command_beside("replay", "--upstream", backend.url, "--journal", journal)
    assert [one.key_name for one in proxy.records() if one.replay_of] == ["a"]


async def test_a_deleted_response_stays_deleted(proxy, log):
    path, between = f"/v1/responses/{(await responses(proxy)).json['id']}", datetime.datetime.now().isoformat()
    await proxy.call("DELETE", path)
    assert (await log("delete", "--since", between, "--yes")).stdout == "Deleted 0.\n"
    assert (await proxy.call("GET", path)).status == 404


async def test_text_is_found_in_escaped_json_and_in_metadata(proxy, log):
    await proxy.ask(messages=[{"role": "user", "content": json.dumps({"name": "Müller"})}])
    await proxy.ask(metadata={"id": "alice77"})
    for word in ("MÜLLER", "alice77"):
        assert (await log("delete", "--text", word, "--yes")).stdout == "Deleted 1.\n"


@pytest.mark.parametrize("obstacle", ["open transaction", "owner"])
async def test_postgresql_says_when_the_text_stays_in_its_files(proxy, journal, obstacle):
    if "://" not in journal:
        pytest.skip("only PostgreSQL has these")
    reply, role = await proxy.ask(), f"operator_{secrets.token_hex(4)}"
    with psycopg.connect(journal, autocommit=True) as connection:
        if obstacle == "owner":
            connection.execute(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
            journal += f"{'&' if '?' in journal else '?'}user={role}"
        else:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        result = await command_beside("log", "delete", reply.id, "--yes", "--journal", journal)
    assert result.returncode == 2 and obstacle in result.stderr


async def test_an_empty_filter_removes_no_pin(start, log):
    proxy = await start(mode="pin")
    reply, result = await proxy.ask(), await log("unpin", "--text", "")
    assert "a filter is empty" in result.stderr and proxy.record(reply).pinned
