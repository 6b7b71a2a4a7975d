"""What holds whichever protocol a client speaks."""

import json

import openai
import pytest
from huggingface_hub import AsyncInferenceClient

from tests.support.backend import says
from tests.support.protocols import PIXEL, WEATHER, messages, responses
from tests.support.proxy import command_beside

FUNCTION = {"name": "weather", "description": "Now.", "parameters": WEATHER}
ARGUMENTS = '{"city":"Zürich"}'


async def in_all_three(proxy):
    called = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PIXEL, "detail": "auto"}}]},
        {"role": "assistant", "content": "", "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "call_1", "content": "21"},
    ]
    items = [
        {"role": "user", "content": [{"type": "input_image", "image_url": PIXEL, "detail": "auto"}]},
        {"type": "function_call", "id": "fc_9", "call_id": "x", "name": "weather", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "x", "output": "21"},
    ]
    source = {"type": "base64", "media_type": "image/png", "data": PIXEL.partition(",")[2]}
    use = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": json.loads(ARGUMENTS)}
    turns = [
        {"role": "user", "content": [{"type": "image", "source": source}]},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "21"}]},
    ]
    flat = {"type": "function", "strict": False} | FUNCTION
    tool = {"name": "weather", "description": "Now.", "input_schema": WEATHER}
    return [
        await proxy.ask(messages=chat, tools=[{"type": "function", "function": FUNCTION}], max_tokens=9),
        await responses(proxy, instructions="Be brief.", input=items, tools=[flat], max_output_tokens=9, store=False),
        await messages(proxy, system="Be brief.", messages=turns, tools=[tool], tool_choice={"type": "auto"}),
    ]


async def test_one_fingerprint_and_one_pin(start, backend):
    replies = await in_all_three(await start(mode="pin"))
    assert len({reply.headers["x-samestream-fingerprint"] for reply in replies}) == len(backend.posts) == 1
    assert replies[1].json["output"][0]["content"][0]["text"] == replies[2].json["content"][0]["text"] == "Hello"


async def test_replay_and_diff_read_every_protocol(proxy, backend):
    _, one, other = await in_all_three(proxy)
    journal = ("--journal", proxy.journal, "--json")
    compared = json.loads((await command_beside("diff", one.json["id"], other.json["id"], *journal)).stdout)
    assert compared["verdict"] == "identical"
    for how in (["--renormalize"], ["--upstream", backend.url]):
        replayed = await command_beside("replay", *how, *journal)
        assert json.loads(replayed.stdout)["cross_agreement"] == 1, replayed.stderr
    assert {post.json["messages"][0]["content"] for post in backend.posts} == {"Be brief."} and len(backend.posts) == 6


@pytest.mark.parametrize(("events", "tries"), [(says("!" * 2000), 1), ([{"error": "Out of memory"}], 2)])
async def test_only_what_a_retry_can_mend_is_retried(start, backend, clients, events, tries):
    backend.plays(*events)
    client, _ = await clients(await start(rules=[{"on_loop": "error"}]), max_retries=1)
    with pytest.raises(openai.InternalServerError):
        await client.responses.create(model="m", input="Hi")
    assert len(backend.posts) == tries


async def test_dummy_means_the_only_model(start, backend):
    backend.pages["/v1/models"]["data"].append({"id": "e5", "model_type": "embedding"})
    for mode in ("live", "offline"):
        proxy = await start(mode=mode, rules=[{"match": {"model": "m"}, "defaults": {"max_tokens": 5}}])
        async with AsyncInferenceClient(base_url=proxy.url, api_key="k") as client:
            answer = await client.chat_completion([{"role": "user", "content": "Hi"}])
        assert (answer.model, answer.choices[0].message.content) == ("dummy", "Hello")
    assert [(post.json["model"], post.json["max_tokens"]) for post in backend.posts] == [("m", 5)]


async def test_dummy_among_several_models(start, backend):
    backend.pages["/v1/models"]["data"].append({"id": "other"})
    reply = await (await start()).ask(model="dummy")
    assert reply.status == 404 and "m, other" in reply.answer.error["message"]
    await (await start(rules=[{"match": {"model": "dummy"}, "model": "other"}])).ask(model="dummy")
    assert backend.posts[-1].json["model"] == "other"
