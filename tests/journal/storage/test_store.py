import contextlib
import json
import os
import random
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.core.record import Record, new_id
from samestream.journal.deleting import Retention
from samestream.journal.opening import open_store
from samestream.journal.selection import Selection
from samestream.journal.storage.packing import Packer
from samestream.journal.storage.store import Store
from tests.support.backend import says, text
from tests.support.pictures import showing
from tests.support.proxy import command, eventually

values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from(["", ",", '"', "é" * 300, "x" * 2100]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["messages", "content", "a"]), inner),
)


@given(values, values)
def test_a_message_with_an_added_field_is_stored_once(one, other):
    messages = [{"role": "tool", "content": f"{number} " * 3000, "own": one} for number in range(4)]
    sent = [messages[0], messages[1] | {"name": "f"}, {"name": "f"} | messages[2], messages[3] | {"own": other, "a": 1}]
    packer = Packer()
    packed = packer.pack(Record("id", request={"messages": messages}, sent={"messages": sent}))
    stored = packer.unpack_json(packed.summary, False, packed.body, list(packed.parts.values()))
    assert json.dumps(stored["sent"]["messages"]) == json.dumps(sent)
    assert sum(b"1 1 1" in part for part in packed.parts.values()) == 1


@given(values, values)
def test_any_request_comes_back_as_it_was(request, other):
    packer, sent = Packer(), {"messages": [request, other, request], "same": request}
    packed = packer.pack(Record("id", request=request, sent=sent))
    record = Record.from_json(packer.unpack_json(packed.summary, False, packed.body, list(packed.parts.values())))
    assert json.dumps([record.request, record.sent]) == json.dumps([request, sent])


@pytest.mark.parametrize("size", [10, 1000, 10_000, 200_000])
def test_data_of_any_size_expands_again(size):
    data = json.dumps(list(range(size))).encode()[:size]
    assert Packer().expand(Packer().compress(data)) == data


def test_ids_are_distinct_and_come_in_runs():
    made = [new_id() for _ in range(6400)]
    assert len({one[:16] for one in made}) == 6400 and 50 < len({one[:3] for one in made}) <= 101
    assert all(re.fullmatch("[0-9a-f]{24}", one) for one in made)


@pytest.fixture
def store(journal):
    with contextlib.closing(open_store(journal, create=True)) as opened:
        yield opened


def add(store, name, imported=False, **fields):
    store.write([store.packer.pack(Record(name, **{"started": time.time()} | fields), imported)])


def ids(store, **filters):
    return "".join(record.id for record in store.select(Selection(**filters), bodies=False))


def noise(size, seed):
    return random.Random(seed).randbytes(size)


def test_filters(store):
    add(store, "a", started=10, model="Qwen_1", run="x", flags=["loop"], request={"prompt": "Straße"})
    add(store, "b", started=20, model="qwen%1\0", outcome="error", repairs=["fix_role"], response={"choices": ["Hi"]})
    assert [ids(store, model=glob) for glob in ("qwen*", "qwen_1", "?wen%*", "qwen")] == ["ab", "a", "b", ""]
    assert (ids(store, since=15), ids(store, until=15), ids(store, outcome="error"), ids(store, run="x")) == tuple(
        "baba"
    )
    assert [ids(store, tags=tags) for tags in (("loop",), ("fix_role",), ("loop", "fix_role"))] == ["a", "b", ""]
    assert (ids(store, text="STRASSE"), ids(store, text="hi"), ids(store, text="prompt")) == ("a", "b", "")


def test_paging_in_both_directions(store):
    store.write([store.packer.pack(Record(str(number))) for number in range(450)])
    assert [int(one.id) for one in store.select(Selection(), False)] == list(range(450))
    assert [int(one.id) for one in store.select(Selection(), False, newest_first=True)] == list(range(450))[::-1]


def test_a_picture_is_stored_once_and_goes_with_its_last_user(store):
    empty, picture = store.database.size(), noise(300_000, 1)
    for number in range(10):
        add(store, str(number), started=number + 1, request={"messages": showing(picture, f"Question {number}")})
    assert store.database.size() - empty < 400_000
    assert Retention(max_age=time.time() - 9.5).prune(store) == 9
    assert store.find("9").request == {"messages": showing(picture, "Question 9")}
    assert Retention(max_age=0).prune(store) == 1
    assert store.database.size() == empty


def test_retention_spares_pinned_and_imported_exchanges(store):
    for name, options in {"p": {"pinned": True}, "i": {"imported": True}, "o": {}}.items():
        add(store, name, started=1, **options)
    add(store, "n")
    for retention, left in (
        (Retention(max_age=60), "pin"),
        (Retention(max_size=1), "pi"),
        (Retention(max_age=60, pin_ttl=60), "i"),
        (Retention(max_age=60, imported_too=True), ""),
    ):
        while retention.prune(store):
            pass
        assert ids(store) == left


async def test_the_proxy_keeps_its_journal_within_its_size(start):
    proxy = await start(journal={"max_size": "1MB"})
    replies = [await proxy.ask(messages=showing(noise(50_000, seed))) for seed in range(60)]
    await eventually(lambda: len(proxy.records()) <= 20)
    await proxy.stop()
    kept = [record.id for record in proxy.records()]
    assert len(kept) >= 10 and kept == [reply.id for reply in replies[-len(kept) :]]
    assert "://" in proxy.journal or os.path.getsize(proxy.journal) <= 1 << 20


async def test_prune_command(proxy):
    await proxy.ask()
    assert command("log", "prune", "--journal", proxy.journal).stdout.startswith("Deleted 0;")
    assert command("log", "prune", "--older-than", "0", "--journal", proxy.journal).stdout.startswith("Deleted 1;")


async def test_redaction_finds_a_secret_that_was_cut_into_chunks(start, backend):
    backend.plays(*says("Card 4111", "-1111", " is yours"))
    proxy = await start(mode="pin", journal={"redact": r"\d{4}-\d{4}"})
    question = [{"role": "user", "content": "x" * 75 + "4111-1111?"}]
    reply = await proxy.ask(messages=question, stream=True)
    record = proxy.record(reply)
    assert reply.answer.content == "Card 4111-1111 is yours" and backend.posts[0].json["messages"] == question
    assert record.response["choices"][0]["message"]["content"] == "Card [redacted] is yours" and not record.pinned
    stored = json.dumps([record.preview, record.request, record.sent, record.deltas, record.raw])
    assert "4111" not in stored


async def test_export_and_import_are_lossless_and_idempotent(start, backend, new_journal, tmp_path):
    proxy = await start(mode="pin")
    await proxy.ask(messages=showing(b"picture"), stream=True)
    backend.plays(text("Half\u2028"), {"error": "Broke"})
    await proxy.ask(prompt="é")
    backend.script = lambda request: request.reply(b"\xff\x00", kind="text/plain")
    await proxy.ask()
    exported, copy = command("log", "export", "--journal", proxy.journal).stdout, new_journal()
    assert command("log", "import", "-", "--journal", copy, input=exported).stdout.startswith("Imported 3; 0 were")
    assert command("log", "import", "-", "--journal", copy, input=exported).stdout.startswith("Imported 0; 3 were")
    assert command("log", "export", "--journal", copy).stdout == exported
    pinned = await (await start(mode="pin", journal={"url": copy})).ask(messages=showing(b"picture"))
    assert pinned.answer.content == "Hello"


async def test_follow(proxy, spawn):
    first = await proxy.ask()
    following = await spawn(
        "log", "list", "--follow", "--json", "--model", "m", "--journal", proxy.journal, ready=f"({first.id})"
    )
    await proxy.ask(model="other")
    second = await proxy.ask()
    await eventually(lambda: second.id in following.log.read_text())
    assert [json.loads(line)["id"] for line in following.log.read_text().splitlines()] == [first.id, second.id]


async def test_a_row_that_cannot_be_pruned_does_not_stop_the_journal(store, start):
    add(store, "old", started=1)
    store.database.run("UPDATE details SET parts = ?", [b"\x28\xb5\x2f\xfd damaged"])
    proxy = await start()
    assert proxy.record(await proxy.ask()).outcome == "ok"


def test_the_size_follows_another_connections_writes_and_deletes(store):
    other = Store(store.database.another())
    before = store.database.size()
    for number in range(5):
        add(other, f"r{number}", request={"messages": [{"role": "user", "content": noise(100_000, number).hex()}]})
    grown = store.database.size()
    with other.database.transaction():
        other.delete([other.seq_of(f"r{number}") for number in range(5)])
    assert (grown > before + 300_000, store.database.size()) == (True, before)
    other.close()


@pytest.mark.parametrize(("spared", "left"), [(10, {"new"}), (1, set())])
def test_the_last_hour_stays_if_imports_fill_the_limit(store, spared, left):
    def large(seed):
        return {"response": {"text": noise(100_000, seed).hex()}}

    for number in range(spared):
        add(store, f"i{number}", imported=True, **large(number))
    add(store, "old", started=time.time() - 7200, **large(20))
    add(store, "new", **large(21))
    size = store.database.size()
    retention = Retention(max_size=size * 6 // 10 if spared == 1 else size // 2)
    is_filled = retention.is_filled_by_spared(store, size)
    while retention.prune(store, is_filled):
        pass
    kept = {record.id for record in store.select(Selection(), False) if record.id[0] != "i"}
    assert is_filled == (spared == 10) and left <= kept <= {"new"}
