"""What users have stored opens in every later release. The fixtures beside this file are never regenerated."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import psycopg
import pytest

from samestream.config.load import load_setup
from samestream.core.errors import UsageError
from samestream.journal.opening import open_store
from samestream.journal.reading.exports import read_export
from samestream.journal.selection import Selection
from samestream.policy.plan import Policy
from samestream.testing.recordings import read_recordings
from samestream.verify.baseline import read_baseline
from tests.policy.test_fingerprint import of
from tests.support.proxy import command
from tests.support.sessions import Agent, thinking_model, thoughts_sent

HERE = Path(__file__).parent
EXPORT = (HERE / "export-1.jsonl").read_text()
LINES = [json.loads(line) for line in EXPORT.splitlines()]
CALLER = {"authorization": "Bearer fixture-key"}


@pytest.fixture(params=["sqlite", "postgresql", "export"])
def journal(request, tmp_path):
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(url) as connection:
            connection.execute((HERE / "store-1.sql").read_text())
        return url
    return str(shutil.copy(HERE / ("store-1.sqlite" if request.param == "sqlite" else "export-1.jsonl"), tmp_path))


def test_format_1_opens_whole(journal):
    with contextlib.closing(open_store(journal, if_older="upgrade")) as store:
        found = [
            json.loads(json.dumps(record.to_json() | {"format": 1}))
            for record in store.select(Selection(), bodies=True)
        ]
    assert [{name: record[name] for name in line} for record, line in zip(found, LINES, strict=True)] == LINES


async def test_format_1_still_answers(journal, start):
    offline = await start(mode="offline")
    for line in LINES:
        if line["sampling"] and line["source"] == "live":
            reply = await offline.call("POST", line["path"], json=line["request"] | {"stream": False})
            assert reply.headers["x-samestream-recording"] == line["id"]
            assert reply.json.get("partial", reply.json)["choices"] == line["response"]["choices"]


@pytest.mark.parametrize("journal", ["sqlite", "postgresql"], indirect=True)
async def test_the_pins_of_format_1_still_hold(journal, start):
    proxy = await start(mode="pin", journal={"max_age": "off"})
    reply = await proxy.ask(CALLER, **LINES[0]["request"])
    assert reply.headers["x-samestream-recording"] == LINES[0]["id"]


@pytest.mark.parametrize("case", json.loads((HERE / "fingerprint-1.json").read_text()))
def test_fingerprint_1(case):
    assert of(**case["request"]) == case["fingerprint"]


def read(data):
    problems = []
    return [record.id for record in read_export(io.BytesIO(data), "f", problems.append)], problems


@pytest.mark.parametrize(
    "data",
    [
        EXPORT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        EXPORT.replace("\n", "\r\n").encode("utf-16"),
        EXPORT.replace("\n", " \r").rstrip().encode(),
        EXPORT.replace("\n", "\n\ufeff").encode(),
    ],
    ids=["Windows", "PowerShell", "old Mac", "files joined"],
)
def test_an_export_means_the_same_however_it_was_saved(data):
    assert read(data) == ([line["id"] for line in LINES], [])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"id": "cut sho', "not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"id": "caf\xe9"}', "not UTF-8"),
        (b'{"id": "a", "request": {}}', "it has no fingerprint, outcome, response"),
        ({"outcome": "OK"}, "`outcome`: Input should be"),
        ({"started": "yesterday"}, "`started`"),
        ({"id": "a\r\nb"}, "`id`"),
        ({"error": {"message": "no status"}}, "`error`"),
        ({"deltas": [{"content": 5}]}, "`deltas.0.content`"),
        ({"raw": {"text": ""}}, "`raw`"),
        ({"response": {"choices": ["x"]}}, "`response`"),
        ({"request": {"messages": "hi"}}, "`request`"),
        ({"format": 4}, "an export of format 4"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_and_the_rest_kept(line, problem):
    bad = line if isinstance(line, bytes) else json.dumps(LINES[0] | line).encode()
    ids, problems = read(EXPORT.encode().replace(b"\n", b"\n" + bad + b"\n", 1))
    assert len(ids) == len(LINES) and len(problems) == 1 and problems[0].startswith("f:2: ") and problem in problems[0]


def test_a_newer_export_is_refused():
    with pytest.raises(UsageError, match="f:1: an export of format 4"):
        read(json.dumps(LINES[0] | {"format": 4}).encode())


def test_the_import_commands_exit_status(tmp_path):
    where = ("--journal", tmp_path / "new.db")
    assert command("log", "import", HERE / "store-1.sqlite", *where).returncode == 2 and not where[1].exists()
    result = command("log", "import", "-", *where, input=EXPORT + "junk\n")
    assert result.returncode == 1 and f":{len(LINES) + 1}: not JSON" in result.stderr
    assert result.stdout.startswith(f"Imported {len(LINES)};")


def test_numbers_that_a_tool_has_rewritten_are_read():
    line = json.dumps(LINES[0] | {"status": 200.0, "deltas": [{"at": 5.0, "index": 1.0}]}).encode()
    (record,) = read_export(io.BytesIO(line), "f", pytest.fail)
    assert json.dumps([record.status, record.deltas[0].to_json()]) == '[200, {"at": 5, "index": 1}]'


def test_the_team_commands_on_format_1(journal):
    def log(*words):
        return command("log", *words, "--journal", journal).stdout

    if not journal.endswith(".jsonl"):
        log("upgrade")
    usage = {row["model"]: row for row in json.loads(log("usage", "--by", "model", "--json"))}
    live = [line for line in LINES if line["usage"] and line["source"] == "live"]
    assert sum(row["output_tokens"] for row in usage.values()) == sum(
        line["usage"]["completion_tokens"] for line in live
    )
    assert all(
        json.loads(line)["messages"][-1]["role"] == "assistant"
        for line in log("export", "--format", "chat").splitlines()
    )
    if not journal.endswith(".jsonl"):
        assert log("delete", LINES[0]["id"], "--yes") == "Deleted 2.\n"  # with its pinned repeat
        assert [json.loads(line)["request"] for line in log("export").splitlines()] == [
            line["request"] for line in LINES[2:]
        ]


def lines_of(name):
    return [json.loads(line) for line in (HERE / name).read_text().splitlines()]


def records_of(name, folder):
    with contextlib.closing(open_store(str(shutil.copy(HERE / name, folder)))) as store:
        return list(store.select(Selection(), bodies=True))


def as_exported(record, number):
    return json.loads(json.dumps(record.to_json() | {"format": number}))


@pytest.mark.parametrize("number", [2, 3])
@pytest.mark.parametrize("kind", ["sqlite", "jsonl"])
def test_attempts_open_whole_and_are_joined_again(number, kind, tmp_path):
    records = records_of(f"attempts-{number}.{kind}", tmp_path)
    for record, line in zip(records, lines_of(f"attempts-{number}.jsonl"), strict=True):
        found = as_exported(record, number)
        found["attempts"] = [
            {name: new[name] for name in old} for new, old in zip(found["attempts"], line["attempts"], strict=True)
        ]
        assert {name: found[name] for name in line} == line
    assert len(records) == 14
    assert command("replay", "--renormalize", "--journal", tmp_path / f"attempts-{number}.{kind}").returncode == 0


@pytest.mark.parametrize("journal", ["sqlite", "postgresql"], indirect=True)
def test_only_log_upgrade_and_a_proxy_change_the_format(journal):
    def number():
        if "://" not in journal:
            return Path(journal).read_bytes()[63]
        with psycopg.connect(journal) as connection:
            return len(connection.execute("SELECT 1 FROM pg_tables WHERE tablename = 'turns'").fetchall()) * 2 + 1

    listed = command("log", "list", "--journal", journal)
    assert "log upgrade" in listed.stderr and listed.returncode == (2 if "://" in journal else 0)
    for words in (("delete", LINES[0]["id"], "--yes"), ("unpin", LINES[0]["id"]), ("import", HERE / "export-2.jsonl")):
        refused = command("log", *words, "--journal", journal)
        assert refused.returncode == 2 and "log upgrade" in refused.stderr
    assert number() == 1
    assert command("log", "upgrade", "--journal", journal).returncode == 0 and number() == 3


@pytest.mark.parametrize("name", ["store-2.sqlite", "export-2.jsonl"])
def test_format_2_opens_whole(name, tmp_path):
    lines = lines_of("export-2.jsonl")
    found = [as_exported(record, 2) for record in records_of(name, tmp_path)]
    assert [{name: record[name] for name in line} for record, line in zip(found, lines, strict=True)] == lines
    assert [record["parent"] for record in found] == ["", lines[0]["id"], lines[1]["id"]]


async def test_a_session_of_format_2_goes_on_with_its_thoughts(start, backend, tmp_path):
    thinking_model(backend)
    file = shutil.copy(HERE / "store-2.sqlite", tmp_path)
    agent = Agent(await start(journal={"url": str(file), "max_age": "off"}))
    last = agent.proxy.records()[-1]
    calls = last.response["choices"][0]["message"]["tool_calls"]
    agent.messages = [
        *last.request["messages"],
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Sunny"},
    ]
    reply = await agent.step()
    assert thoughts_sent(backend) == ["Thought 1", "Thought 2", "Thought 3"]
    assert agent.proxy.record(reply).parent == last.id


def test_a_baseline_of_format_2_opens_whole():
    baseline = read_baseline(HERE / "baseline-2.json")
    assert (len(baseline.shapes), len(baseline.reserve), baseline.sampling.shown["top_k"]) == (2, 1, 40)


def test_a_pytest_recording_with_the_old_thinking_marker_opens(tmp_path):
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    response = {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}
    (file := tmp_path / "test.jsonl").write_text(
        json.dumps({"request": request | {"samestream_thinking": True}, "response": response})
    )
    (recording,) = read_recordings(file, Policy(load_setup({})))
    assert (recording.request, recording.thinking) == (request, True)
