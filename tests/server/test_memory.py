"""The running exchanges stay within `limits.memory`."""

import asyncio

import pytest

from samestream.config import schema
from tests.support.backend import DONE, chunk, says, text
from tests.support.offline import tools
from tests.support.protocols import call

LIMITS = {"memory": "10MB"}


def saying(words):
    return [{"role": "user", "content": "word " * words}]


async def test_many_small_values_count_for_more_than_their_bytes(start):
    proxy = await start(limits=LIMITS)
    assert (await proxy.ask(messages=saying(100_000))).status == 200
    refused = await proxy.ask(words=["ab"] * 100_000)
    assert (refused.status, "limits.memory (10 MB)" in refused.json["error"]["message"]) == (413, True)


async def test_a_large_request_waits_its_turn_and_a_small_one_does_not(start, backend):
    proxy = await start(limits=LIMITS)
    backend.script = None
    first = asyncio.create_task(proxy.ask(messages=saying(240_000)))
    running = await backend.next()
    backend.plays(*says("Yes"))
    assert [(await proxy.ask(messages=saying(words))).status for words in (240_000, 1)] == [503, 200]
    await running.stream(*says("Yes"))
    await first
    assert (await proxy.ask(messages=saying(240_000))).status == 200


async def test_of_answers_that_outgrow_it_together_one_goes_on(start, backend):
    proxy = await start(limits=LIMITS)
    backend.script = None
    asking = [asyncio.create_task(proxy.ask(stream=True)) for _ in range(3)]
    requests = [await backend.next() for _ in asking]
    events = [*(text(f" {at}") for at in range(15_000)), chunk(finish="stop"), DONE]
    await asyncio.gather(*(request.stream(*events) for request in requests), return_exceptions=True)
    codes = [(reply.answer.error or {}).get("code") for reply in await asyncio.gather(*asking)]
    assert set(codes) == {None, "memory_full"} and len(proxy.records()) == 3


async def test_a_long_answer_is_stored_whole(proxy, backend):
    thought = [chunk({"reasoning_content": f" é{at}"}) for at in range(5000)]
    arguments = [call(0, "f", '{"a": "'), *(call(0, None, f" {at}") for at in range(5000)), call(0, None, '"}')]
    backend.plays(*thought, *arguments, chunk(finish="tool_calls"), DONE)
    reply = await proxy.ask(stream=True, tools=tools("f"))
    record = proxy.record(reply)
    assert "".join(delta.reasoning for delta in record.deltas) == reply.answer.reasoning
    assert (
        "".join(piece.arguments for delta in record.deltas for piece in delta.calls or ()) == reply.answer.calls[0][1]
    )
    assert b"".join(record.raw.pieces).count(b"data: ") == 10_004


@pytest.mark.parametrize(("written", "limit"), [("300000000\n", 200_000_000), ("max\n", None)])
def test_the_default_follows_the_containers_limit(monkeypatch, tmp_path, written, limit):
    (tmp_path / "memory.max").write_text(written)
    monkeypatch.setattr(schema, "CONTAINER_MEMORY", tmp_path / "memory.max")
    assert schema.Limits().memory == limit
