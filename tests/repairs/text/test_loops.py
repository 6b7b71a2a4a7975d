import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.backend import DONE, chunk, says, sse
from tests.support.offline import however_cut, normalize, normalize_text, tools

STOP = {"rules": [{"on_loop": "stop"}]}


def prose(length, seed=1):
    return "".join(random.Random(seed).choices("abcdefghij klmnop\n", k=length))


@given(st.integers(0, 300), st.integers(1, 120) | st.integers(1, 3000), st.integers(1, 500))
def test_a_loop_is_caught_within_1000_characters_or_20_repeats(lead, period, piece):
    whole = prose(lead, 2) + prose(period) * (3000 // period + 25)
    answer = normalize_text([whole[at : at + piece] for at in range(0, len(whole), piece)], **STOP).answer
    assert answer.finish_reason == "length" and whole.startswith(answer.content)
    assert 300 <= len(answer.content) <= lead + max(1000, 20 * period)


@pytest.mark.parametrize("unit", ["\n", " ", "\t\t\n", "<|endoftext|>", "1, ", "- item\n"])
def test_white_space_and_held_text_loop_too(unit):
    answer = however_cut('<tool_call>{"name": "f", "arguments": "' + unit * 2000, tools=tools("f"), **STOP)
    assert answer.finish_reason == "length" and 800 < len(answer.content) < 1050


def test_a_loop_in_reasoning():
    result = normalize([sse(*[chunk({"reasoning": "Wait, "})] * 500, DONE)], **STOP)
    assert result.answer.finish_reason == "length" and len(result.answer.reasoning) <= 1000


@pytest.mark.parametrize(
    "written",
    [
        "=" * 299,
        "".join(f"Verse {number} {prose(40, number)}\n" + "Row, row, row your boat\n" * 4 for number in range(50)),
        "".join(f"| {number} | same | same |\n" for number in range(500)),
        "|   |   |   |\n" * 150,
        "| yes | no |\n" * 150,
        ("[" + "0, " * 40 + "0],\n") * 60,
    ],
    ids=["a rule", "a refrain", "a table", "an empty table", "equal rows", "a grid"],
)
def test_what_is_no_loop(written):
    assert normalize_text([written], "length", **STOP).flags == set()


def test_a_shorter_run_counts_only_if_the_token_limit_ended_it():
    written = ["I don't know. " * 30]
    assert (normalize_text(written, "length").flags, normalize_text(written, "stop").flags) == ({"loop"}, set())


@pytest.mark.parametrize(
    ("pieces", "flags"), [([], {"empty"}), ([" \n"], {"empty"}), (["<think>a"], {"empty"}), (["0"], set())]
)
def test_an_empty_answer_is_flagged(pieces, flags):
    assert normalize_text(pieces).flags == flags


async def test_a_flood_of_token_zero_is_explained_in_the_log_and_the_journal(spawn, configure, backend):
    backend.plays(*says(*["![]("] * 400, finish="length"))
    proxy = await spawn("serve", "--config", configure())
    reply = await proxy.ask(stream=True)
    record = proxy.record(reply)
    assert (reply.answer.content, record.flags) == ("![](" * 400, ["loop", "nan_logits"])
    assert "bfloat16 or float32" in record.advice and record.advice in proxy.log.read_text()
    assert await proxy.metric("degenerate_outputs_total", kind="loop") == 1


@pytest.mark.parametrize(("on_loop", "status"), [("stop", 200), ("error", 502)])
async def test_a_loop_that_is_cut_cancels_a_backend_that_would_never_end(start, backend, on_loop, status):
    async def endless(request):
        request.begin()
        await request.send(*[chunk({"content": "again "})] * 200)

    backend.script = endless
    assert (await (await start(rules=[{"on_loop": on_loop}])).ask()).status == status
    await backend.posts[0].closed.wait()
