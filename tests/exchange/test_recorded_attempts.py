"""A record keeps every attempt, and its raw answers give its outcome again."""

import json
from dataclasses import dataclass

import aiohttp
import pytest

from samestream.core.record import Record
from samestream.core.stored import fields_holding
from samestream.journal.storage.packing import Packer
from tests.exchange.attempts.test_attempts import other, two  # noqa: F401
from tests.exchange.attempts.test_resuming import drop, replicas, start_with  # noqa: F401
from tests.exchange.attempts.test_turns import FORMAT, asked, turns  # noqa: F401
from tests.support.backend import DONE, says, text
from tests.support.proxy import command_beside
from tests.support.recoveries import BACKEND, RECOVERIES
from tests.support.rerun import assert_renormalizes


@pytest.mark.parametrize("name", RECOVERIES)
async def test_each_attempt_is_stored_and_joined_again(start_with, asked, name):  # noqa: F811
    scripts, fields, ways = RECOVERIES[name]
    proxy = await start_with(*scripts, main=BACKEND)
    record = proxy.record(await proxy.ask(**fields))
    assert [one.way for one in record.attempts] == ways
    assert [one.sent | {"replica": one.replica.removeprefix("http://")} for one in record.attempts] == asked
    assert [one.raw.status for one in record.attempts] == [one if type(one) is int else 200 for one in scripts]
    assert "fix_tool_finish" not in record.repairs
    assert_renormalizes(record)
    assert Record.from_json(json.loads(json.dumps(record.to_json()))) == record
    assert (await command_beside("replay", "--renormalize", "--journal", proxy.journal)).returncode == 0


async def test_a_prompt_that_the_server_cut_fails_again(start, backend):
    backend.pages["/v1/models"]["data"] = [{"id": "m", "context_length": 2048}]
    backend.plays(text("Hi", "stop") | {"usage": {"prompt_tokens": 2030, "completion_tokens": 1}}, DONE)
    proxy = await start(main={"dialect": "xinference"})
    record = proxy.record(await proxy.ask(max_tokens=10))
    assert record.error["code"] == "context_length_exceeded"
    assert_renormalizes(record)


async def test_a_fallback_keeps_each_message_and_names_its_model(start, backend, other):  # noqa: F811
    backend.script = lambda request: request.reply({"error": {"message": "CUDA out of memory"}}, 503)
    other.plays(text("Hi", "stop") | {"model": "/models/small.gguf"}, DONE)
    backends = two(backend, other, {"retries": 1, "fallback": {"backend": "other", "model": "small"}})
    proxy = await start(backends=backends, rules=[{"backend": "main"}])
    record = proxy.record(await proxy.ask(model="large"))
    assert (record.model, record.answered_by) == ("large", "/models/small.gguf")
    assert [(one.backend, one.sent["model"], one.message, one.answered_by) for one in record.attempts] == [
        *[("main", "large", "CUDA out of memory", "")] * 2,
        ("other", "small", "", "/models/small.gguf"),
    ]
    await proxy.ask(model="large", n=0)
    listed = await command_beside("log", "list", "--flag", "fallback", "--journal", proxy.journal)
    assert listed.stdout.count("[fallback]") == len(listed.stdout.splitlines()) - 1 == 1


async def test_log_show_has_each_attempt(turns):  # noqa: F811
    proxy = await turns(503, says("No JSON"), says('{"n": 1}'))
    reply = await proxy.ask(response_format=FORMAT)
    shown = (await command_beside("log", "show", reply.id, "--journal", proxy.journal)).stdout
    turn, failed, rejected, last = shown.split("== Attempt")
    assert "[0] user\nHi" in turn and "It failed with 503: No" in failed
    assert "No JSON\nIt was rejected" in rejected and "added: user\nThat was not accepted" in last


async def test_attempts_share_their_messages(turns):  # noqa: F811
    proxy = await turns(says("{}"), says("No"), says("No"), says("{}"))
    long = [{"role": "user", "content": " ".join(str(number**5) for number in range(5000))}]
    sizes = []
    for _ in range(2):
        packed = Packer().pack(proxy.record(await proxy.ask(messages=long, response_format={"type": "json_object"})))
        sizes.append(len(packed.body) + sum(map(len, packed.parts.values())))
    assert sizes[1] < sizes[0] + 2000


@pytest.mark.parametrize("journal_options", [{"redact": ["No JSON"]}, {"bodies": False}])
async def test_attempts_obey_the_privacy_settings(turns, journal_options):  # noqa: F811
    proxy = await turns(
        [{"error": {"message": "No JSON", "code": 503}}], says("No ", "JSON"), says('{"n": 1}'), journal=journal_options
    )
    record = proxy.record(await proxy.ask(response_format=FORMAT))
    stored = json.dumps(record.to_json())
    assert len(record.attempts) == 3 and "No JSON" not in stored and "No " not in stored


def test_a_field_must_say_whether_it_holds_text():
    @dataclass
    class Grown(Record):
        note: str = ""

    with pytest.raises(TypeError, match=r"Grown\.note must be"):
        fields_holding(Grown)


@pytest.mark.parametrize("last", [{"error": "Out of memory"}, drop])
async def test_offline_repeats_a_relayed_stream_that_failed(start_with, last):  # noqa: F811
    async def received(proxy):
        async with proxy.session.post(f"{proxy.url}/generate_stream", json={"inputs": "a"}) as response:
            first = await response.content.readuntil(b"\n\n")
            try:
                return response.status, first + await response.content.read(), "whole"
            except aiohttp.ClientPayloadError:
                return response.status, first, "broken"

    live = await received(await start_with([{"token": "One"}, last], main={"dialect": "tgi"}))
    assert await received(await start_with(main={"dialect": "tgi"}, mode="offline")) == live
    assert b"One" in live[1] and live[2] == ("broken" if last is drop else "whole")
