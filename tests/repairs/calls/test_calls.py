import pytest

from tests.support.backend import DONE, chunk, sse
from tests.support.offline import normalize, tools

A, B = '{"a":1}', '{"b":2}'


def calls_of(pieces, finish="tool_calls", **request):
    deltas = [
        {"tool_calls": [{"index": index, "id": identity, "function": {"name": name, "arguments": arguments}}]}
        for index, identity, name, arguments in pieces
    ]
    request = {"tools": tools("f", "g", "get_time")} | request
    return normalize([sse(*map(chunk, deltas), chunk(finish=finish), DONE)], **request).answer


_ = None
CASES = {
    "one id for two calls, no index": ([(_, "x", "f", A), (_, "x", "f", B)], [("f", A), ("f", B)]),
    "one id, two indexes, interleaved": (
        [(0, "x", "f", ""), (1, "x", "g", ""), (0, "x", _, A), (1, "x", _, B)],
        [("f", A), ("g", B)],
    ),
    "one index, two ids, interleaved": (
        [(0, "x", "f", '{"a":'), (0, "y", "f", '{"b":'), (0, "x", _, "1}"), (0, "y", _, "2}")],
        [("f", A), ("f", B)],
    ),
    "no labels at all": (
        [(_, _, "f", '{"a"'), (_, _, _, ":1}"), (_, _, "g", ""), (_, _, _, B)],
        [("f", A), ("g", B)],
    ),
    "the same tool twice under one index, in fragments": (
        [(0, _, "f", ""), (0, _, _, A), (0, _, "f", ""), (0, _, _, '{"b"'), (0, _, _, ":2}")],
        [("f", A), ("f", B)],
    ),
    "only the first call has an id": ([(0, "x", "f", A), (1, _, "f", B)], [("f", A), ("f", B)]),
    "an index that counts fragments": ([(0, "x", "f", ""), (1, _, _, '{"a":'), (2, _, _, "1}")], [("f", A)]),
    "a counting index with the name repeated": ([(0, "x", "f", '{"a":'), (1, "x", "f", "1}")], [("f", A)]),
    "a new id and the name on each fragment": (
        [(0, "x", "f", ""), (0, "y", "f", '{"a":'), (0, "z", "f", "1}")],
        [("f", A)],
    ),
    "two equal calls with ids of their own": ([(0, "x", "f", A), (0, "y", "f", A)], [("f", A), ("f", A)]),
    "two equal calls with indexes of their own": ([(0, "x", "f", A), (1, "x", "f", A)], [("f", A), ("f", A)]),
    "a name in pieces": ([(0, "x", "get_", ""), (0, _, "time", ""), (0, _, _, A)], [("get_time", A)]),
    "a name that grows": ([(0, "x", "get", ""), (0, "x", "get_time", A)], [("get_time", A)]),
    "the whole call again at the end": (
        [(0, "x", "f", '{"a":'), (0, _, _, "1}"), (0, "x", "f", '{"a": 1}')],
        [("f", A)],
    ),
    "a placeholder before the arguments": ([(0, "x", "f", "{}"), (0, _, _, '{"a":'), (0, _, _, "1}")], [("f", A)]),
    "an empty object after the arguments": ([(0, "x", "f", A), (0, _, _, "{}")], [("f", A)]),
    "a second call that is named late": (
        [(0, "x", "f", A), (1, "y", _, '{"b":'), (1, _, "g", "2}")],
        [("f", A), ("g", B)],
    ),
    "a call without arguments, then another tool": ([(0, _, "f", ""), (0, _, "g", B)], [("f", "{}"), ("g", B)]),
    "ever new ids, and a nested object": (
        [(0, "x", "f", '{"a":'), (0, "y", "f", B), (0, "z", "f", "}")],
        [("f", '{"a":{"b":2}}')],
    ),
    "ever new ids, white space and an empty end": (
        [(0, "w", "f", '{"a":'), (0, "x", "f", " "), (0, "y", "f", "1}"), (0, "z", "f", "")],
        [("f", '{"a": 1}')],
    ),
    "an empty piece after a call": ([(0, "x", "f", A), (1, "", "", "")], [("f", A)]),
    "the same tool again without arguments": ([(_, _, "f", A), (_, _, "f", "{}")], [("f", A), ("f", "{}")]),
    "1 is not true": ([(0, _, "f", A), (0, _, "f", '{"a":true}')], [("f", A), ("f", '{"a":true}')]),
    "a name in pieces that is not offered": ([(0, "x", "sea", ""), (0, _, "rch", A)], [("search", A)]),
    "braces inside strings": ([(0, "x", "f", '{"a":"}'), (0, _, _, '{\\"'), (0, _, _, '"}')], [("f", '{"a":"}{\\""}')]),
    "the name inside the arguments": ([(0, "", _, '{"function":{"_name":"g",'), (0, "", _, '"b":2}}')], [("g", B)]),
    "an emoji cut between its halves": ([(0, "x", "f", '{"a":"\ud83c'), (0, _, _, '\udf31"}')], [("f", '{"a":"🌱"}')]),
}


@pytest.mark.parametrize(("pieces", "expected"), CASES.values(), ids=CASES)
def test_identity(pieces, expected):
    answer = calls_of(pieces)
    assert (answer.calls, answer.finish_reason) == (expected, "tool_calls")


def test_a_call_that_is_never_named_is_an_error_that_keeps_its_text():
    answer = calls_of([(0, "x", _, A)])
    assert (answer.content, answer.error["code"]) == (A, "bad_backend_answer")


def test_arguments_are_not_invented_for_a_call_that_the_limit_cut_off():
    answer = calls_of([(0, "x", "f", ""), (1, "y", "g", "")], "length")
    assert (answer.calls, answer.finish_reason) == ([("f", "{}"), ("g", "")], "length")


def test_a_forced_call_keeps_stop():
    assert calls_of([(0, "x", "f", A)], "stop", tool_choice=tools("f")[0]).finish_reason == "stop"


def test_legacy_function_calls_keep_their_form():
    events = [chunk({"function_call": {"name": "f", "arguments": part}}) for part in ('{"a"', ":1}")]
    result = normalize([sse(*events, DONE)], functions=[{"name": "f"}])
    assert result.answer.finish_reason == "function_call"
    assert b"".join(result.writes).count(b'"function_call":{"name":"f"') == 1


def test_an_empty_piece_is_no_call():
    answer = calls_of([(0, "", "", "")], "stop")
    assert (answer.content, answer.calls, answer.finish_reason) == ("", [], "stop")


def test_equal_calls_side_by_side_are_two():
    call = {"function": {"name": "f", "arguments": A}}
    assert normalize([sse(chunk({"tool_calls": [call, call]}), DONE)]).answer.calls == [("f", A)] * 2


def test_calls_that_interleave_within_a_chunk_leave_it_with_each_index_once():
    pieces = [(0, "f", '{"a":'), (1, "g", '{"b":'), (0, _, "1}"), (1, _, "2}")]
    calls = [{"index": index, "function": {"name": name, "arguments": text}} for index, name, text in pieces]
    assert normalize([sse(chunk({"tool_calls": calls}), DONE)]).answer.calls == [("f", A), ("g", B)]


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("more", ["", "\n", "{}", "resent"])
@pytest.mark.parametrize("head", [B, '{"b'])
def test_a_call_that_came_complete_beside_another_keeps_its_index(index, more, head):
    def piece(index, arguments, name=None):
        return {"index": index, "function": {"name": name, "arguments": arguments}}

    later = piece(index, [A, B][index] if more == "resent" else more)
    rest = piece(1, B.removeprefix(head))
    deltas = [[piece(0, A, "f"), piece(1, head, "f")], *([[rest], [later]] if index else [[later], [rest]])]
    answer = normalize([sse(*(chunk({"tool_calls": calls}) for calls in deltas), DONE)], tools=tools("f")).answer
    assert [(name, arguments.rstrip()) for name, arguments in answer.calls] == [("f", A), ("f", B)]
