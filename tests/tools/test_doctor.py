import asyncio
import itertools
import json
import random

import pytest

from samestream.config.load import load_setup
from tests.support.backend import DONE, chunk, says
from tests.support.proxy import command_beside


class Model:
    """A server with no fault but those that it is given."""

    def __init__(self, *faults):
        self.faults, self.running, self.random = faults, 0, random.Random(1)

    def _tokens(self, body, batched):
        state = [body.get("messages"), body.get("repetition_penalty", 1.1 if "penalty" in self.faults else 1) == 1]
        if "penalty" in self.faults:
            state.append(float(body.get("repetition_penalty", 1.1)))
        if body.get("temperature", 1 if "samples" in self.faults else 0):
            state.append(self.random.random() if "seed" in self.faults or "seed" not in body else body["seed"])
        if "noise" in self.faults or ("batching" in self.faults and batched):
            state.append(self.random.random())
        letters = random.Random(str(state))
        return ["!" if "nan" in self.faults else f" {letters.randrange(10**5)}" for _ in range(body["max_tokens"])]

    async def __call__(self, request):
        body = request.json
        self.running += 1
        await asyncio.sleep(0.02)  # so that requests that are sent together overlap
        tokens = self._tokens(body, self.running > 1)
        self.running -= 1
        if "prompt" in body:
            pieces = [body["prompt"], " x"]
            choice = {
                "index": 0,
                "text": "".join(pieces),
                "logprobs": {"tokens": pieces[: -1 if "echo" in self.faults else 2]},
            }
            return await request.reply({"choices": [choice]})
        if body["max_tokens"] == 2:
            scored = {"content": [{"token": "a", "logprob": -1}]}
            return await request.stream(
                chunk({"content": "a"}, logprobs=scored), chunk({"content": "b"}, index=1), DONE
            )
        for stop in body.get("stop", ()):
            before, found, _ = "".join(tokens).partition(stop)
            tokens = [before + (found if "stop" in self.faults else "")]
        return await request.stream(*says(*tokens))


async def diagnose(backend, *faults):
    backend.pages["/v1/models"]["data"][0]["owned_by"] = "vllm"
    backend.script = Model(*faults)
    result = await command_beside("doctor", backend.url, "--json")
    report = json.loads(result.stdout)
    assert result.returncode == bool({"batching", "noise", "nan"} & {*faults})  # the proxy deals with the others
    return report, {name: check["result"] for name, check in report["checks"].items() if check["fault"]}


async def test_a_sound_server(backend):
    report, faults = await diagnose(backend)
    assert (report["dialect"], report["level"], faults) == ("vllm", 1, {})


async def test_each_fault_is_named(backend):
    report, faults = await diagnose(backend, "seed", "stop", "echo", "samples", "penalty")
    assert faults == {
        "seed": "ignored",
        "stop": "kept",
        "echo": "wrong",
        "hidden_sampling": "samples",
        "hidden_penalty": "repetition_penalty",
    }
    assert "as with 1.1" in report["checks"]["hidden_penalty"]["detail"]


@pytest.mark.parametrize(("fault", "level"), [("batching", 2), ("noise", 3), ("nan", 1)])
async def test_the_configuration_fits_the_level(backend, tmp_path, fault, level):
    report, _ = await diagnose(backend, fault)
    (tmp_path / "pasted.yaml").write_text(report["configuration"])
    config = load_setup({"config": str(tmp_path / "pasted.yaml")}).config
    assert (report["level"], config.backends["main"].max_concurrency == 1, config.mode == "pin") == (
        level,
        level == 2,
        level == 3,
    )
    assert [rule.on_loop for rule in config.rules] == ["error"] * (fault == "nan")


async def test_a_server_that_cannot_chat_is_an_error(backend):
    backend.script = lambda request: request.reply({"detail": "Give a key\x1b"}, 401)
    result = await command_beside("doctor", backend.url)
    assert result.returncode == 2 and "Give a key\\x1b" in result.stderr


async def test_a_clock_that_ticks_during_a_stream_changes_nothing(backend):
    async def repairs(*times):
        backend.plays(
            *(one if one == DONE else one | {"created": at} for one, at in zip(says("a"), times, strict=True))
        )
        return json.loads((await command_beside("doctor", backend.url, "--json")).stdout)["checks"]["repairs"]

    assert await repairs(1, 1, 1, 1, 1) == await repairs(1, 1, 2, 2, 2)


async def test_a_near_tie_that_flips_is_no_fault(backend):
    turns = itertools.cycle(["ab", "ba", "ba"])

    async def script(request):
        top = [{"token": token, "logprob": value} for token, value in zip(next(turns), (-0.69, -0.7), strict=True)]
        scored = chunk({"content": top[0]["token"]}, logprobs={"content": [top[0] | {"top_logprobs": top}]})
        await request.stream(scored, chunk(finish="stop"), DONE)

    backend.script = script
    result = await command_beside("doctor", backend.url, "--json")
    assert (result.returncode, json.loads(result.stdout)["level"]) == (0, 1)
