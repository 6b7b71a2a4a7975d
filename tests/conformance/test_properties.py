"""However the bytes or the text are cut, the answer is the same; and our own output needs no repair."""

import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.conformance.cases import CASES
from tests.support.backend import DONE, USAGE, chunk, sse
from tests.support.offline import cut, normalize, normalize_text, tools

PLAYABLE = [case for case in CASES if case["status"] == 200]
WORDS = ["a", " ", "\n", "é", "😀", "\u2028", '"', "\\", "<", "EN", "D", "END", "<think>", "</think>", "<|im_end|>"]
WORDS += ["<tool_call>", "</tool_call>", '{"name": "f", "arguments": {"a": "}"}}', '{"name": "g"}', "content", "m"]
texts = st.lists(st.sampled_from(WORDS), max_size=12).map("".join)
requests = st.fixed_dictionaries(
    {},
    optional={
        "stop": st.sampled_from([["END"], ["\n", "NDa", "aEND"]]),
        "tools": st.just(tools("f")),
        "rules": st.just([{"trim": True}]),
        "stream_options": st.just({"include_usage": True}),
    },
)
fragments = st.fixed_dictionaries(
    {
        "function": st.fixed_dictionaries(
            {"arguments": st.sampled_from(["", "{}", '{"a":', "1}", '{"b":2}'])},
            optional={"name": st.sampled_from("fg")},
        )
    },
    optional={"index": st.integers(0, 2), "id": st.sampled_from(["", "x", "y"])},
)
deltas = st.fixed_dictionaries(
    {},
    optional={
        "role": st.just("assistant"),
        "content": texts | st.none(),
        "reasoning": texts,
        "tool_calls": st.lists(fragments, max_size=2),
    },
)
events = st.lists(
    st.builds(chunk, deltas, st.sampled_from([None] * 6 + ["", "stop", "length", "eos_token"]))
    | st.builds(lambda content, ids: chunk({"content": content}, token_ids=ids), texts, st.sampled_from([None, [1]]))
    | st.sampled_from([chunk() | {"choices": [], "usage": USAGE}, "null"]),
    max_size=10,
).flatmap(lambda body: st.sampled_from([body, [*body, DONE], [*body, DONE], [*body, {"error": "No"}], [*body, "{"]]))


def written(normalized):
    """Its bytes, without the ids that were drawn for calls."""
    return re.sub(rb"call_[0-9a-f]{24}", b"", b"".join(normalized.writes))


def options_of(case):
    request = {name: value for name, value in case["request"].items() if name != "stream"}
    return {"dialect": case["dialect"], "rules": case["rules"]} | request


@pytest.mark.parametrize("case", PLAYABLE, ids=lambda case: case["name"])
def test_a_byte_at_a_time_and_a_second_pass(case):
    whole = b"".join(case["writes"])
    once = normalize(case["writes"], **options_of(case))
    assert normalize([whole[at : at + 1] for at in range(len(whole))], **options_of(case)).answer == once.answer
    if not once.answer.error:
        again = normalize(once.writes, **options_of(case) | {"rules": []})
        assert (again.repairs, again.answer) == (set(), once.answer)


@given(events, requests, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans(), st.data())
def test_any_stream_cut_anywhere(events, request, line_end, escaped, data):
    lines = [event if isinstance(event, str) else json.dumps(event, ensure_ascii=escaped) for event in events]
    writes = [sse(line).replace(b"\n", line_end) for line in lines]
    assert normalize(cut(data, b"".join(writes)), **request).answer == normalize(writes, **request).answer


@given(texts, requests, st.sampled_from(["stop", "length", None]), st.data())
def test_any_text_cut_anywhere(whole, request, finish, data):
    pieces = cut(data, whole)
    assert normalize_text(pieces, finish, **request).answer == normalize_text([whole], finish, **request).answer


@given(events, requests)
def test_our_own_output_needs_no_repair_of_its_form(events, request):
    once = normalize([sse(event) for event in events], **request)
    # A call that the token limit left empty stays so, though text after that finish may still hit a stop.
    assume("cut_stop" not in once.repairs or all(arguments for _, arguments in once.answer.calls))
    # Text rules are left out here: lifting one block or call can lay another bare.
    rules = [
        {
            "repairs": dict.fromkeys(
                ["lift_reasoning", "lift_tool_calls", "drop_end_token", "drop_resent_arguments"], False
            )
        }
    ]
    again = normalize(once.writes, **request | {"rules": rules, "stop": None})
    assert (again.answer.content, again.answer.reasoning) == (once.answer.content, once.answer.reasoning)
    if not once.answer.error:
        assert (again.repairs, again.answer) == (set(), once.answer)


@given(st.lists(texts.filter(bool), min_size=3, max_size=8), st.sampled_from(["content", "reasoning"]), st.booleans())
def test_the_short_cut_for_plain_chunks_equals_the_general_path(pieces, field, escaped):
    chunks = [chunk({field: piece}, token_ids=[7]) | {"system_fingerprint": "fp"} for piece in pieces]
    writes = [sse(json.dumps(one, ensure_ascii=escaped)) for one in chunks] + [sse(DONE)]
    halves = [half for write in writes for half in (write[:9], write[9:])]
    assert b"".join(normalize(writes).writes) == b"".join(normalize(halves).writes)


@given(
    st.lists(st.binary(max_size=20) | st.sampled_from([b"data: ", b"\n", b"{", b'{"choices":', b"[", b"event: error"]))
)
def test_noise_is_an_error_and_never_a_crash(reads):
    assert normalize(reads).answer.error or b"[DONE]" in b"".join(reads)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["", "stop", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["text", "function", "name", "arguments", "type", "index", "id"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@given(
    st.dictionaries(st.sampled_from(["content", "reasoning", "tool_calls", "role"]), json_values),
    json_values,
    json_values,
)
def test_fields_of_any_type_give_a_lawful_stream(delta, finish, index):
    answer = normalize([sse(chunk(delta, finish, index=index), DONE)]).answer
    assert answer.error or answer.finish_reason


@given(st.lists(texts.filter(bool), min_size=3, max_size=8), st.sampled_from([b"\n", b"\r\n"]), requests)
def test_several_plain_chunks_in_one_read_equal_the_general_path(pieces, line_end, request):
    writes = [sse(chunk({"content": piece})).replace(b"\n", line_end) for piece in pieces] + [sse(DONE)]
    halves = [half for write in writes for half in (write[:9], write[9:])]
    together = normalize([writes[0], b"".join(writes[1:])], **request)
    assert written(together) == written(normalize(halves, **request))
