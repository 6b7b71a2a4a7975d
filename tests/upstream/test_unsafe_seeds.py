"""vLLM on a CPU crashes on a seed while it samples, so the proxy adds none there."""

import pytest

from tests.support.backend import says
from tests.support.proxy import command_beside

# The labels of vLLM 0.32.0's CPU build, with the changes that each case names.
ON_A_CPU = {
    "block_size": "128",
    "effective_attention_block_size": "128",
    "kv_cache_memory_bytes": "1073741824",
    "mamba_ssm_cache_dtype": "float32",
    "user_specified_block_size": "False",
}


def metrics(**changes):
    labels = ",".join(f'{name}="{value}"' for name, value in (ON_A_CPU | changes).items())
    return f"# TYPE vllm:cache_config_info gauge\nvllm:cache_config_info{{{labels}}} 1.0\n".encode()


@pytest.mark.parametrize(
    ("page", "seeded"),
    [
        (metrics(), False),
        (metrics(kv_cache_memory_bytes="None"), False),
        (metrics(mamba_ssm_cache_dtype="auto"), False),
        (metrics(kv_cache_memory_bytes="None", mamba_ssm_cache_dtype="auto"), True),
        (metrics(block_size="16"), True),
        (metrics(user_specified_block_size="True"), True),
        (404, True),
        (403, True),
        (429, False),
        (503, False),
    ],
)
async def test_the_metrics_show_a_cpu(start, backend, page, seeded):
    backend.pages["/metrics"] = page
    proxy = await start(main={"dialect": "vllm"})
    for fields in ({}, {"prompt": "Once"}):
        reply = await proxy.ask(temperature=0.8, **fields)
        assert ("seed" in backend.posts[-1].json) == seeded
        assert ("withhold_seed" in reply.headers.get("x-samestream-fitted", "")) != seeded
        assert proxy.record(reply).seed == backend.posts[-1].json.get("seed")
    assert [one.path for one in backend.gets].count("/metrics") == 1


@pytest.mark.parametrize("refusal", [401, 429, 503])
async def test_a_refused_probe_does_not_undo_what_was_known(start, backend, refusal):
    backend.pages["/metrics"] = metrics()
    proxy = await start(main={"dialect": "vllm"})
    await proxy.ask(temperature=0.8)
    backend.pages["/metrics"] = refusal
    proxy.server.app.gateway.backends["main"].learned.invalidate()
    await proxy.ask(temperature=0.8)
    assert [one.path for one in backend.gets].count("/metrics") == 2
    assert not any("seed" in one.json for one in backend.posts)


async def test_a_greedy_request_and_a_clients_own_seed_are_left_alone(start, backend):
    backend.pages["/metrics"] = metrics()
    proxy = await start(main={"dialect": "vllm"})
    await proxy.ask()
    await proxy.ask(temperature=0.8, seed=7)
    assert [one.json["seed"] for one in backend.posts] == [42, 7]
    assert "/metrics" not in [one.path for one in backend.gets]


async def test_answers_without_their_fixed_seed_are_no_drift(start, backend):
    backend.pages["/metrics"] = metrics()
    backend.script = lambda request: request.stream(*says(str(len(backend.posts))))
    proxy = await start(main={"dialect": "vllm"})
    records = [proxy.record(await proxy.ask(model="qwen3-8b")) for _ in range(2)]
    assert [("withhold_seed" in record.fitted, record.flags) for record in records] == [(True, [])] * 2


async def test_a_replay_does_not_send_the_withheld_seed(start, backend):
    backend.pages["/metrics"] = metrics()
    proxy = await start(main={"dialect": "vllm"})
    await proxy.ask(temperature=0.8)
    await command_beside("replay", "--journal", proxy.journal, "--upstream", backend.url, "--dialect", "vllm")
    assert len(backend.posts) > 1
    assert not any("seed" in one.json for one in backend.posts)
