"""Which requests get a drawn seed, and which keep llama-server's prompt cache."""

import pytest

from tests.support.backend import says
from tests.support.offline import HI, tools
from tests.support.protocols import messages, responses
from tests.support.proxy import command_beside


async def seeds(proxy, backend, headers=None, **fields):
    for _ in range(3):
        await proxy.ask(headers, **fields)
    return {post.json["seed"] for post in backend.posts[-3:]}


@pytest.mark.parametrize("fields", [{"temperature": 0.8}, {"n": 2}, {"top_p": 0.9}, {"prompt": "a", "temperature": 1}])
async def test_a_client_that_asks_for_sampling_gets_a_new_seed_each_time(proxy, backend, fields):
    assert len(await seeds(proxy, backend, **fields)) == 3
    assert [record.seed for record in proxy.records()] == [post.json["seed"] for post in backend.posts]


@pytest.mark.parametrize("ask", [messages, responses])
async def test_so_do_the_other_protocols(proxy, backend, ask):
    for _ in range(3):
        await ask(proxy, temperature=0.8)
    assert len({post.json["seed"] for post in backend.posts}) == 3


async def test_varied_samples_although_the_client_asked_for_nothing(proxy, backend):
    assert len(await seeds(proxy, backend, {"x-samestream-sampling": "varied"})) == 3
    assert backend.posts[-1].json["temperature"] == 1


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        ({}, {}),
        ({}, {"temperature": 0}),
        ({}, {"model": "qwen3"}),
        ({"rules": [{"defaults": {"seed": 42}}]}, {"temperature": 1}),
        ({"mode": "pin"}, {"temperature": 1}),
    ],
)
async def test_the_fixed_seed_stays(start, backend, config, fields):
    assert await seeds(await start(**config), backend, **fields) == {42}


async def test_a_drawn_seed_is_replayed_and_found_offline(start, proxy, backend, journal):
    backend.script = lambda request: request.stream(*says(str(request.json["seed"])))
    answers = [(await proxy.ask(temperature=0.8)).answer.content for _ in range(2)]
    offline = await start(mode="offline")
    assert [(await offline.ask(temperature=0.8)).answer.content for _ in range(2)] == answers
    assert answers[0] != answers[1] and not any(record.flags for record in proxy.records())
    assert (await command_beside("replay", "--upstream", backend.url, "--journal", journal)).returncode == 0


@pytest.mark.parametrize(
    ("fields", "switched_off"),
    [
        ({}, True),
        ({"tools": tools("f")}, False),
        ({"temperature": 0.7}, False),
        ({"messages": [*HI, {"role": "assistant", "content": "Yes"}, *HI]}, False),
        ({"messages": [{"role": "user", "content": "a" * 5000}]}, False),
    ],
)
async def test_the_prompt_cache_is_off_only_for_a_short_first_turn(start, backend, fields, switched_off):
    proxy = await start(main={"dialect": "llamacpp"})
    await proxy.ask()
    await proxy.ask(**fields)
    assert (backend.posts[-1].json.get("cache_prompt") is False) == switched_off
