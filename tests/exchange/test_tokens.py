"""Tokens that take the lane reach the client, the journal and later callers just as all others do."""

import asyncio
import functools
import json
import re
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from samestream.exchange.lane import Lane

from samestream.core.record import Raw
from tests.support.backend import DONE, chunk, sse, text
from tests.support.grammar import read_stream
from tests.support.offline import body_of, parts_of, tools
from tests.support.proxy import eventually

PLAIN = [" the", " tide", "a", " é", "😀", "\u2028x", '"', "\\", "\x00", "1<2", " ab" * 40, "!" * 300]
NOTABLE = [" ", "\n", "\x1c", "<", "E", "EN", "ND", "END", "<think>", "</think>", "<|im_end|>", "<|im", "_end|>", "["]
NOTABLE += ["<tool_call>", "</tool_call>", '{"name": "f", "arguments": {}}', "[TOOL_CALLS]", "<|channel|>", "\ud83d"]
CALL = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
WORDS = [f" word{number}" for number in range(8)]


def run(reads, lanes, **options):
    """What was written and kept, and how many reads a lane carried."""
    pipeline, encoder, _ = parts_of(**options)
    writes, deltas, raw, lane = [], [], Raw(), None
    for at, read in enumerate(reads):
        if lane and lane.carry(read, at):
            continue
        deltas += lane.close(raw) if lane else []
        deltas += (fresh := pipeline.feed(read, at))
        writes.append(encoder.encode(fresh))
        going_on = lanes and pipeline.repeating and not pipeline.satisfied
        lane = Lane.open(pipeline, encoder, writes.append, 1 << 20) if going_on else None
    deltas += lane.close(raw) if lane else []
    tails, ending = pipeline.close()
    writes.append(encoder.encode(tails) + encoder.end(ending))
    assert raw.pieces == [reads[at] for at in raw.times]
    for call in (call for delta in deltas for call in delta.calls or ()):
        call.id = None  # drawn at random, here and in the bytes
    return ([re.sub(rb'"id":"\w+"', b"", one) for one in writes], deltas, pipeline.notes), len(raw.pieces)


pieces = st.lists(st.sampled_from(PLAIN * 3 + NOTABLE), min_size=1, max_size=2).map("".join)
others = [chunk({"reasoning": "Hm"}), chunk(finish="stop"), chunk({"content": "b"}, index=1), chunk(mine=[1])]
others += [chunk({"tool_calls": [{"index": 0, "id": "x", "function": {"name": "f", "arguments": "{}"}}]})]
options = st.fixed_dictionaries(
    {"model": st.sampled_from(["m", "qwen", "gpt-oss", "deepseek-r1", "mistral"])},
    optional={
        "stop": st.sampled_from([["END"], ["\n", "aEND"]]),
        "tools": st.just(tools("f")),
        "rules": st.sampled_from([[{"trim": True}], [{"on_loop": "stop"}], [{"reasoning": "inline"}]]),
        "n": st.just(2),
        "prompt": st.just("Hi"),
        "stream_options": st.just({"include_usage": True}),
    },
)


@given(st.lists(st.lists(pieces.map(text), max_size=15) | st.sampled_from(others).map(lambda one: [one])), options)
@example([[text("a" + CALL), text(" the")]], {"tools": tools("f")})
@example([[text("a<tool"), text(CALL[5:-12] + "a"), text("b")]], {"tools": tools("f")})
@example([[text("a[TOOL"), text("s")]], {"model": "mistral", "tools": tools("f")})
@example([[text("aEN"), text("D")]], {"stop": "END"})
@example([[text("a<|im_end|>"), text("b<|im"), text("c")]], {})
@example([[text("a\x1c"), text("b")]], {"rules": [{"trim": True}]})
def test_the_lane_equals_the_general_path(runs, options):
    events = [*map(text, WORDS[:3]), *(event for events in runs for event in events), chunk(finish="length"), DONE]
    reads = [sse(event) for event in events]
    assert run(reads, True, **options)[0] == run(reads, False, **options)[0]


def test_plain_text_takes_the_lane_unless_a_stage_has_to_see_all_of_it():
    reads = [sse(text(word)) for word in WORDS]
    assert run(reads, True)[1] == run(reads, True, tools=tools("f"), stop="END")[1] == 5
    assert [run(reads, True, rules=[rule])[1] for rule in ({"on_loop": "stop"}, {"reasoning": "inline"})] == [0, 0]


@pytest.fixture(params=[0, 1], ids=["direct", "retrying"])
def start(start, request):
    return functools.partial(start, main={"retries": request.param})


async def in_step(proxy, backend, words):
    """A stream whose client has had each word before the next was sent, so that each was a read of its own."""
    backend.script = None
    opening = asyncio.ensure_future(proxy.open(stream=True))
    request = await backend.next()
    request.begin()
    for word in words:
        await request.send(text(word))
        await (await opening).content.readuntil(json.dumps(word).encode())
    return await opening, request


async def test_a_client_that_leaves_has_all_that_it_got_recorded(proxy, backend):
    with mock.patch.object(Lane, "carry", autospec=True, side_effect=Lane.carry) as carry:
        response, _ = await in_step(proxy, backend, WORDS)
    response.close()
    (record,) = await eventually(proxy.records)
    assert carry.call_count == 5
    assert (record.outcome, [delta.content for delta in record.deltas]) == ("cancelled", WORDS)
    assert record.raw.pieces == [sse(text(word)) for word in WORDS]
    assert record.raw.times == [delta.at for delta in record.deltas]


async def test_a_backend_that_breaks_off_has_its_loop_flagged(proxy, backend):
    response, request = await in_step(proxy, backend, ["and so on, " * 10] * 20)
    request.writer.close()
    assert b"backend_connection_lost" in await response.read()
    (record,) = proxy.records()
    assert (record.flags, len(record.deltas)) == (["loop"], 20)


async def test_a_caller_who_joins_gets_all_the_text_once(start, backend):
    proxy = await start(mode="pin")
    first, request = await in_step(proxy, backend, WORDS)
    follower = await proxy.open(stream=True)
    await request.send(text(" more"))
    await first.content.readuntil(b" more")
    await request.send(DONE)
    assert read_stream(await follower.read(), body_of(stream=True)).content == "".join(WORDS) + " more"


async def test_the_limit_on_an_answer_holds_to_the_byte(start, backend):
    limit = len(sse(*map(text, WORDS))) + 20
    proxy = await start(limits={"answer": limit})
    response, request = await in_step(proxy, backend, WORDS)
    await request.send(text(" beyond"))
    rest = await response.read()
    assert b"answer_too_large" in rest and b"beyond" not in rest
    assert len(b"".join(proxy.records()[0].raw.pieces)) == limit
