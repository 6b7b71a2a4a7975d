import json

import pytest

from tests.support.backend import DONE, USAGE, chunk, says, sse, text
from tests.support.offline import normalize

WITH_USAGE = {"stream_options": {"include_usage": True}}
HEL, LO = json.dumps(text("Hel")).encode(), json.dumps(text("lo", "stop")).encode()


def test_a_correct_stream_needs_no_repair():
    result = normalize([b": ping\n\n", *map(sse, says("Hel", "lo"))], **WITH_USAGE)
    assert (result.repairs, result.flags, result.answer.usage) == (set(), set(), USAGE)


@pytest.mark.parametrize(
    "stream",
    [
        b"\xef\xbb\xbfdata: %b\n\ndata: %b\n\n" % (HEL, LO),
        b"data: %b\ndata: %b\n" % (HEL, LO),
        b"data: %b\r\rdata: %b" % (HEL, LO),
        b"retry: 5\nid: 1\nevent: message\ndata: %b\n\nevent: ping\ndata: now\n\ndata: null\n\ndata: %b\n\n"
        % (HEL, LO),
        b"data: %b\n\ndata: %b\n\n" % (HEL.replace(b", ", b",\ndata: "), LO),
        b"%b\n%b\n" % (HEL, LO),
        b"data: %b\n\ndata: %b\n\ndata: [DONE]\n\ndata: nonsense\n\n" % (HEL, LO),
    ],
)
def test_framing(stream):
    for reads in ([stream], [stream[at : at + 1] for at in range(len(stream))]):
        answer = normalize(reads).answer
        assert (answer.content, answer.finish_reason) == ("Hello", "stop")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (b'data: {"choices": [\n\n' + sse(DONE), "not JSON"),
        (b"Internal Server Error\n\n" + sse(DONE), "Internal Server Error"),
        (b"event: error\ndata: out of memory\n\n", "out of memory"),
        (b'event: error\ndata: {"message": "out of memory"}\n\n', "out of memory"),
        (b'{"error": {"message": "out of memory"}}\n', "out of memory"),
        (sse({"detail": "out of memory"}, DONE), "out of memory"),
        (sse({"object": "error", "message": "out of memory"}), "out of memory"),
        (sse(chunk(finish="stop"), {"error": "out of memory"}), "out of memory"),
        (sse(chunk(finish="error") | {"error": {"message": "out of memory"}}), "out of memory"),
        (sse(chunk(finish="server_interrupted"), DONE), "server_interrupted"),
        (sse("[1]", DONE), "cannot be read"),
        (sse(chunk(finish="engine_error"), DONE), "engine_error"),
        (b'data: {"message": "out of memory"}\nevent: error\n\n' + sse(DONE), "out of memory"),
        (b"event: error\n\n" + sse(DONE), "with no message"),
        (b"fatal: out of memory\n\n" + sse(DONE), "out of memory"),
        (sse(chunk() | {"object": "error", "message": "out of memory"}, DONE), "out of memory"),
        (sse({"message": "out of memory", "status": 500}, DONE), "out of memory"),
        (sse({"error": "", "error_type": "generation"}, DONE), "generation"),
        (sse(chunk(finish=False)), "before it was finished"),
        (sse('{"choices": [], "deep": ' + "[" * 900 + "]" * 900 + "}", DONE), "nested more than"),
        (b"", "before it was finished"),
    ],
)
def test_a_failure_is_never_a_success(rest, message):
    answer = normalize([sse(text("Hel")) + rest]).answer
    assert answer.content == "Hel" and message in answer.error["message"]


def test_every_choice_that_appeared_has_to_finish():
    assert normalize([sse(text("a", "stop"), chunk({"content": "b"}, index=1))], n=2).answer.error


def test_output_after_the_finish_is_kept():
    result = normalize([sse(text("Hel", "length"), text("lo", "stop"), DONE)])
    assert (result.answer.content, result.answer.finish_reason) == ("Hello", "length")
    assert {"delay_finish", "drop_repeated_finish", "split_finish"} <= result.repairs


def test_an_index_that_counts_tokens_is_one_choice():
    events = [chunk({"content": letter}, index=number) for number, letter in enumerate("abc", 1)]
    assert normalize([sse(*events, DONE)]).answer.content == "abc"


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (dict.fromkeys(USAGE, -1), None),
        ({"prompt_tokens": 3}, None),
        ({"prompt_tokens": 3.0, "completion_tokens": 2, "cached_tokens": -1}, USAGE),
        ({"prompt_tokens": 3, "completion_tokens": 2, "prompt_tokens_details": None}, USAGE),
    ],
)
def test_counts_come_from_the_backend_or_not_at_all(usage, expected):
    assert normalize([sse(text("a", "stop") | {"usage": usage})], **WITH_USAGE).answer.usage == expected


def test_a_character_cut_between_events_at_a_byte_is_joined():
    data = "a😀b".encode()
    reads = [sse(text("@")).replace(b"@", part) for part in (data[:2], data[2:4], data[4:] + b"\xff")]
    assert normalize([*reads, sse(DONE)]).answer.content == "a😀b\ufffd"


def test_a_lone_surrogate_becomes_a_replacement_character():
    assert normalize([sse(text("a\udf31b\ud83c"), DONE)]).answer.content == "a\ufffdb\ufffd"


def test_unknown_fields_of_dropped_chunks_ride_on_the_next():
    first = chunk({"role": "assistant"}, token_ids=[1]) | {"prompt_token_ids": [9]}
    last = {"choices": [], "timings": {"ms": 5}}
    writes = normalize([sse(first, chunk({"content": "a"}, token_ids=[2])), sse(chunk(finish="stop"), last)]).writes
    assert b'"token_ids":[1,2]' in writes[0] and b'"prompt_token_ids":[9]' in writes[0]
    assert b'"timings":{"ms":5}' in writes[-1]


def test_chat_shaped_logprobs_in_a_completion_get_the_completion_shape():
    entry = {"token": "ab", "logprob": -1.0, "top_logprobs": [{"token": "ab", "logprob": -1.0}]}
    event = {"choices": [{"index": 0, "text": "ab", "logprobs": {"content": [entry]}}]}
    result = normalize([sse(event), sse(event, DONE)], prompt="Hi", logprobs=1)
    assert result.answer.logprobs == ["ab", "ab"] and b'"text_offset":[2]' in result.writes[1]


def message(content, **choice):
    return {"choices": [{"index": 0, "message": {"content": content}} | choice]}


@pytest.mark.parametrize(
    "events",
    [
        [chunk({"role": "assistant"}), message("Hello")],
        [message("Hello", delta={"role": "assistant"})],
        [message("Hel"), message("lo")],
        [text("Hel"), text("lo"), message("Hello")],
    ],
)
def test_text_under_message_counts_once(events):
    assert normalize([sse(*events, DONE)]).answer.content == "Hello"


def test_choices_of_a_whole_answer_that_share_an_index():
    whole = {"choices": message("a")["choices"] + message("b")["choices"]}
    assert [one.content for one in normalize([json.dumps(whole).encode()], n=2).answer.choices.values()] == ["a", "b"]


def test_one_line_of_a_stream_is_no_whole_answer():
    answer = normalize([HEL + b"\n"]).answer
    assert (answer.content, answer.error["code"]) == ("Hel", "incomplete_answer")
