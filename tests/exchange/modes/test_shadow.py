import json

import pytest

from tests.support.backend import says
from tests.support.protocols import responses
from tests.support.proxy import command_beside, eventually


@pytest.fixture
async def shadow(new_backend):
    return await new_backend()


@pytest.fixture
def shadowing(start, backend, shadow):
    def run(rule=None, own=None, **config):
        # The shadow comes first and lists the same model, yet it must get no client's request.
        backends = {"next": {"url": shadow.url, "dialect": "openai"} | (own or {}), "main": {"url": backend.url}}
        return start(backends=backends, rules=[{"shadow": {"backend": "next"} | (rule or {})}], **config)

    return run


async def compared(proxy, count):
    async def reached():
        return await proxy.metric("shadow_comparisons_total") == count and len(copies(proxy)) == count

    await eventually(reached)


def copies(proxy):
    return [record for record in proxy.records() if record.run == "shadow-next"]


@pytest.mark.parametrize("own", [{}, {"api_key": "sk-shadow"}])
async def test_a_copy_is_linked_and_has_only_its_backends_key(shadowing, backend, shadow, journal, own):
    proxy = await shadowing({"model": "new"}, own)
    shadow.plays(*says("Help"))
    reply = await responses(proxy, {"authorization": "Bearer sk-caller", "x-samestream-sampling": "varied"})
    await compared(proxy, 1)
    assert shadow.posts[0].json == backend.posts[0].json | {"model": "new"}
    assert backend.posts[0].headers["authorization"] == "Bearer sk-caller"
    assert {one.headers.get("authorization") for one in shadow.posts + shadow.gets} == {
        "Bearer sk-shadow" if own else None
    }
    assert await proxy.metric("shadow_comparisons_total", backend="next", verdict="diverged") == 1
    (copy,) = copies(proxy)
    diff = json.loads((await command_beside("diff", copy.id, "--journal", journal, "--json")).stdout)
    assert (diff["a"], diff["answers"]["a"], diff["answers"]["b"]) == (reply.id, "Hello", "Help")
    runs = await command_beside("diff", "--runs", "shadow-next", "--journal", journal, "--json")
    assert json.loads(runs.stdout)["verdicts"] == {"diverged": 1}


async def test_a_copy_is_no_pin_no_drift_and_no_recording(shadowing, start, shadow):
    proxy = await shadowing(mode="pin")
    for number in range(2):
        shadow.plays(*says(f"Other {number}"))
        assert (await proxy.ask()).answer.content == "Hello"
        await compared(proxy, number + 1)
    assert [(copy.pinned, copy.flags) for copy in copies(proxy)] == [(False, [])] * 2
    offline = await start(mode="offline")
    assert [(await offline.ask()).answer.content for _ in range(3)] == ["Hello"] * 3


async def test_its_failures_reach_no_metric_that_has_an_alert(shadowing, shadow):
    proxy = await shadowing()
    await shadow.stop()
    assert (await proxy.ask()).answer.content == "Hello"
    await compared(proxy, 1)
    lines = (await proxy.call("GET", "/metrics")).data.decode().splitlines()
    named = [line for line in lines if '"next"' in line and (not line.endswith(" 0.0") or "replica_up" in line)]
    assert named == ['samestream_shadow_comparisons_total{backend="next",verdict="error"} 1.0']


@pytest.mark.parametrize(("own", "held"), [({}, 32), ({"max_concurrency": 2}, 2)])
async def test_a_stuck_shadow_holds_few_copies_and_no_client(shadowing, shadow, own, held):
    proxy, shadow.script = await shadowing(own=own), None
    assert {(await proxy.ask(stream=True)).answer.content for _ in range(50)} == {"Hello"}
    await eventually(lambda: len(shadow.posts) == held)
    assert await proxy.metric("shadow_skipped_total") == 50 - held


async def test_only_its_share_is_copied(shadowing, shadow):
    proxy = await shadowing({"share": 0.5})
    for _ in range(100):
        await proxy.ask()
    assert 20 < len(shadow.posts) < 80


async def test_a_copy_leaves_a_live_backend_its_last_place(start):
    proxy = await start(main={"max_concurrency": 1}, rules=[{"shadow": {"backend": "main", "model": "new"}}])
    await proxy.ask()
    assert await proxy.metric("shadow_skipped_total") == 1


async def test_a_shadow_backend_is_not_asked_about_a_model(shadowing, shadow):
    reply = await (await shadowing()).call("GET", "/v1/models/unlisted", headers={"authorization": "Bearer sk-caller"})
    assert reply.status == 404 and not [one for one in shadow.gets if "authorization" in one.headers]


async def test_a_copy_that_ends_after_its_original_was_erased_is_not_stored(shadowing, shadow, journal):
    shadow.script = None
    proxy = await shadowing()
    reply = await proxy.ask(messages=[{"role": "user", "content": "Private"}])
    copy = await shadow.next()
    assert (await command_beside("log", "delete", reply.id, "--yes", "--journal", journal)).stdout == "Deleted 1.\n"
    await copy.stream(*says("Hello"))
    await eventually(lambda: proxy.metric("shadow_comparisons_total"))
    assert [record for record in proxy.records() if record.request] == []


async def test_diff_names_the_shadows_other_model(shadowing, shadow, journal):
    shadow.plays(*says("Other"))
    proxy = await shadowing({"model": "new"})
    await proxy.ask()
    await compared(proxy, 1)
    result = await command_beside("diff", copies(proxy)[0].id, "--json", "--journal", journal)
    assert json.loads(result.stdout)["cause"] == "model"
