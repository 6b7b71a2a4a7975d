"""Real Claude Code, Codex and opencode, started by `launch`, against a scripted model."""

import asyncio
import itertools
import json
import math
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from samestream.core.pictures import inline_bytes
from samestream.scheduling.budget import Budget
from samestream.scheduling.residents import Resident
from tests.live import servers
from tests.support.backend import DONE, chunk, says
from tests.support.pdf import pdf
from tests.support.proxy import COMMAND

CONTEXT = 65536
# Each agent's shell tool with its arguments for a command, and its words for a headless run.
AGENTS = {
    "claude": ("Bash", {"command": "%s"}, ["--allowedTools", "Bash", "-p"]),
    "codex": ("exec_command", {"cmd": "%s"}, ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"]),
    "opencode": ("bash", {"command": "%s", "description": "A step"}, ["run"]),
}
QUIET = {
    "codex": ["-c", "analytics.enabled=false", "-c", "check_for_update_on_startup=false", "--disable", "plugins"],
    "DISABLE_AUTOUPDATER": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
}


@pytest.fixture(scope="session")
def programs():
    node = servers.conda_environment("node", "nodejs=22") / "bin"
    path = f"{node}:{os.environ['PATH']}"

    def install(folder):
        shutil.copytree(Path(__file__).parent / "node", folder)
        subprocess.run(["npm", "install", "--silent"], cwd=folder, env=os.environ | {"PATH": path}, check=True)

    return f"{servers.once('coding-agents', install)}/node_modules/.bin:{path}"


@pytest.fixture
def launch(programs, proxy, backend, tmp_path):
    backend.pages["/v1/models"]["data"][0]["max_model_len"] = CONTEXT
    (tmp_path / "home").mkdir()
    (tmp_path / "work").mkdir()
    variables = {name: value for name, value in QUIET.items() if name.isupper()}
    environment = variables | {"PATH": programs, "HOME": str(tmp_path / "home")}

    async def run(agent, **more):
        words = [
            *COMMAND,
            "launch",
            agent,
            "--url",
            proxy.url,
            "--",
            *QUIET.get(agent, ()),
            *AGENTS[agent][2],
            "Do the task",
        ]
        options = {"capture_output": True, "text": True, "timeout": 240, "stdin": subprocess.DEVNULL}
        ran = await asyncio.to_thread(subprocess.run, words, cwd=tmp_path / "work", env=environment | more, **options)
        assert "All done" in ran.stdout, ran.stdout[-2000:] + ran.stderr[-2000:]
        return sorted(file.name for file in (tmp_path / "work").iterdir())

    return run


def called(name, arguments):
    call = {"index": 0, "function": {"name": name, "arguments": arguments}}
    return [chunk({"tool_calls": [call]}), chunk(finish="tool_calls")]


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_task_survives_every_kind_of_mistake(launch, backend, proxy, agent):
    tool, shape, _ = AGENTS[agent]
    arguments = json.dumps(shape)

    def written(name, body):
        return says(f'<tool_call>{{"name": "{name}", "arguments": {body}</tool_call>')[:-1]

    steps = [
        written(tool.swapcase(), arguments % "touch case" + "}"),
        written("no_such_tool", "{}}"),
        written(tool, arguments % "touch brace"),
        called(tool, (arguments % "touch comma")[:-1] + ",}"),
        called(tool, (arguments % "touch cut")[:-2]),
        [chunk({"reasoning_content": "I should go on."}), chunk(finish="stop")],
        called(tool, arguments % "touch thought"),
    ]
    backend.script = lambda request: request.stream(
        *([*steps.pop(0), DONE] if steps and request.json.get("tools") else says("All done"))
    )
    assert await launch(agent) == ["brace", "case", "comma", "thought"]
    turns = [record for record in proxy.records() if record.is_generation and record.translated.get("tools")]
    assert [record.flags for record in turns] == [[], ["unknown_tool"], [], [], ["invalid_json"], [], []]
    assert len({record.session for record in turns}) == 1


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_task_that_overflows_the_context_is_compacted(launch, backend, agent):
    tool, shape, _ = AGENTS[agent]
    sizes = []

    async def script(request):
        tokens = len(request.body) // 4
        if tokens > CONTEXT:
            return await request.reply(
                {"error": {"message": f"This model's maximum context length is {CONTEXT} tokens"}}, 400
            )
        usage = chunk() | {"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 9}}
        messages = request.json["messages"]
        wants_summary = len(messages) > 6 and messages[-1]["role"] != "tool" and "summar" in json.dumps(messages[-2:])
        if wants_summary or not request.json.get("tools"):
            return await request.stream(*says("<summary>NOTES: go on.</summary>")[:-2], usage, DONE)
        sizes.append(tokens)
        step = called(tool, json.dumps(shape) % f"seq {len(sizes)}000000 {len(sizes)}002500")
        return await request.stream(*(step if len(sizes) < 24 else says("All done")[:-2]), usage, DONE)

    backend.script = script
    await launch(agent)
    assert any(later < earlier - 10_000 for earlier, later in itertools.pairwise(sizes)), sizes


def claude_elsewhere(home, url):
    variables = {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": url,
    }
    variables["AWS_EC2_METADATA_DISABLED"] = "true"
    own = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": "private", "ANTHROPIC_MODEL": "cloud"}
    own["ANTHROPIC_CUSTOM_HEADERS"] = "x-api-key: private"
    settings = {"env": variables | own, "model": "cloud", "apiKeyHelper": "echo private"}
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    return variables


def codex_elsewhere(home, url):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(
        f'model = "cloud"\nmodel_provider = "cloud"\nopenai_base_url = "{url}/v1"\n'
        f'[model_providers.cloud]\nname = "cloud"\nbase_url = "{url}/v1"\n'
    )
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "private"}


def opencode_elsewhere(home, url):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"big": {}}}
    agents = {name: {"model": "cloud/big"} for name in ("build", "title")}
    config = {"provider": {"cloud": provider}, "model": "cloud/big", "agent": agents, "enabled_providers": ["cloud"]}
    (home / ".config/opencode").mkdir(parents=True)
    (home / ".config/opencode/opencode.json").write_text(json.dumps(config))
    return {}


ELSEWHERE = {"claude": claude_elsewhere, "codex": codex_elsewhere, "opencode": opencode_elsewhere}


@pytest.mark.parametrize("agent", AGENTS)
async def test_the_users_own_provider_gets_nothing(launch, backend, new_backend, tmp_path, agent):
    cloud = await new_backend()
    cloud.script = lambda request: request.reply({"error": {"message": "the wrong provider"}}, 400)
    backend.plays(*says("All done"))
    await launch(agent, **ELSEWHERE[agent](tmp_path / "home", cloud.url))
    assert cloud.connections == 0
    assert {post.json["model"] for post in backend.posts} == {"m"}
    assert not [post for post in backend.posts if "private" in str(post.headers)]


async def test_each_agent_sits_through_a_held_turn(launch, backend, proxy):
    """The replica is made to look full for the default `max_hold`."""
    holding = proxy.server.app.gateway.backends["main"].pool.scheduler.holding
    holding.loads[backend.url].budget = Budget(2000)
    holding.residents.add(Resident(1, backend.url, 2000, 0, 0, math.inf))
    backend.plays(*says("All done"))
    await asyncio.gather(*map(launch, AGENTS))
    held = [record for record in proxy.records() if record.timings.get("held", 0) >= 60]
    assert len({record.path for record in held}) == 3 and {
        record.outcome for record in held if record.translated.get("tools")
    } == {"ok"}


async def test_claude_code_reads_a_pdf_and_goes_on(launch, backend, tmp_path):
    path = tmp_path / "work/tides.pdf"
    path.write_bytes(inline_bytes(pdf("High water at noon")))
    read = {"index": 0, "id": "c", "function": {"name": "Read", "arguments": json.dumps({"file_path": str(path)})}}

    def script(request):
        if "High water at noon" in json.dumps(request.json):
            return request.stream(*says("All done"))
        if '"file_data"' in json.dumps(request.json):
            return request.reply({"error": {"message": "Unsupported chat content part type: 'file'."}}, 400)
        if not request.json.get("tools") or any(one["role"] == "tool" for one in request.json["messages"]):
            return request.stream(*says("I saw no text"))
        return request.stream(chunk({"tool_calls": [read]}), chunk(finish="tool_calls"), DONE)

    backend.script = script
    await launch("claude")
