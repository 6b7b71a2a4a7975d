import asyncio

import pytest

from samestream.core.errors import UsageError
from tests.support.backend import DONE, USAGE, chunk, says, text
from tests.support.offline import tools
from tests.support.pictures import showing
from tests.support.proxy import command, eventually

ALICE, BOB = {"authorization": "Bearer alice-key"}, {"authorization": "Bearer bob-key"}


async def content(proxy, headers=None, **fields):
    return (await proxy.ask(headers, **fields)).answer.content


async def test_fifty_callers_cause_one_call_and_get_one_answer_for_ever(start, fickle):
    proxy = await start(mode="pin")
    replies = await asyncio.gather(*(proxy.ask(ALICE, stream=number % 2 == 0) for number in range(50)))
    assert ({reply.answer.content for reply in replies}, len(fickle.posts)) == ({"Answer 1"}, 1)
    assert sorted(reply.headers["x-samestream-source"] for reply in replies) == ["journal"] * 49 + ["live"]
    assert (len(proxy.records()), sum(record.pinned for record in proxy.records())) == (50, 1)
    assert await proxy.metric("journal_lookups_total", result="hit") == 49
    assert [await content(proxy, key) for key in (BOB, None, {"x-api-key": "alice-key"})] == [
        "Answer 2",
        "Answer 3",
        "Answer 1",
    ]
    assert "alice" not in str([record.to_json() for record in proxy.records()])
    await proxy.stop()
    await fickle.stop()
    assert await content(await start(mode="pin", main={"dialect": "auto"}), ALICE, stream=True) == "Answer 1"
    assert await content(await start(mode="offline", backends={})) == "Answer 1"


async def test_a_pinned_answer_comes_whole_in_either_form(start, backend):
    call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    logprobs = {"content": [{"token": "Hi", "logprob": -1.0, "bytes": None, "top_logprobs": []}]}
    backend.plays(
        chunk({"reasoning": "Hm"}),
        chunk({"content": "Hi"}, logprobs=logprobs, mine=[1]),
        chunk({"tool_calls": [call]}),
        *says()[-2:],
    )
    proxy = await start(mode="pin")
    first, again = [await proxy.ask(tools=tools("f")) for _ in range(2)]
    streamed = await proxy.ask(tools=tools("f"), stream=True, stream_options={"include_usage": True})
    assert again.json["choices"] == first.json["choices"] and streamed.answer == first.answer
    assert (streamed.answer.usage, streamed.answer.ids, len(backend.posts)) == (USAGE, ["call_1"], 1)
    assert again.headers["x-samestream-recording"] == first.id != again.id


async def test_followers_stream_along_and_survive_the_first_caller(start, backend):
    proxy = await start(mode="pin")
    backend.script = None
    opening = asyncio.ensure_future(proxy.open(stream=True))
    request = await backend.next()
    request.begin()
    await request.send(text("One"))
    first, follower = await opening, await proxy.open(stream=True)
    await follower.content.readuntil(b"One")
    first.close()
    await eventually(proxy.records)
    await request.send(text(" two"))
    await follower.content.readuntil(b" two")
    await request.send(DONE)
    await follower.read()
    assert (await content(proxy), len(backend.posts)) == ("One two", 1)
    assert [(one.outcome, one.pinned) for one in proxy.records()] == [("cancelled", False), ("ok", True), ("ok", False)]


async def test_the_last_caller_to_leave_cancels_the_backend_and_pins_nothing(start, backend):
    proxy = await start(mode="pin")
    backend.script = None
    opening = asyncio.gather(*(proxy.open(stream=True) for _ in range(2)))
    request = await backend.next()
    request.begin()
    await request.send(text("Half"))
    for response in await opening:
        response.close()
    await asyncio.wait_for(request.closed.wait(), 10)
    backend.plays(*says("Whole"))
    assert await content(proxy) == "Whole"


@pytest.mark.parametrize("events", [[text("Half")], says(), says("!" * 2000)], ids=["failed", "empty", "loop"])
async def test_a_bad_answer_is_never_pinned(start, backend, events):
    proxy = await start(mode="pin")
    backend.plays(*events)
    await proxy.ask()
    backend.plays(*says("Good"))
    assert ([await content(proxy) for _ in range(2)], len(backend.posts)) == (["Good"] * 2, 2)


async def test_what_is_not_pinned(start, fickle):
    proxy = await start(mode="pin")
    assert [await content(proxy, messages=showing("/cat.png")) for _ in range(2)] == ["Answer 1", "Answer 2"]
    assert [await content(proxy, {"x-samestream-sampling": "varied"}) for _ in range(2)] == ["Answer 3", "Answer 4"]
    assert [await content(proxy, messages=showing(b"inline")) for _ in range(2)] == ["Answer 5"] * 2


async def test_pins_belong_to_a_backend_and_its_revision_and_expire(start, fickle):
    configs = [{}, {}, {"main": {"revision": 2}}, {"backends": {"other": {"url": fickle.url}}}, {"pin": {"ttl": "1ms"}}]
    answers = [await content(await start(mode="pin", **config)) for config in configs]
    assert answers == ["Answer 1", "Answer 1", "Answer 2", "Answer 3", "Answer 4"]


async def test_unpin(start, fickle):
    proxy = await start(mode="pin")
    await proxy.ask(model="other")
    repeated = [await proxy.ask() for _ in range(2)][1]
    assert command("log", "unpin", repeated.id[:10], "--journal", proxy.journal).stdout == "Unpinned 1.\n"
    assert [await content(proxy), await content(proxy, model="other")] == ["Answer 3", "Answer 1"]
    assert command("log", "unpin", "--journal", proxy.journal).returncode == 2
    assert command("log", "unpin", "--model", "o*", "--journal", proxy.journal).stdout == "Unpinned 1.\n"
    assert [await content(proxy), await content(proxy, model="other")] == ["Answer 3", "Answer 4"]


async def test_two_proxies_on_one_journal_settle_on_the_first_commit(start, backend):
    proxies = [await start(mode="pin") for _ in range(2)]
    backend.script = None
    slow = asyncio.create_task(content(proxies[0], ALICE))
    waiting = await backend.next()
    backend.plays(*says("First"))
    assert await content(proxies[1], ALICE) == "First"
    await waiting.stream(*says("Second"))
    await slow
    assert [await content(proxy, ALICE) for proxy in proxies] == ["First"] * 2


async def test_drift_is_counted_and_marked_in_live_mode(proxy, backend):
    replies = []
    for answer in ("A", "A", "B", "B"):
        backend.plays(*says(answer))
        replies.append(await proxy.ask())
        await proxy.ask({"x-samestream-sampling": "varied"})
    assert [(one.id, one.drifted_from) for one in proxy.records() if "drift" in one.flags] == [
        (replies[2].id, replies[1].id)
    ]
    assert await proxy.metric("drift_total") == 1


async def test_pin_mode_needs_the_answers(start):
    with pytest.raises(UsageError, match="`pin` needs the answers"):
        await start(mode="pin", journal={"bodies": False})


async def test_an_answer_that_lacks_a_choice_is_not_pinned(start, backend):
    proxy = await start(mode="pin")
    backend.plays(text("Only one", "stop"))
    assert not proxy.record(await proxy.ask(n=2)).pinned
