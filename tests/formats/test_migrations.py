"""Journals that the first and the second release wrote in pin mode. Each answer there is "Answer" and a number."""

import contextlib
import json
import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from samestream.journal.opening import open_store
from samestream.journal.selection import Selection
from samestream.journal.storage import migrations
from tests.support.proxy import command

HERE = Path(__file__).parent
KEEP = {"max_age": "off"}


@pytest.fixture(params=["first", "second"])
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "sql", "jsonl"])
def journal(request, release, tmp_path):
    fixture = HERE / f"pins-1-{release}.{request.param}"
    if request.param != "sql":
        return str(shutil.copy(fixture, tmp_path))
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as connection:
        connection.execute(fixture.read_text())
    return url


databases = pytest.mark.parametrize("journal", ["sqlite", "sql"], indirect=True)
sqlite_only = pytest.mark.parametrize("journal", ["sqlite"], indirect=True)


def records_in(journal):
    with contextlib.closing(open_store(journal, if_older="upgrade")) as store:
        return list(store.select(Selection(), bodies=True))


def generations(journal):
    return [record for record in records_in(journal) if record.is_generation and record.source == "live"]


async def recording_for(proxy, record, **changes):
    body = json.loads(json.dumps(record.request | changes).replace("a1b2c", "d4e5f"))  # another billing nonce
    reply = await proxy.call("POST", record.path, json={name: one for name, one in body.items() if one is not None})
    return reply.headers.get("x-samestream-recording")


def test_the_records_have_todays_fields(journal):
    *chats, embedding = records_in(journal)
    assert [record.thinking for record in chats] == [True, False, True, None, None, True, True]
    assert embedding.usage["prompt_tokens"] == 7
    assert "samestream_thinking" not in command("log", "export", "--journal", journal).stdout


async def test_the_recordings_are_found(journal, start):
    recorded = generations(journal)
    proxy = await start(mode="offline", journal=KEEP)
    assert [await recording_for(proxy, record) for record in recorded] == [record.id for record in recorded]


@databases
async def test_the_pins_hold_and_can_be_removed(journal, start):
    recorded = generations(journal)
    repeat = records_in(journal)[-2]
    proxy = await start(mode="pin", journal=KEEP)
    assert [await recording_for(proxy, record) for record in recorded] == [record.id for record in recorded]
    assert await recording_for(proxy, recorded[0], thinking=None) is None
    assert command("log", "unpin", repeat.id, recorded[4].id, "--journal", journal).stdout == "Unpinned 2.\n"
    assert [await recording_for(proxy, recorded[at]) for at in (0, 4)] == [None, None]


@sqlite_only
async def test_pins_survive_a_start_under_other_rules(journal, start):
    first = generations(journal)[0]
    await (await start(mode="pin", journal=KEEP, rules=[{"force": {"top_k": 3}}])).stop()
    assert await recording_for(await start(mode="pin", journal=KEEP), first) == first.id


@databases
def test_a_killed_migration_leaves_the_journal_as_it_was(journal):
    killed = f"""
import os
from samestream.journal import opening
from samestream.journal.storage import migrations
upgrade = migrations._upgrade_rows
migrations._upgrade_rows = lambda store: (upgrade(store), os.kill(os.getpid(), 9))
opening.open_store({journal!r}, if_older="upgrade")"""
    assert subprocess.run([sys.executable, "-c", killed], check=False).returncode == -signal.SIGKILL
    with contextlib.closing(psycopg.connect(journal) if "://" in journal else sqlite3.connect(journal)) as raw:
        columns = raw.execute(f"SELECT * FROM {'samestream.' if '://' in journal else ''}exchanges").description
        assert "format" not in [column[0] for column in columns]
    assert generations(journal)[0].thinking is True


@sqlite_only
def test_rows_from_an_older_proxy_are_upgraded_at_the_next_opening(journal, release):
    before = records_in(journal)
    with contextlib.closing(sqlite3.connect(journal)) as raw, raw:
        raw.execute("ATTACH ? AS old", [shutil.copy(HERE / f"pins-1-{release}.sqlite", f"{journal}.old")])
        raw.execute("REPLACE INTO details SELECT * FROM old.details")
        raw.execute("UPDATE exchanges SET format = 1, outdated = 0")
    assert records_in(journal) == before


@sqlite_only
def test_a_long_migration_shows_its_progress(journal, monkeypatch, caplog):
    monkeypatch.setattr(migrations, "_PROGRESS_SECONDS", 0)
    with caplog.at_level(logging.INFO, "samestream"):
        records_in(journal)
    assert caplog.messages == ["upgrading the journal: 8 of 8 exchanges"]


@sqlite_only
def test_a_read_only_file_is_read_and_left_alone(journal, monkeypatch):
    before = Path(journal).read_bytes()
    connect = sqlite3.connect

    def read_only(path, **options):  # file permissions do not bind the superuser
        return (
            connect(f"file:{path}?mode=ro", uri=True, **options) if os.path.exists(path) else connect(path, **options)
        )

    monkeypatch.setattr(sqlite3, "connect", read_only)
    with contextlib.closing(open_store(journal)) as store:
        assert store.load(1, bodies=True).thinking is True
    assert Path(journal).read_bytes() == before


@pytest.mark.parametrize("release", ["first"])
@sqlite_only
def test_an_import_needs_only_the_documented_fields(journal, tmp_path):
    def line(name, answer):
        request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        response = {"choices": [{"index": 0, "message": {"content": answer}, "finish_reason": "stop"}]}
        return json.dumps({"id": name, "fingerprint": "", "outcome": "ok", "request": request, "response": response})

    where = ("--journal", tmp_path / "new.db")
    command("log", "import", "-", *where, input=f"{line('one', 'Yes')}\n{line('two', 'No')}\n")
    compared = command("diff", "one", "two", *where)
    assert compared.returncode == 1 and "Yes" in compared.stdout
    exported = command("log", "export", "--format", "chat", *where).stdout.splitlines()
    assert [json.loads(one)["messages"][-1]["content"] for one in exported] == ["Yes", "No"]
