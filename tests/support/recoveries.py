"""Exchanges that take several attempts. Each has the scripts of its requests, what it asks, and the ways taken."""

from tests.exchange.attempts.test_resuming import drop
from tests.exchange.attempts.test_turns import FORMAT, STRICT, calls, thinks
from tests.support.backend import DONE, chunk, says, text

OUT_OF_MEMORY = [{"error": {"message": "CUDA out of memory", "code": 503}}]
BACKEND = {"dialect": "transformers", "retries": 2}
STREAM = {"stream": True}


def calling(arguments, finish):
    return [calls(arguments), chunk(finish=finish), DONE]


RECOVERIES = {
    "retry": ([OUT_OF_MEMORY, says("Fine")], {}, ["first", "retry"]),
    "all fail": ([503, 503, OUT_OF_MEMORY], {}, ["first", "retry", "retry"]),
    "resume": ([[text("One t"), drop], says("One", " two")], STREAM, ["first", "repeat"]),
    "late resume": ([[text("One t"), drop], 503, says("One two")], STREAM, ["first", "repeat", "repeat"]),
    "failed resume": ([[text("One <tool"), drop], 503, 503], STREAM, ["first", "repeat", "repeat"]),
    "diverged": ([[text("One t"), drop], says("Other")], STREAM, ["first", "repeat"]),
    "choices": ([says("A"), says("B")], {"n": 2}, ["first", "next_choice"]),
    "failed choice": ([says("A"), 400], {"n": 2}, ["first", "next_choice"]),
    "second try": ([says("No JSON"), says('{"n": 1}')], {"response_format": FORMAT}, ["first", "ask_again"]),
    "failed try": ([says("No JSON"), 400], {"response_format": FORMAT} | STREAM, ["first", "ask_again"]),
    "three tries": ([says("No")] * 3, {"response_format": FORMAT}, ["first", "ask_again", "ask_again"]),
    "strict call": (
        [calling("{}", "tool_calls"), calling('{"n": 1}', "stop")],
        {"tools": STRICT} | STREAM,
        ["first", "ask_again"],
    ),
    "dead turn": ([thinks("Hm"), says("Yes")], STREAM, ["first", "ask_again"]),
    "unfinished dead turn": ([thinks("Hm"), 400], STREAM, ["first", "ask_again"]),
}
