import asyncio
import functools

import pytest

from samestream.config.load import load_setup
from samestream.core.errors import UsageError
from tests.support.model import Model
from tests.support.proxy import command_beside, eventually


@pytest.fixture
async def baseline(backend, tmp_path):
    Model().serve(backend)
    await command_beside("verify", "--upstream", backend.url, "--save", tmp_path / "baseline.json")
    backend.posts.clear()
    return {"baseline": "baseline.json", "dialect": "auto"}


async def verified(proxy, *replicas):
    text = (await proxy.call("GET", "/metrics")).data.decode()
    series = dict(line.rsplit(" ", 1) for line in text.splitlines())
    return [series.get(f'samestream_replica_verified{{backend="main",replica="{one.url}"}}') for one in replicas]


async def becomes(expected, read):
    async def reached():
        return await read() == expected

    await eventually(reached)


async def serving(proxy, replicas):
    for number in range(9):
        assert (await proxy.ask(prompt=f"client {number}", max_tokens=1)).status == 200
    served = [any(b"client" in post.body for post in one.posts) for one in replicas]
    for one in replicas:
        one.posts.clear()
    return served


@pytest.mark.parametrize("on_mismatch", ["alert", "eject"])
async def test_a_replica_with_other_weights(start, new_backend, baseline, on_mismatch):
    replicas = [await new_backend() for _ in range(3)]
    models = [Model(error=error).serve(one) for error, one in zip((0, 0.1, 0), replicas, strict=True)]
    urls = [one.url for one in replicas]
    proxy = await start(main=baseline | {"url": urls, "on_mismatch": on_mismatch, "verify_interval": 0.3})
    gauges = functools.partial(verified, proxy, *replicas)
    await becomes(["1.0", "0.0", "1.0"], gauges)
    assert await serving(proxy, replicas) == [True, on_mismatch == "alert", True]
    assert await proxy.metric("requests_total") == len([one for one in proxy.records() if one.sampling]) == 9
    models[0].system = models[2].system = "Other."
    await becomes(["0.0"] * 3, gauges)
    assert await serving(proxy, replicas) == [True] * 3  # none is verified, so none is held back
    models[1].error = 0
    await becomes(["0.0", "1.0", "0.0"], gauges)


async def test_a_replica_is_checked_again_when_it_comes_back(start, backend, new_backend, baseline):
    Model().serve(other := await new_backend())
    urls = [backend.url, other.url]
    proxy = await start(main=baseline | {"url": urls, "on_mismatch": "eject", "health_interval": 0.05})
    await becomes(["1.0", "1.0"], lambda: verified(proxy, backend, other))
    await other.stop()
    await becomes(0, lambda: proxy.metric("replica_up", replica=other.url))
    Model(error=0.1).serve(again := await new_backend(other.port))
    await becomes(1, lambda: proxy.metric("replica_up", replica=other.url))
    assert await serving(proxy, [backend, again]) == [True, False]
    await becomes(["1.0", "0.0"], lambda: verified(proxy, backend, other))


async def test_checks_wait_behind_clients(start, backend, baseline):
    model, backend.script = backend.script, None
    proxy = await start(main=baseline | {"max_concurrency": 1, "dialect": "vllm"})
    first = await backend.next()
    asking = [asyncio.create_task(proxy.ask(prompt=f"client {number}", max_tokens=1)) for number in range(3)]
    await becomes(3, lambda: proxy.metric("queue_depth"))
    backend.script = model
    await model(first)
    await asyncio.gather(*asking)
    await becomes(["1.0"], lambda: verified(proxy, backend))
    generations = [b"client" in post.body for post in backend.posts if "completions" in post.path]
    assert generations == [False, True, True, True] + [False] * 11


async def test_a_model_that_can_sleep_is_checked_only_while_it_is_in_use(start, backend, new_backend, baseline):
    Model().serve(awake := await new_backend())
    backends = {"main": baseline | {"url": awake.url}, "hosted": baseline | {"url": backend.url, "wake_timeout": 9}}
    proxy = await start(backends=backends, rules=[{"backend": "hosted"}])
    await becomes(["1.0"], lambda: verified(proxy, awake))
    assert backend.posts == []
    await proxy.ask(prompt="client", max_tokens=1)
    await becomes(1, lambda: proxy.metric("replica_verified", backend="hosted"))


def test_a_mistake_in_the_configuration_names_its_key(configure):
    with pytest.raises(UsageError, match=r"baseline.*cannot be read"):
        load_setup({"config": configure({"baseline": "none.json"})})
    with pytest.raises(UsageError, match=r"on_mismatch.*needs a `baseline`"):
        load_setup({"config": configure({"on_mismatch": "eject"})})


async def test_all_replicas_of_a_model_that_can_sleep_are_checked(start, backend, new_backend, baseline):
    Model().serve(other := await new_backend())
    proxy = await start(main=baseline | {"url": [backend.url, other.url], "on_mismatch": "eject", "wake_timeout": 9})
    await proxy.ask(prompt="client", max_tokens=1)
    await becomes(["1.0", "1.0"], lambda: verified(proxy, backend, other))
