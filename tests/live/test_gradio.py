"""Real Gradio apps through the proxy, with the openai SDK. GRADIO names the major versions to run."""

import asyncio
import hashlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

import openai
import pytest
import yaml

from tests.live import servers
from tests.support.pictures import picture, saved, showing
from tests.support.proxy import command, eventually

PNG = saved(picture((64, 64)), "png")
DIGEST = hashlib.sha256(PNG).hexdigest()
CHAIN = [
    {"endpoint": "add_text", "inputs": {"text": "$message", "chatbot": "$history"}},
    {"endpoint": "generate", "inputs": {"Heat": "$temperature", "mode": "b"}, "output": 0},
    {"endpoint": "clear"},
]
KINDS = ["chat", "multimodal", "chained", "blocks"]


@pytest.fixture(scope="module", params=os.environ.get("GRADIO", "").split() or ["4", "5", "6"])
def apps(request, tmp_path_factory):
    python, folder = servers.gradio_python(request.param), tmp_path_factory.mktemp("gradio")
    environment = os.environ | servers.QUIET | {"GRADIO_TEMP_DIR": str(folder)}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [python, Path(__file__).with_name("gradio_apps.py")], stdout=log, stderr=log, env=environment, cwd=folder
        )
    try:
        while not (found := re.search(r"apps: (.*)\n", (folder / "log").read_text())):
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        yield json.loads(found[1])
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def connect(apps, start, stack):
    async def client_of(kind, mapped=True):
        mapping = {"mapping": {"calls": CHAIN}} if kind == "chained" and mapped else {}
        proxy = await start(main={"url": apps[kind], "dialect": "auto"} | mapping)
        client = openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0)
        client.proxy = proxy
        return await stack.enter_async_context(client)

    return client_of


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


async def say(client, messages, **fields):
    async with client.chat.completions.stream(model="any", messages=messages, **fields) as stream:
        return (await stream.get_final_completion()).choices[0].message.content


@pytest.mark.parametrize("kind", KINDS)
async def test_ten_callers_at_once_each_with_their_own_history(connect, kind):
    client = await connect(kind)
    histories = [[f"{word} {caller}" for word in ("Hi", "Hello", "More", "Yes")] for caller in range(10)]
    answers = await asyncio.gather(*(say(client, chat(*history, "你好😀")) for history in histories))
    assert [(seen["history"], seen["message"]) for seen in map(json.loads, answers)] == [
        (one, "你好😀") for one in histories
    ]
    assert json.loads(await say(client, chat("First")))["history"] == []


@pytest.mark.parametrize("kind", ["chat", "chained", "blocks"])
async def test_placeholders_and_half_characters_never_reach_the_client(connect, kind):
    assert await say(await connect(kind), chat("chinese")) == "你好 😀🎉"


async def test_the_system_text_and_sampler_inputs(connect):
    client = await connect("chat")
    messages = [{"role": "system", "content": "Be brief."}, *chat("Hi")]
    seen = json.loads(await say(client, messages, max_tokens=9, temperature=9, top_p=0.5))
    assert (seen["system"], seen["knobs"]) == ("Be brief.", [9, 4, 0.5])
    reply = await client.proxy.ask()
    seen = json.loads(reply.answer.content)
    assert (seen["system"], seen["knobs"]) == ("Be friendly.", [2048, 0.1, 0.1])
    assert (reply.headers["x-samestream-dialect"], reply.headers["x-samestream-ignored"]) == ("gradio", "temperature")
    assert json.loads(await say(await connect("chained"), chat("Hi"), temperature=1))["knobs"] == [100, 1, "b"]


async def test_images_are_uploaded(connect):
    assert json.loads(await say(await connect("multimodal"), showing(PNG)))["files"] == [DIGEST]
    assert json.loads(await say(await connect("chained"), showing(PNG)))["image"]
    earlier = json.loads(await say(await connect("multimodal"), showing(PNG) + chat("", "A cat.", "Sure?")[1:]))
    assert earlier["history"] == ["<file>", "What is this?", "A cat."]
    with pytest.raises(openai.BadRequestError, match="takes no images"):
        await say(await connect("chat"), showing(PNG))


@pytest.mark.parametrize("kind", ["chat", "chained"])
@pytest.mark.parametrize(
    ("message", "error"), [("fail", "Out of memory"), ("crash", "only its log"), ("rewrite", "rewrote text")]
)
async def test_a_failure_is_never_a_success(connect, kind, message, error):
    answer = (await (await connect(kind)).proxy.ask(messages=chat(message), stream=True)).answer
    assert answer.content == "So far" and error in answer.error["message"]


async def test_a_client_that_does_not_stream_gets_the_rewritten_text(connect):
    assert (await (await connect("chat")).proxy.ask(messages=chat("rewrite"))).answer.content == "Something else"


async def test_a_spent_quota_is_429(connect):
    reply = await (await connect("chat")).proxy.ask(messages=chat("quota"), stream=True)
    assert (reply.status, reply.headers["retry-after"]) == (429, "3723")


@pytest.mark.parametrize("kind", ["chat", "chained"])
async def test_a_client_that_leaves_cancels_the_job(connect, kind):
    client = await connect(kind)

    async def ticks():
        return json.loads(await say(client, chat("events"))).count("tick")

    async def has_stopped():
        count = await ticks()
        await asyncio.sleep(0.3)  # several ticks long
        return await ticks() == count

    before = await ticks()
    async with await client.chat.completions.create(model="any", messages=chat("endless"), stream=True) as stream:
        await anext(stream)
    await eventually(has_stopped, 10)
    assert await ticks() - before < 200


async def test_the_chain_ends_with_its_clear_and_replays(connect, apps):
    client = await connect("chained")
    assert await say(client, chat("endless"), stop="3") == "0 1 2 "

    async def cleared():
        return "clear" in json.loads(await say(client, chat("events")))

    await eventually(cleared)
    assert command("replay", "--renormalize", "--journal", client.proxy.journal).returncode == 0


async def test_history_that_cannot_be_passed_is_an_error(connect):
    client = await connect("chained", mapped=False)
    assert json.loads(await say(client, chat("Hi")))["message"] == "Hi"
    with pytest.raises(openai.BadRequestError, match="no way to set its history"):
        await say(client, chat("Hi", "Hello", "Again"))


def test_check_prints_the_endpoints_and_a_mapping(apps, tmp_path):
    found = json.loads(command("check", "--upstream", apps["chained"], "--json").stdout)["backends"]["default"]["found"]
    assert "generate(state, k: slider 1 to 100" in found
    mapping = yaml.safe_load(found[found.index("\nmapping:") :])
    assert [call["endpoint"] for call in mapping["mapping"]["calls"]] == ["add_text", "generate"]
    mapping["mapping"]["calls"][0]["endpoint"] = "add_txet"
    (tmp_path / "c.yaml").write_text(
        json.dumps({"backends": {"app": {"url": apps["chained"], "dialect": "gradio"} | mapping}})
    )
    assert "did you mean `add_text`" in command("check", "--config", tmp_path / "c.yaml").stderr
