import json
from pathlib import Path

import pytest

from tests.support.offline import HI, normalize, outgoing, tools
from tests.support.pictures import showing

CAPTURES = Path(__file__).parents[1] / "conformance/captures/ollama-0.24.0"
NEUTRAL = {
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "typical_p": 1,
    "repeat_penalty": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
}


def lines(*events):
    return [json.dumps(event).encode() + b"\n" for event in events]


@pytest.mark.parametrize(
    ("name", "content", "calls", "finish"),
    [
        ("length", "A cat! What an", [], "length"),
        ("multibyte", "你好世界😀🎉", [], "stop"),
        ("tools", "", [("weather", '{"city":"Paris"}')], "tool_calls"),
    ],
)
def test_captured_answers(name, content, calls, finish):
    data = "".join(json.loads((CAPTURES / f"native_chat_{name}.json").read_text())["response"]["writes"]).encode()
    answer = normalize(
        [data[at : at + 7] for at in range(0, len(data), 7)], "ollama-native", stream_options={"include_usage": True}
    ).answer
    assert (answer.content, answer.calls, answer.finish_reason) == (content, calls, finish)
    assert answer.usage["total_tokens"] > answer.usage["completion_tokens"] > 0


@pytest.mark.parametrize("rest", [[], [{"error": "Out of memory"}]])
def test_a_stream_that_is_not_done_is_an_error(rest):
    answer = normalize(
        lines({"message": {"thinking": "Hm", "content": "Hel"}, "done": False}, *rest), "ollama-native"
    ).answer
    assert (answer.reasoning, answer.content, bool(answer.error)) == ("Hm", "Hel", True)


def test_a_chat_in_its_own_shape():
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    messages = [
        *showing(b"png"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "2"},
    ]
    sent = outgoing(
        "ollama-native",
        messages=messages,
        tools=tools("f"),
        max_tokens=5,
        stop="x",
    )
    assert (sent.path, sent.body["stream"], sent.body["tools"]) == ("/api/chat", False, tools("f"))
    assert outgoing("ollama-native", response_format={"type": "json_object"}).body["format"] == "json"
    assert sent.body["options"] == NEUTRAL | {"temperature": 0, "seed": 42, "num_predict": 5, "stop": ["x"]}
    assert sent.body["messages"] == [
        {"role": "user", "content": "What is this?", "images": ["cG5n"]},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"a": 1}}}],
        },
        {"role": "tool", "content": "2", "tool_call_id": "c", "tool_name": "f"},
    ]
    assert "tools" not in outgoing("ollama-native", messages=HI, tools=tools("f"), tool_choice="none").body


def test_a_completion_skips_the_chat_template():
    sent = outgoing("ollama-native", prompt=["Once"], options={"num_ctx": 9})
    assert (sent.path, sent.body["prompt"], sent.body["raw"], sent.body["options"]["num_ctx"]) == (
        "/api/generate",
        "Once",
        True,
        9,
    )


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        ("ollama-native", {"done": False, "message": "hi"}),
        ("ollama-native", {"done": False, "message": {"content": 1}}),
        ("ollama-native", {"done": False, "message": {"tool_calls": ["f"]}}),
        ("ollama-native", {"done": True, "done_reason": 1}),
        ("tgi-native", {"token": "hi"}),
        ("tgi-native", {"token": None}),
        ("tgi-native", {"token": {"text": 1}}),
        ("tgi-native", {"generated_text": "a", "details": [1]}),
    ],
    ids=str,
)
async def test_a_field_of_the_wrong_type_is_the_backends_fault(start, backend, dialect, event):
    backend.script = lambda request: request.reply(event)
    reply = await (await start(main={"dialect": dialect})).ask(prompt="Hi")
    assert (reply.status, reply.json["error"]["code"]) == (502, "bad_backend_answer")


async def test_a_malformed_schema_is_the_clients_fault(start):
    proxy = await start(main={"dialect": "ollama-native"})
    assert (await proxy.ask(response_format={"type": "json_schema", "json_schema": "x"})).status == 400
