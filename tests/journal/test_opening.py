"""What is particular to a file, or to a server."""

import asyncio
import contextlib
import json
import resource
import sqlite3
from pathlib import Path

import psycopg
import pytest

from samestream.core.errors import UsageError
from tests.support.backend import says
from tests.support.proxy import command, eventually


@pytest.fixture
def journal(tmp_path):
    return str(tmp_path / "journal.db")


async def test_start_up_fails_if_it_cannot_write(start, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="cannot be opened"):
        await start(journal={"url": str(tmp_path / "file/journal.db")})


@pytest.mark.parametrize("kind", ["text", "foreign", "newer"])
async def test_a_foreign_or_newer_file_is_refused_untouched(start, tmp_path, kind):
    path = tmp_path / "other.db"
    if kind == "newer":
        await (await start(journal={"url": str(path)})).stop()
    if kind == "text":
        path.write_text("My notes\n" * 100)
    else:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99" if kind == "newer" else "CREATE TABLE mine (a)")
    before = Path(path).read_bytes()
    with pytest.raises(UsageError, match="format 99" if kind == "newer" else "not a samestream journal"):
        await start(journal={"url": str(path)})
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE samestream.meta SET value = '99' WHERE name = 'format'", "format 99"),
        ("DROP TABLE samestream.meta", "is not a journal"),
    ],
)
async def test_a_newer_or_foreign_schema_is_refused(start, postgres, change, message):
    url = postgres.new_database()
    await (await start(journal={"url": url})).stop()
    with psycopg.connect(url) as connection:
        connection.execute(change)
    with pytest.raises(UsageError, match=message):
        await start(journal={"url": url})


def test_a_databases_password_is_never_shown(postgres):
    url = postgres.new_database().replace("@", ":hunter22@")
    for words in (["log", "list", "--journal", url], ["log", "list", "--journal", url.replace("22", "22%zz")]):
        result = command(*words)
        assert result.returncode == 2 and "postgresql://127.0.0.1" in result.stderr and "hunter" not in result.stderr


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_never_stops_serving(spawn, configure):
    proxy = await spawn("serve", "--config", configure(journal={"max_backlog": "40KB"}))
    unlimited = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (200_000, unlimited[1]))
    assert {(await proxy.ask()).answer.content for _ in range(60)} == {"Hello"}
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, unlimited)

    async def settled():
        return await proxy.metric("journal_backlog_bytes") == 0

    await eventually(settled)
    dropped = await proxy.metric("journal_dropped_total")
    assert 0 < dropped == 60 - len(proxy.records())
    lines = [json.loads(line) for line in proxy.log.read_text().splitlines()]
    assert sum("not written" in line["message"] for line in lines) == dropped


async def test_a_restart_of_postgresql_loses_neither_exchanges_nor_pins(start, backend, postgres):
    proxy = await start(mode="pin", journal={"url": postgres.new_database()})
    await proxy.ask()
    backend.plays(*says("Other"))
    await asyncio.to_thread(postgres.stop)
    try:
        assert [(await proxy.ask(seed=seed)).answer.content for seed in range(5)] == ["Other"] * 5
    finally:
        await asyncio.to_thread(postgres.start)
    await eventually(lambda: not proxy.server.app.gateway.writer.backlog)
    assert (len(proxy.records()), await proxy.metric("journal_dropped_total")) == (6, 0)

    async def pinned_again():
        return (await proxy.ask()).answer.content == "Hello"

    await eventually(pinned_again)
    await asyncio.to_thread(postgres.stop)
    await asyncio.to_thread(postgres.start)
    assert await pinned_again()  # though its idle connection died unnoticed
