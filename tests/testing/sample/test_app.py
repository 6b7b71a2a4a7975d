"""A user's project. Its recordings come from SmolLM2-135M-Instruct on llama-server."""

import asyncio
from datetime import datetime

import anthropic
import openai
import pytest

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'


def capital_of(country):
    question = f"What is the capital of {country}?"
    return {"model": "smol", "max_tokens": 10, "messages": [{"role": "user", "content": question}]}


@pytest.fixture
def client(samestream):
    return openai.OpenAI(base_url=samestream.base_url, api_key="none")


@pytest.mark.parametrize(("country", "capital"), [("France", "Paris"), ("Italy", "Rome")])
def test_capital(client, country, capital):
    assert capital in client.chat.completions.create(**capital_of(country)).choices[0].message.content


def test_stream(client):
    chunks = client.chat.completions.create(**capital_of("France"), stream=True)
    pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert "Paris" in "".join(pieces) and len(pieces) > 5


async def test_together(samestream):
    client = openai.AsyncOpenAI(base_url=samestream.base_url, api_key="none")
    answers = await asyncio.gather(*(client.chat.completions.create(**capital_of(one)) for one in ("Japan", "Spain")))
    assert "Tokyo" in answers[0].choices[0].message.content and "Madrid" in answers[1].choices[0].message.content


def test_anthropic(samestream):
    client = anthropic.Anthropic(base_url=samestream.url, api_key="none")
    message = client.messages.create(**capital_of("France"), stop_sequences=[" is"])
    assert (message.content[0].text, message.stop_sequence) == ("The capital of France", " is")


def test_follow_up(client):
    first = client.responses.create(model=client.models.list().data[0].id, input="Name a colour.", max_output_tokens=9)
    second = client.responses.create(model="smol", input="Why?", previous_response_id=first.id, max_output_tokens=9)
    assert second.usage.input_tokens > first.usage.input_tokens


def test_tool_loop(client):
    question, example = {"role": "user", "content": "Weather in Paris?"}, {"role": "assistant", "content": CALL}
    messages = [{"role": "system", "content": f"It is {datetime.now():%T.%f}."}, *[question, example] * 3, question]
    asked = {"model": "smol", "tools": [{"type": "function", "function": WEATHER}]}
    with client.chat.completions.stream(**asked, messages=messages, max_tokens=40) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    function = {"name": call.function.name, "arguments": call.function.arguments}
    messages += [
        {"role": "assistant", "content": "", "tool_calls": [{"id": call.id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call.id, "content": "Sunny"},
    ]
    assert "Paris" in call.function.arguments
    assert client.chat.completions.create(**asked, messages=messages, max_tokens=1).choices[0].finish_reason
