import asyncio
import json
import time
from pathlib import Path

import pytest

from samestream.core.errors import UsageError
from tests.support.backend import DONE, says, text
from tests.support.proxy import command

CLOCK = [{"ignore": r"\d\d:\d\d"}]


def saying(content):
    return [{"role": "user", "content": content}]


@pytest.fixture(params=["journal", "export"])
def go_offline(request, start, journal, tmp_path):
    async def offline(**config):
        where = journal
        if request.param == "export":
            where = str(tmp_path / "recordings.jsonl")
            Path(where).write_text(command("log", "export", "--journal", journal).stdout)
        return await start(mode="offline", backends={}, journal={"url": where}, **config)

    return offline


async def test_outcomes_come_in_order_with_errors_and_then_the_last_again(proxy, backend, go_offline):
    backend.script = lambda request: request.reply({"detail": "Busy"}, 503)
    await proxy.ask()
    for events in ([text("Half"), {"error": "Broke"}], says("One"), says("Two")):
        backend.plays(*events)
        await proxy.ask({"authorization": "Bearer key"}, stream=True)
    offline = await go_offline()
    replies = [await offline.ask(stream=number != 2) for number in range(5)]
    seen = [(one.status, one.answer.content, one.answer.error and one.answer.error["message"]) for one in replies]
    assert seen == [
        (503, "", "Busy"),
        (200, "Half", "Broke"),
        (200, "One", None),
        (200, "Two", None),
        (200, "Two", None),
    ]
    assert ({one.headers["x-samestream-source"] for one in replies}, len(backend.posts)) == ({"journal"}, 4)


async def test_a_miss_names_the_nearest_recording_and_the_fields(proxy, go_offline):
    near = await proxy.ask(messages=saying("When is high tide in Dover today?"), max_tokens=5)
    await proxy.ask(messages=saying("Something else altogether"), max_tokens=5)
    reply = await (await go_offline()).ask(messages=saying("When is high tide in Calais today?"), max_tokens=6)
    assert (reply.status, reply.answer.error["code"]) == (404, "replay_miss")
    assert reply.answer.error["message"] == (
        f"no recording matches; the nearest is {near.id}, which differs in max_tokens: recorded 5, now 6; "
        'messages[0].content: recorded "When is high tide in Dover today?", now "When is high tide in Calais today?"'
    )


@pytest.mark.parametrize("recorded_with", [CLOCK, []], ids=["recorded with the mask", "mask added later"])
async def test_masks_are_for_matching_only(start, backend, go_offline, recorded_with):
    await (await start(rules=recorded_with)).ask(messages=saying("It is 09:15."))
    assert backend.posts[0].json["messages"] == saying("It is 09:15.")
    offline = await go_offline(rules=CLOCK)
    assert [(await offline.ask(messages=saying(now))).status for now in ("It is 17:40.", "It was 17:40.")] == [200, 404]


async def test_a_recording_made_under_other_rules_does_not_match(start, go_offline):
    await (await start(rules=[{"force": {"seed": 1}}])).ask()
    assert "has the same body but had other rules" in (await (await go_offline()).ask()).answer.error["message"]


async def test_embeddings_tokenizers_and_model_lists(proxy, backend, go_offline):
    backend.script = lambda request: request.reply({"for": request.path})
    asked = [
        ("POST", "/v1/embeddings", {"model": "m", "input": "a"}),
        ("POST", "/tokenize", {"prompt": "a"}),
        ("GET", "/v1/models", None),
    ]
    live = [(await proxy.call(method, path, json=body)).json for method, path, body in asked]
    offline = await go_offline()
    assert [(await offline.call(method, path, json=body)).json for method, path, body in asked] == live
    missed = await offline.call("POST", "/v1/embeddings", json={"model": "m", "input": "b"})
    assert 'input: recorded "a", now "b"' in missed.answer.error["message"]


async def test_the_recorded_pace(proxy, backend, go_offline):
    async def slowly(request):
        request.begin()
        await request.send(text("One"))
        await asyncio.sleep(0.3)
        await request.send(text(" two"), DONE)

    backend.script = slowly
    await proxy.ask()
    offline, began = await go_offline(offline={"pace": "recorded"}), time.monotonic()
    response = await offline.open(stream=True)
    await response.content.readuntil(b" two")
    assert time.monotonic() - began >= 0.29 and (await response.read()).endswith(b"[DONE]\n\n")


async def test_offline_mode_never_prunes_its_recordings(proxy, start):
    await proxy.ask()
    await (await start(mode="offline", journal={"max_age": "1ms", "max_size": 1})).stop()
    assert len(proxy.records()) == 1


async def test_an_edited_or_minimal_export_is_served_and_a_broken_one_refused(proxy, start, tmp_path):
    await proxy.ask(stream=True)
    line = json.loads(command("log", "export", "--journal", proxy.journal).stdout)
    line["response"]["choices"][0]["message"]["content"] = "Edited"
    minimal = {name: line[name] for name in ("id", "fingerprint", "outcome", "request", "response")} | {"id": "mine"}
    path = tmp_path / "edited.jsonl"
    path.write_text(f"{json.dumps(line)}\n{json.dumps(minimal)}\n")
    offline = await start(mode="offline", journal={"url": str(path)})
    assert [(await offline.ask(stream=True)).answer.content for _ in range(2)] == ["Edited"] * 2
    with pytest.raises(UsageError, match="can only be read"):
        await start(journal={"url": str(path)})
    path.write_text(f"{json.dumps(line)}\n<<<<<<< HEAD\n")
    with pytest.raises(UsageError, match=r"edited\.jsonl:2: not JSON"):
        await start(mode="offline", journal={"url": str(path)})
