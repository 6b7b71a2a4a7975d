"""A stream is cut at every byte, and a second attempt carries it on."""

import json
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from samestream.core.errors import ApiError
from samestream.dialects.decoder import Expected
from tests.support.backend import DONE, chunk
from tests.support.grammar import read_stream
from tests.support.offline import parts_of, tools

LOST = ApiError(502, "lost", "backend_connection_lost")
WRITTEN = '<tool_call>{"name": "f", "arguments": {"a": "é"}}</tool_call>'
OPTIONS = {"tools": tools("f", "fg"), "stop": ["STOP"]}
words = st.lists(st.sampled_from(["a", " b", "é😀", "\n", "ST", "OP", "<", "<think>", "</think>", WRITTEN]), max_size=4)
texts = words.map("".join)
calls = st.lists(st.tuples(st.sampled_from(["f", "fg"]), texts.map(lambda text: json.dumps({"a": text}))), max_size=2)
answers = st.tuples(texts, texts, calls)


def stream_of(answer, size, tag):
    """`size` is that of its pieces, and `tag` makes its call ids its own."""
    reasoning, content, called = answer

    def pieces(text):
        return [text[at : at + size] for at in range(0, len(text), size)]

    deltas = [{"role": "assistant"}, *({"reasoning_content": one} for one in pieces(reasoning))]
    deltas += [{"content": one} for one in pieces(content)]
    for index, (name, arguments) in enumerate(called):
        labels = {"index": index, "id": f"{tag}{index}"}
        deltas.append({"tool_calls": [labels | {"type": "function", "function": {"name": name}}]})
        deltas += [{"tool_calls": [labels | {"function": {"arguments": one}}]} for one in pieces(arguments)]
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": "stop"}]}]
    return [f"data: {json.dumps(one, ensure_ascii=False)}\n\n".encode() for one in events] + [b"data: [DONE]\n\n"]


def received(*attempts, **options):
    """What the client gets. Each attempt but the last loses its connection."""
    pipeline, encoder, body = parts_of(resumable=True, **options or OPTIONS)
    data = b""
    for number, reads in enumerate(attempts):
        if number:
            pipeline.resume(Expected(True, True, "m", options.get("n", 1)))
        data += b"".join(encoder.encode(pipeline.feed(read)) for read in reads)
        output, ending = pipeline.close(None if reads is attempts[-1] else LOST)
        data += encoder.encode(output)
        if pipeline.closed:
            break
    if not pipeline.closed:
        held, whole = pipeline.abandon(0)
        data += encoder.encode(held)
        ending = whole or ending
    return read_stream(data + encoder.end(ending), body)


def cuts(events):
    for number, event in enumerate(events):
        yield from ([*events[:number], event[:at]] for at in range(len(event)))


@settings(max_examples=4)
@given(answers, st.integers(5, 30), st.integers(5, 30))
@example(("Hm é😀", "So ST", [("f", '{"a": "é😀"}'), ("fg", "{}")]), 3, 7)
@example(("", f"<think>a</think>b{WRITTEN}cSTOPd", []), 9, 4)
def test_an_equal_answer_is_whole_wherever_it_was_cut(answer, size, other_size):
    first, second = stream_of(answer, size, "old"), stream_of(answer, other_size, "new")
    whole = received(first)
    for broken in cuts(first):
        assert received(broken, second) == whole
    assert received(first[: len(first) // 2], second[: len(second) // 3], second[:-2], first) == whole


@settings(max_examples=6)
@given(answers, answers, st.data())
def test_two_answers_are_never_mixed(one, another, data):
    other = tuple(data.draw(st.sampled_from(pair)) for pair in zip(one, another, strict=True))
    first, second = stream_of(one, 20, "old"), stream_of(other, 13, "new")
    wholes = [received(first), received(second)]
    for broken in cuts(first):
        got = received(broken, second)
        if got.error:
            assert replace(got, error=None) == replace(received(broken, []), error=None)
        else:
            assert got in wholes


def test_a_call_keeps_the_id_that_the_client_has():
    answer = ("", "", [("fg", '{"a": "long enough"}'), ("fg", "{}")])
    assert received(stream_of(answer, 4, "old")[:4], stream_of(answer, 4, "new")).ids == ["old0", "new1"]


def scored(index, *tokens, finish=None):
    logprobs = {"content": [{"token": token, "logprob": -1} for token in tokens]}
    event = chunk({"content": "".join(tokens)}, finish, index=index, logprobs=logprobs)
    return f"data: {json.dumps(event)}\n\n".encode()


@pytest.mark.parametrize("kept", range(1, 4))
def test_several_choices_with_log_probabilities(kept):
    first = [scored(0, "a"), scored(1, "x", finish="length"), scored(0, "b")]
    second = [scored(1, "x", finish="length"), scored(0, "a", "b", "c", finish="stop"), f"data: {DONE}\n\n".encode()]
    got = received(first[:kept], second, n=2)
    assert got == received(second, n=2) and [one.logprobs for one in (got.choices[0], got.choices[1])] == [
        [*"abc"],
        ["x"],
    ]
