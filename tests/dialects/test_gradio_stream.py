"""The decoder on scripted jobs. tests/live/test_gradio.py drives real apps."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.dialects.decoder import Expected
from samestream.dialects.registry import dialect_named
from tests.support.backend import sse
from tests.support.offline import PACKS


def generating(value):
    return {"msg": "process_generating", "success": True, "output": {"data": [value]}}


def completed(value):
    return {"msg": "process_completed", "success": True, "output": {"data": [value]}}


def decode(*events, diffs=True, stream=True):
    sent = {"read": {"output": 0, "diffs": diffs, "placeholders": ["", "..."]}}
    decoder = dialect_named("gradio", PACKS).decoder(Expected(True, stream, "m", 1, sent=sent), set(), 1 << 20)
    deltas = [delta for event in events if not decoder.ended for delta in decoder.feed(sse(event))] + decoder.close(
        False
    )
    texts = ("".join(getattr(delta, name) for delta in deltas) for name in ("reasoning", "content"))
    return *texts, decoder.failure.code if decoder.failure else decoder.done


def test_edit_lists_on_a_chatbot():
    question = {"role": "user", "content": "Hi"}
    thought = {"role": "assistant", "content": "Hm", "metadata": {"title": "Thinking"}}
    answer = {"role": "assistant", "content": [{"type": "text", "text": "..."}]}
    path = [2, "content", 0, "text"]
    edits = [
        [["add", [1], thought]],
        [["add", [2], answer]],
        [],
        [["replace", path, "A▌"]],
        [["replace", path, "A b"]],
        [["append", path, "c"]],
    ]
    assert decode(generating([question]), *map(generating, edits), completed({"__type__": "update"})) == (
        "Hm",
        "A bc",
        True,
    )


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ({"msg": "process_completed", "success": True, "output": {}}, "backend_aborted"),
        ({"msg": "process_completed", "success": False, "output": {"error": None}}, "backend_failed"),
        ({"msg": "unexpected_error", "message": "Session not found"}, "backend_failed"),
        ({"msg": "close_stream"}, False),
        ({"msg": "process_completed", "success": False, "output": "odd"}, "backend_failed"),
        (generating([["append", [5, "x"], "a"]]), "bad_backend_answer"),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
def test_anything_but_a_result_is_a_failure_that_keeps_the_text(ending, verdict, stream):
    assert decode(generating("So"), generating([["append", [], " far "]]), ending, stream=stream) == (
        "",
        "So far ",
        verdict,
    )


@given(st.text("a .\n世😀", max_size=8), st.sets(st.integers(0, 30)), st.booleans())
def test_text_that_grows_by_bytes_comes_out_whole(text, cuts, diffs):
    values = [text.encode()[:end].decode(errors="replace") for end in sorted(cuts)]
    edits = [
        [["append", [], new[len(old) :]] if new.startswith(old) else ["replace", [], new]]
        for old, new in itertools.pairwise(values)
    ]
    events = map(generating, values[:1] + edits if diffs else values)
    assert decode(*events, completed(text), diffs=diffs) == ("", text, True)


def test_an_edit_at_an_impossible_position():
    assert decode(generating([]), generating([["add", [10**30], "a"]])) == ("", "", "bad_backend_answer")
