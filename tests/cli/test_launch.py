import json
import os

import pytest

from tests.support.proxy import command_beside


@pytest.fixture
def agents(tmp_path, backend):
    """Stand-ins that print what they were given."""
    backend.pages["/v1/models"]["data"][0]["max_model_len"] = 65536
    for name in ("claude", "codex", "opencode"):
        (tmp_path / name).write_text('#!/bin/sh\necho "$@"; env; exit 3\n')
        (tmp_path / name).chmod(0o755)
    own = {"ANTHROPIC_API_KEY": "private", "CLAUDE_CODE_USE_BEDROCK": "1"}
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)} | own


async def test_claude_code_gets_the_model_for_every_role(agents, backend):
    ran = await command_beside("launch", "claude", "--upstream", backend.url, "--", "-p", "Hi", env=agents)
    words, *lines = ran.stdout.splitlines()
    given = dict(line.split("=", 1) for line in lines)
    settings = json.loads(words.removeprefix("--settings ").removesuffix(" -p Hi"))
    assert (ran.returncode, given["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == (3, "65536")
    assert settings["env"].items() <= given.items() and "ANTHROPIC_AUTH_TOKEN" not in settings["env"]
    assert given["CLAUDE_CODE_USE_BEDROCK"] == settings["env"]["CLAUDE_CODE_USE_VERTEX"] == ""
    assert {given[f"ANTHROPIC_DEFAULT_{role}_MODEL"] for role in ("FABLE", "OPUS", "SONNET", "HAIKU")} == {"m"}
    assert "private" not in ran.stdout


async def test_printed_settings_hold_no_key(agents, proxy):
    environment = agents | {"SAMESTREAM_API_KEY": "secret-key"}
    codex, opencode = [
        (await command_beside("launch", name, "--url", f"{proxy.url}/v1", "--print", env=environment)).stdout
        for name in ("codex", "opencode")
    ]
    assert "model_context_window=65536" in codex and json.dumps(f"{proxy.url}/v1") in opencode
    assert "secret-key" not in codex + opencode


async def test_printed_settings_say_that_their_proxy_is_not_running_yet(agents, backend):
    ran = await command_beside("launch", "claude", "--upstream", backend.url, "--print")
    assert "export ANTHROPIC_BASE_URL=http://127.0.0.1:7263\n" in ran.stdout
    assert "need a running proxy: `samestream serve`" in ran.stderr


@pytest.mark.parametrize(
    ("models", "problem"),
    [(["a", "b"], "name the model with --model; the listed ones are: a, b"), (["a"], "give it with --context")],
)
async def test_what_is_not_known_is_asked_for(proxy, backend, models, problem):
    backend.pages["/v1/models"]["data"] = [{"id": name} for name in models]
    ran = await command_beside("launch", "codex", "--url", proxy.url, "--print")
    assert ran.returncode == 2 and problem in ran.stderr
