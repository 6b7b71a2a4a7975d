"""Responses and Messages on real servers, and the clients that need Node."""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import anthropic
import pytest

from tests.apis.test_agents import model
from tests.live import servers
from tests.support.backend import says, text
from tests.support.protocols import WEATHER, call, ending
from tests.support.proxy import command

QUESTION = {"role": "user", "content": "What is the capital of France?"}
HERE = Path(__file__).parent / "node"


@pytest.fixture(scope="session")
def node():
    """Runs Node in a folder that has the clients."""
    programs = servers.conda_environment("node", "nodejs=22") / "bin"
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}

    def install(folder):
        shutil.copytree(HERE, folder)
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=folder, env=environment, check=True)

    folder = servers.once("node-clients", install)
    shutil.copy(HERE / "clients.js", folder)

    def run(script, *words, cwd=None, **variables):
        command = ["node", folder / script, *words]
        options = {"capture_output": True, "text": True, "timeout": 300, "stdin": subprocess.DEVNULL}
        return subprocess.run(command, cwd=cwd, env=environment | variables, **options)

    return run


def scenario(node, name, url, model_name):
    return json.loads(node("clients.js", name, f"{url}/v1", model_name).stdout)


def chat(live, *messages, limit=12):
    return live.client.chat.completions.create(model="smol", messages=messages, max_tokens=limit)


def test_three_protocols_one_answer(live):
    answer = chat(live, QUESTION)
    with live.client.responses.stream(model="smol", input=[QUESTION], max_output_tokens=12) as stream:
        response = list(stream)[-1].response
    client = anthropic.Anthropic(base_url=live.url, api_key="none")
    with client.messages.stream(model="dummy", messages=[QUESTION], max_tokens=12) as stream:
        message = stream.get_final_message()
    assert answer.choices[0].message.content == response.output_text == message.content[0].text
    stopped = client.messages.create(model="smol", messages=[QUESTION], max_tokens=12, stop_sequences=["#", " is"])
    assert (stopped.content[0].text, stopped.stop_sequence) == ("The capital of France", " is")


def test_counted_tokens_are_the_prompts(live):
    live.only("llama-server", "vllm")
    counted = anthropic.Anthropic(base_url=live.url, api_key="none").messages.count_tokens(
        model="smol", messages=[QUESTION]
    )
    assert counted.input_tokens == chat(live, QUESTION).usage.prompt_tokens


def test_a_request_shaped_like_codexs(live):
    live.all_but("gradio")
    function = {
        "type": "function",
        "name": "exec_command",
        "description": "Runs.",
        "strict": False,
        "parameters": WEATHER,
    }
    nested = {"type": "namespace", "name": "agents", "description": "Helpers.", "tools": [function | {"name": "spawn"}]}
    turns = [("developer", "Be brief."), ("developer", "No network."), ("user", "<cwd>/app</cwd>"), ("user", "Say hi")]
    raw = live.client.responses.with_raw_response.create(
        model="smol",
        input=[
            {"type": "message", "id": f"msg_{at}", "role": role, "content": [{"type": "input_text", "text": said}]}
            for at, (role, said) in enumerate(turns)
        ],
        tools=[function, nested, {"type": "custom", "name": "apply_patch"}, {"type": "web_search"}],
        tool_choice="auto",
        parallel_tool_calls=False,
        reasoning={"summary": "auto"},
        store=False,
        stream=True,
        include=["reasoning.encrypted_content"],
        prompt_cache_key="new-each-run",
        max_output_tokens=24,
        extra_body={"client_metadata": {"run": "1"}},
    )
    *_, done, last = raw.parse()
    assert done.type == "response.output_item.done" and last.response.output[-1].id == done.item.id
    assert {"web_search", "client_metadata"} <= set(raw.headers["x-samestream-ignored"].split(","))


def test_node_clients_get_the_same_answers(live, node):
    first = chat(live, QUESTION).choices[0].message.content
    second = chat(live, QUESTION, {"role": "assistant", "content": first}, {"role": "user", "content": "And of Italy?"})
    assert scenario(node, "openai", live.url, "smol") == [first, first]
    assert scenario(node, "vercel", live.url, "smol") == [first, second.choices[0].message.content]


async def test_vercels_tool_loop(proxy, backend, node):
    backend.script = model
    assert await asyncio.to_thread(scenario, node, "vercelTools", proxy.url, "m") == "It is: Sunny in Paris"
    assert "item_reference" in [item.get("type") for item in proxy.records()[-1].request["input"]]
    assert backend.posts[-1].json["messages"][1]["content"] == "Let me look."


async def test_node_clients_see_a_failure(proxy, backend, node):
    failure = [text("Half"), {"error": "Out of memory"}]
    for name, good in (("vercel", 0), ("openai", 1)):
        good += len(backend.posts)
        backend.script = lambda request, good=good: request.stream(
            *(failure if len(backend.posts) > good else says("Hi"))
        )
        assert await asyncio.to_thread(scenario, node, name, proxy.url, "m") == {"error": "Out of memory"}


async def test_codex_runs_a_command_and_answers(proxy, backend, node, tmp_path):
    async def script(request):
        last = request.json["messages"][-1]
        asked = [call(0, "exec_command", '{"cmd": "echo $((6 * 7))nd"}'), *ending()]
        await request.stream(*(says("It printed ", last["content"].split()[-1]) if last["role"] == "tool" else asked))

    backend.script = script
    provider = f'model_providers.own={{name="samestream", base_url="{proxy.url}/v1"}}'
    settings = [provider, "model_provider=own", "analytics.enabled=false", "check_for_update_on_startup=false"]
    words = ["exec", "-m", "m", "--skip-git-repo-check", "--sandbox", "danger-full-access", "--disable", "plugins"]
    words += [*(word for setting in settings for word in ("-c", setting)), "Multiply"]
    codex = "node_modules/@openai/codex/bin/codex.js"
    ran = await asyncio.to_thread(node, codex, *words, cwd=tmp_path, CODEX_HOME=str(tmp_path))
    assert ran.stdout.strip() == "It printed 42nd", ran.stderr


def test_the_template_is_learned_from_the_server(live):
    live.only("llama-server", "vllm", "xinference", "ollama")
    raw = live.client.chat.completions.with_raw_response.create(model="smol", messages=[QUESTION], max_tokens=1)
    shown = command("log", "show", raw.headers["x-samestream-id"], "--json", "--journal", live.journal)
    assert json.loads(shown.stdout)["template"]["source"] == "backend"


def test_max_tokens_is_a_ceiling_and_n_is_honoured(live):
    live.all_but("gradio")
    asked = {"model": "smol", "messages": [QUESTION], "max_tokens": 32000, "stop": ".", "n": 2, "temperature": 0.01}
    assert ["Paris" in one.message.content for one in live.client.chat.completions.create(**asked).choices] == [
        True
    ] * 2
