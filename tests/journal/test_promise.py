"""An answer that a client saw end is in the journal; and a failing journal never stops serving."""

import asyncio
import contextlib
import os

import aiohttp
import pytest

from samestream.core.record import Record
from samestream.journal.opening import open_store
from tests.support.backend import DONE, USAGE, says, sse, text
from tests.support.proxy import eventually


@contextlib.contextmanager
def locked(journal):
    with contextlib.closing(open_store(journal)) as other, other.database.transaction():
        yield


async def test_what_a_record_holds(start, backend):
    events = [text("Hel"), text("lo", "stop") | {"usage": USAGE}]
    backend.plays(*events)
    proxy = await start(rules=[{"model": "real", "defaults": {"max_tokens": 5}}])
    reply = await proxy.ask({"x-samestream-run": "trial"}, stream=True)
    record = proxy.record(reply)
    assert (record.request, record.sent) == (reply.request, backend.posts[0].json)
    assert b"".join(record.raw.pieces) == sse(*events) and len(record.raw.times) == len(record.raw.pieces)
    assert [(delta.content, delta.finish) for delta in record.deltas] == [("Hel", None), ("lo", None), ("", "stop")]
    assert record.response["choices"][0]["message"]["content"] == "Hello"
    assert (record.backend, record.dialect, record.run, record.rules, record.usage) == (
        "main",
        "openai",
        "trial",
        [0],
        USAGE,
    )
    assert record.injected["max_tokens"] == 5 and {"split_finish", "add_done"} <= set(record.repairs)
    assert record.timings["queued"] <= record.timings["first_output"] <= record.timings["total"]
    assert "://" in proxy.journal or os.stat(proxy.journal).st_mode & 0o777 == 0o600


async def test_kill_9_loses_no_answer_that_ended(spawn, configure):
    proxy = await spawn("serve", "--config", configure())
    seen = []

    async def ask_until_it_dies(stream):
        with contextlib.suppress(aiohttp.ClientError):
            for _ in range(200):
                seen.append((await proxy.ask(stream=stream)).id)
                if len(seen) == 150:
                    proxy.process.kill()

    await asyncio.gather(*(ask_until_it_dies(number % 2 == 0) for number in range(8)))
    assert await proxy.process.wait() == -9
    assert set(seen) <= {record.id for record in proxy.records()}


async def test_tokens_do_not_wait_for_a_commit_but_the_finish_does(start):
    proxy = await start(journal={"commit_timeout": 60})
    with locked(proxy.journal):
        response = await proxy.open(stream=True)
        await response.content.readuntil(b'"lo"')
        await response.content.readuntil(b"\n\n")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(response.content.readany(), 0.2)
    assert (await response.read()).endswith(sse(DONE)) and len(proxy.records()) == 1


async def test_a_group_is_committed_as_soon_as_no_request_can_join_it(proxy, monkeypatch):
    monkeypatch.setattr("samestream.journal.writer._GATHER_SECONDS", 20)
    writer = proxy.server.app.gateway.writer
    writer.under_way = "ab"
    await asyncio.gather(*(writer.submit(Record(name), 1) for name in "ab"))  # so it expects a crowd
    first = writer.submit(Record("c"), 1)
    assert not (await asyncio.wait([first], timeout=0.1))[0]
    await asyncio.wait_for(asyncio.gather(first, writer.submit(Record("d"), 1)), 10)


async def test_a_locked_journal_bounds_its_backlog_and_counts_exactly(start):
    proxy = await start(journal={"commit_timeout": 0.05, "max_backlog": "30KB"})
    with locked(proxy.journal):
        assert {(await proxy.ask()).answer.content for _ in range(20)} == {"Hello"}
        assert await proxy.metric("journal_healthy") == 0
    await eventually(lambda: not proxy.server.app.gateway.writer.backlog)
    dropped = await proxy.metric("journal_dropped_total")
    assert 0 < dropped == 20 - len(proxy.records())
    assert proxy.record(await proxy.ask()).outcome == "ok"


async def test_on_error_refuse(start):
    proxy = await start(journal={"commit_timeout": 0.05, "on_error": "refuse"})
    with locked(proxy.journal):
        await proxy.ask()
        assert (await proxy.ask()).answer.error["code"] == "journal_unavailable"
        assert (await proxy.call("GET", "/readyz")).status == 503
    await eventually(lambda: proxy.server.app.gateway.writer.healthy)
    assert (await proxy.ask()).status == 200


async def test_credentials_are_neither_stored_nor_logged(spawn, configure, backend):
    proxy = await spawn("serve", "--config", configure())
    backend.script = lambda request: request.reply({"error": f"Bad key {request.headers['authorization']}"}, 401)
    reply = await proxy.ask({"authorization": "Bearer sk-very-secret"})
    assert reply.status == 401
    assert "very-secret" not in str(proxy.record(reply).to_json()) + proxy.log.read_text()


async def test_without_bodies_only_figures_are_kept(start, backend):
    backend.plays(*says("private answer"))
    proxy = await start(journal={"bodies": False})
    record = proxy.record(await proxy.ask(messages=[{"role": "user", "content": "private prompt"}]))
    assert record.usage == USAGE and "private" not in str(record.to_json())
