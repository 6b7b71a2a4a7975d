"""Tokens that take the short cut reach the client, the journal and later callers just as all others do."""

import asyncio
import functools
import json
import re
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from samestream.apis import APIS, openai
from samestream.core.choices import gather
from samestream.core.events import Delta, Deltas
from samestream.stream.token_pattern import TokenPattern
from tests.support.backend import DONE, chunk, sse, text
from tests.support.grammar import read_stream
from tests.support.offline import body_of, parts_of, tools
from tests.support.proxy import eventually

PLAIN = [" the", " tide", "a", " é", "😀", "\u2028x", '"', "\\", "\x00", "1<2", " ab" * 40, "!" * 300]
NOTABLE = [" ", "\n", "\x1c", "<", "E", "EN", "ND", "END", "<think>", "</think>", "<|im_end|>", "<|im", "_end|>", "["]
NOTABLE += ["<tool_call>", "</tool_call>", '{"name": "f", "arguments": {}}', "[TOOL_CALLS]", "<|channel|>", "\ud83d"]
CALL = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
WORDS = [f" word{number}" for number in range(8)]


def arguments(piece, index=0, **labels):
    function = {"arguments": piece} | ({"name": "f"} if labels else {})
    return chunk({"tool_calls": [{"index": index, "function": function} | labels]})


KINDS = {
    "content": text,
    "reasoning": lambda piece: chunk({"reasoning": piece}),
    "both names": lambda piece: chunk({"reasoning": piece, "reasoning_content": piece}),
    "token ids": lambda piece: chunk({"content": piece}, token_ids=[7]),
    "arguments": arguments,
    "second call": lambda piece: arguments(piece, 1),
}


def run(reads, path="/v1/chat/completions", **options):
    """What was written and recorded, and how many tokens took the short cut."""
    pipeline, encoder, body = parts_of(**options)
    if APIS[path].translate and "messages" in body:
        encoder = APIS[path].encoder(openai.parse(body | {"n": 1}, "chat"), "1", 1, {"model": "m"})
    output, writes = [], []
    for at, read in enumerate(reads):
        output += (fresh := pipeline.feed(read, at))
        writes.append(encoder.encode(fresh))
    tails, ending = pipeline.close()
    writes.append(encoder.encode(tails) + encoder.end(ending))
    deltas = Deltas(output + tails + ending.finishes)
    assert gather(deltas.joined()) == gather(list(deltas))
    assert deltas.columns() == Deltas(list(deltas)).columns()
    said = re.sub(r'"completed_at":\d+', "", repr((writes, list(deltas))))
    for call in (call for delta in deltas for call in delta.calls or () if call.id and len(call.id) > 1):
        said = said.replace(call.id, "")  # drawn at random
    return (said, pipeline.notes), sum(not isinstance(item, Delta) for item in output)


def in_general(reads, **options):
    with mock.patch.object(TokenPattern, "of", return_value=None):
        result, tokens = run(reads, **options)
    assert not tokens
    return result


pieces = st.lists(st.sampled_from(PLAIN * 3 + NOTABLE), min_size=1, max_size=2).map("".join)
others = [chunk({"reasoning": "Hm"}), chunk(finish="stop"), chunk({"content": "b"}, index=1), chunk(mine=[1])]
others += [arguments("{}", id="x"), arguments('{"a":"', id="x"), arguments('{"b":"', 1, id="y"), text("<think>")]
rows = st.builds(lambda kind, row: list(map(KINDS[kind], row)), st.sampled_from(list(KINDS)), st.lists(pieces))
rules = [{"trim": True}, {"on_loop": "stop"}, {"on_loop": "error"}, {"reasoning": "inline"}, {"reasoning": "drop"}]
options = st.fixed_dictionaries(
    {"model": st.sampled_from(["m", "qwen", "gpt-oss", "deepseek-r1", "mistral"])},
    optional={
        "stop": st.sampled_from([["END"], ["\n", "aEND"]]),
        "tools": st.just(tools("f")),
        "rules": st.sampled_from(rules).map(lambda rule: [rule]),
        "path": st.sampled_from(["/v1/responses", "/v1/messages"]),
        "n": st.just(2),
        "prompt": st.just("Hi"),
        "stream_options": st.just({"include_usage": True}),
    },
)


@given(st.lists(rows | st.sampled_from(others).map(lambda one: [one])), options)
@example([[text("a" + CALL), text(" the")]], {"tools": tools("f")})
@example([[text("a<tool"), text(CALL[5:-12] + "a"), text("b")]], {"tools": tools("f")})
@example([[text("a[TOOL"), text("s")]], {"model": "mistral", "tools": tools("f")})
@example([[text("aEN"), text("D")]], {"stop": "END"})
@example([[text("a<|im_end|>"), text("b<|im"), text("c")]], {})
@example([[text("a\x1c"), text("b")]], {"rules": [{"trim": True}]})
def test_the_short_cut_equals_the_general_path(runs, options):
    events = [*map(text, WORDS[:3]), *(event for events in runs for event in events), chunk(finish="length"), DONE]
    reads = [sse(event) for event in events]
    assert run(reads, **options)[0] == in_general(reads, **options)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize(
    ("opening", "kind"),
    [
        (text("So"), "content"),
        (text("<think>So"), "content"),
        (KINDS["reasoning"]("So"), "reasoning"),
        (KINDS["both names"]("So"), "both names"),
        (arguments('{"a":"', id="x"), "arguments"),
    ],
)
def test_every_kind_of_token_takes_the_short_cut(opening, kind, path):
    reads = [sse(event) for event in (opening, *map(KINDS[kind], WORDS), chunk(finish="length"), DONE)]
    options = {"path": path, "tools": tools("f"), "stop": "END"}
    result, tokens = run(reads, **options)
    assert tokens >= len(WORDS) - 2 and result == in_general(reads, **options)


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
    response, _ = await in_step(proxy, backend, WORDS)
    response.close()
    (record,) = await eventually(proxy.records)
    assert (record.outcome, [delta.content for delta in record.deltas]) == ("cancelled", WORDS)
    assert record.raw.pieces == [sse(text(word)) for word in WORDS]
    assert record.raw.times == [delta.at for delta in record.deltas]


async def test_a_backend_that_breaks_off_has_its_loop_flagged(start, backend):
    proxy = await start(main={"retries": 0})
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


@pytest.mark.parametrize("stream", [True, False])
async def test_a_fault_in_the_last_deltas_still_ends_the_answer(proxy, backend, stream):
    backend.plays(text("Hel"), text("lo E"), chunk(finish="stop"), DONE)  # the `E` is held back to the end
    broken = mock.Mock(side_effect=KeyError)
    with mock.patch("samestream.repairs.text.stops.Stops.close", broken):
        reply = await asyncio.wait_for(proxy.ask(stream=stream, stop="END"), 10)
    assert broken.called and reply.answer.error["code"] == "internal_error"
    assert proxy.record(reply).outcome == "error"


async def test_a_fault_in_writing_the_last_deltas_still_ends_the_stream(proxy, backend):
    backend.plays(text("Hel"), text("lo E"), chunk(finish="stop"), DONE)
    original = openai.ChatEncoder._delta

    def fails_on_the_tail(self, delta):
        return {}["tail"] if delta.content == "E" else original(self, delta)

    with mock.patch.object(openai.ChatEncoder, "_delta", fails_on_the_tail):
        reply = await asyncio.wait_for(proxy.ask(stream=True, stop="END"), 10)
    assert (reply.answer.content, reply.answer.error["code"]) == ("Hello ", "internal_error")
