"""Real clients, through the proxy, on real servers."""

import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from xinference_client import RESTfulClient

from tests.live.servers import SERVERS
from tests.support.grammar import read_stream
from tests.support.proxy import command

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
PARIS = "The capital of France is Paris."
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}


def taught(question, answer):
    """The model is too small to follow instructions, but it copies what earlier turns show."""
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}] * 3 + [
        {"role": "user", "content": question}
    ]


def both_ways(live, **request):
    """The answer that is not streamed, and the one that the SDK's stream helper gathers."""
    request = {"model": "smol", "max_tokens": 40} | request
    with live.client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion().choices[0]
    return live.client.chat.completions.create(**request).choices[0], streamed


def test_the_dialect_is_detected_and_the_exchange_recorded(live):
    response = live.client.chat.completions.with_raw_response.create(model="smol", messages=FRANCE, max_tokens=20)
    assert response.headers["x-samestream-dialect"] == SERVERS[live.name][1]
    shown = command("log", "show", response.headers["x-samestream-id"], "--journal", live.journal, "--json")
    assert json.loads(shown.stdout)["response"]["choices"][0]["message"]["content"] == PARIS
    assert [model.id for model in live.client.models.list()] in (["smol"], ["smol:latest"], ["default"])


@pytest.mark.parametrize(("limit", "content", "finish"), [(20, PARIS, "stop"), (3, "The capital of", "length")])
def test_the_bytes_follow_the_grammar(live, limit, content, finish):
    body = {"model": "smol", "messages": FRANCE, "max_completion_tokens": limit}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    with urllib.request.urlopen(f"{live.url}/v1/chat/completions", json.dumps(body).encode()) as response:
        answer = read_stream(response.read(), body)
    assert (answer.content, answer.finish_reason) == (content, "stop" if live.name == "gradio" else finish)
    assert answer.usage is None if live.name in ("llama-cpp-python", "gradio") else answer.usage["prompt_tokens"] == 37


def test_characters_of_several_tokens(live):
    for choice in both_ways(live, messages=taught("Say it.", "你好世界😀🎉")):
        assert (choice.message.role, choice.message.content) == ("assistant", "你好世界😀🎉")


def test_reasoning(live):
    for choice in both_ways(live, messages=taught("2+2?", "<think>\nAdd them.\n</think>\n\nFour.")):
        assert (choice.message.reasoning_content.strip(), choice.message.content.strip()) == ("Add them.", "Four.")


def test_tool_calls(live):
    written = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
    for choice in both_ways(live, messages=taught("Weather in Paris?", written), tools=[WEATHER]):
        (call,) = choice.message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Paris"})
        assert choice.finish_reason == "tool_calls" and not choice.message.content


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("stream", [False, True])
def test_completions(live, stream):
    live.all_but("gradio")  # which makes a chat of it

    def complete():
        answer = live.client.completions.create(
            model="smol", prompt=["The capital of France is"], max_tokens=2, stream=stream
        )
        return "".join(part.choices[0].text for part in (answer if stream else [answer]))

    if live.name == "xinference":  # its transformers engine fails on every completion for a chat model
        with pytest.raises(openai.InternalServerError, match="has no attribute"):
            complete()
    else:
        assert complete() == " Paris."


def test_an_over_long_prompt(live):
    live.all_but("gradio")
    with pytest.raises(openai.BadRequestError) as caught:
        live.client.chat.completions.create(model="smol", messages=[{"role": "user", "content": "a b " * 1200}])
    assert caught.value.code == "context_length_exceeded"


def test_an_unknown_model(live):
    live.only("vllm", "transformers", "xinference", "ollama")  # the others answer to any name
    with pytest.raises(openai.NotFoundError) as caught:
        live.client.chat.completions.create(model="none", messages=FRANCE, stream=True)
    assert caught.value.code == "model_not_found"


def test_xinferences_client(live):
    model = RESTfulClient(live.url).get_model(live.client.models.list().data[0].id)
    assert model.chat(FRANCE, generate_config={"max_tokens": 20})["choices"][0]["message"]["content"] == PARIS
    chunks = model.chat(FRANCE, generate_config={"max_tokens": 20, "stream": True})
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == PARIS
    with pytest.raises(RuntimeError, match="`temperature` must be"):
        model.chat(FRANCE, generate_config={"temperature": -1})


def test_callers_at_once_all_get_whole_answers(live):
    def ask(_):
        live.client.models.list()
        chunks = live.client.chat.completions.create(model="smol", messages=FRANCE, max_tokens=20, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ask, range(3))) == [PARIS] * 3


def test_a_client_that_leaves_is_recorded_as_cancelled(live):
    story = [{"role": "user", "content": "Write a very long story."}]
    with live.client.chat.completions.create(model="smol", messages=story, max_tokens=500, stream=True) as stream:
        exchange = stream.response.headers["x-samestream-id"]
        next(stream)
    deadline = time.monotonic() + 30
    while (shown := command("log", "show", exchange, "--journal", live.journal, "--json")).returncode:
        assert time.monotonic() < deadline
    assert json.loads(shown.stdout)["outcome"] == "cancelled"
    assert both_ways(live, messages=FRANCE)[0].message.content == PARIS
