"""Log rotation and restoring a backup change the SQLite file under a running proxy."""

import contextlib
import os
import shutil
import sqlite3
import subprocess

import pytest

from samestream.core.record import Record
from samestream.journal.opening import open_store
from samestream.journal.selection import Selection
from tests.support.proxy import eventually


@pytest.fixture
def journal(tmp_path):
    return str(tmp_path / "journal.db")


def ids_in(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with contextlib.closing(open_store(path)) as store:
        return {record.id for record in store.select(Selection(), bodies=True)}


async def ask(proxy, count=5):
    replies = [await proxy.ask(user=f"{number} " * 2000) for number in range(count)]
    assert {reply.status for reply in replies} == {200}
    return {reply.id for reply in replies}


@pytest.fixture
async def backup(start, tmp_path):
    """Another journal, and the ids in it."""
    proxy = await start(journal={"url": (path := str(tmp_path / "backup.db"))})
    ids = await ask(proxy)
    await proxy.stop()
    return path, ids


@pytest.fixture
async def proxy(spawn, configure):
    return await spawn("serve", "--config", configure(journal={"on_error": "refuse"}, mode="pin"))


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal", "-shm"]])
async def test_deleted(proxy, journal, suffixes):
    await ask(proxy)
    for suffix in suffixes:
        os.unlink(journal + suffix)
    assert await ask(proxy) == ids_in(journal) and "the journal's file was" in proxy.log.read_text()


@pytest.mark.parametrize("idle", [True, False])
async def test_renamed(proxy, journal, tmp_path, idle):
    before = await ask(proxy)
    os.rename(journal, old := str(tmp_path / "old.db"))
    if idle:
        await eventually(lambda: "file was deleted or renamed" in proxy.log.read_text())
    assert (await ask(proxy), before) == (ids_in(journal), ids_in(old))


@pytest.mark.parametrize("restore", [os.replace, shutil.copyfile])
async def test_restored_from_a_backup(proxy, journal, backup, restore):
    await ask(proxy, 20)
    restore(backup[0], journal)
    assert await ask(proxy) | backup[1] == ids_in(journal) and "the journal's file was" in proxy.log.read_text()


def copy_left_by_a_crash(journal, folder):
    """The files of an open journal, whose newest records are only in the log."""
    with contextlib.closing(open_store(journal, create=True)) as store:
        store.write([store.packer.pack(Record(f"id{number}", request={"text": "x" * 999})) for number in range(50)])
        folder.mkdir()
        subprocess.run(["cp", "-a", journal, f"{journal}-wal", f"{journal}-shm", folder], check=True)
    return str(folder / "journal.db")


@pytest.mark.parametrize("is_restored", [True, False])
async def test_a_log_is_applied_only_to_its_own_file(journal, backup, tmp_path, is_restored):
    crashed = copy_left_by_a_crash(journal, tmp_path / "crashed")
    if is_restored:
        os.replace(backup[0], crashed)
    open_store(crashed, create=True).close()
    assert ids_in(crashed) == (backup[1] if is_restored else {f"id{number}" for number in range(50)})


async def test_a_reader_opens_the_backup_before_the_writer_has_noticed(journal, backup):
    with contextlib.closing(open_store(journal, create=True)) as writer:
        writer.write([writer.packer.pack(Record(f"id{number}", request={"text": "x" * 999})) for number in range(50)])
        os.replace(backup[0], journal)
        open_store(journal).close()
        assert writer.database.follow() == "replaced"
        writer.write([writer.packer.pack(Record("later"))])
    assert ids_in(journal) == backup[1] | {"later"}


async def test_copied_and_truncated(proxy, journal, tmp_path):
    before = await ask(proxy)
    await eventually(lambda: not os.path.getsize(f"{journal}-wal"))
    copy = shutil.copyfile(journal, str(tmp_path / "copy.db"))
    os.truncate(journal, 0)
    assert (await ask(proxy), before) == (ids_in(journal), ids_in(copy))


async def test_only_the_log_deleted(proxy, journal):
    before = await ask(proxy)
    os.unlink(f"{journal}-wal")
    assert before | await ask(proxy) == ids_in(journal)


async def test_replaced_by_something_else(proxy, journal, tmp_path):
    await ask(proxy)
    (tmp_path / "notes").write_text("Not a journal. " * 100)
    os.replace(tmp_path / "notes", journal)
    await eventually(lambda: "the journal is failing" in proxy.log.read_text())
    assert [(await proxy.ask()).status, (await proxy.call("GET", "/readyz")).status] == [503, 503]
    assert (tmp_path / "journal.db").read_text() == "Not a journal. " * 100
    os.unlink(journal)
    await eventually(lambda: "the journal works again" in proxy.log.read_text())
    assert await ask(proxy) == ids_in(journal)


async def test_a_following_list_goes_on_in_the_new_file(proxy, spawn, journal):
    first = await proxy.ask()
    following = await spawn("log", "list", "--follow", "--journal", journal, ready=f"({first.id[:12]})")
    os.rename(journal, f"{journal}.old")
    later = await proxy.ask(seed=1)
    await eventually(lambda: later.id[:12] in following.log.read_text())
