import asyncio
import json
import signal

import pytest

from tests.conformance.cases import CASES, player
from tests.support.backend import says
from tests.support.proxy import COMMAND, command, command_beside, eventually


def saying(content):
    return [{"role": "user", "content": content}]


@pytest.fixture
async def other(new_backend):
    backend = await new_backend()
    backend.pages["/v1/models"]["data"][0]["owned_by"] = "llamacpp"
    return backend


@pytest.fixture
def replay(other, journal):
    async def run(*words):
        result = await command_beside("replay", "--upstream", other.url, "--journal", journal, "--json", *words)
        return result.returncode, json.loads(result.stdout or "null") or result.stderr

    return run


async def test_requests_go_out_in_the_new_dialect_with_what_the_old_rules_did(start, other, replay):
    proxy = await start(rules=[{"model": "real", "force": {"max_tokens": 5}, "drop": "user", "sampling": "varied"}])
    recorded = proxy.record(await proxy.ask(repetition_penalty=1.2, max_completion_tokens=9, user="u"))
    status, report = await replay("--api-key", "sk-other", "--label", "again")
    sent = other.posts[0].json
    assert (sent["model"], sent["max_tokens"], sent["repeat_penalty"], sent["seed"]) == (
        "real",
        5,
        1.2,
        recorded.sent["seed"],
    )
    assert "user" not in sent and other.posts[0].headers["authorization"] == "Bearer sk-other"
    assert (status, report["verdicts"], report["self_agreement"]) == (0, {"identical": 1}, None)
    assert report["latency"]["total"].keys() == {"recorded", "replayed"}
    assert [(one.run, one.replay_of) for one in proxy.records()][1:] == [("again", recorded.id)]
    await replay("--model", "new", "--sampling", "deterministic")
    assert [(one.json["model"], one.json["temperature"]) for one in other.posts[1:]] == [("new", 0)]


async def test_self_agreement_stands_beside_cross_agreement(proxy, other, replay):
    for prompt in ("same", "changed", "noisy", "failing"):
        await proxy.ask(messages=saying(prompt))

    def answer(request):
        prompt = request.json["messages"][0]["content"]
        words = {"same": "Hello", "changed": "Bye", "noisy": f"Noise {other.posts.index(request)}"}
        return request.stream(*says(words[prompt])) if prompt in words else request.reply({"detail": "No"}, 500)

    other.script = answer
    status, report = await replay("--repeat", "3", "--concurrency", "4")
    assert (status, report["verdicts"]) == (1, {"diverged": 6, "identical": 3, "error": 3})
    assert (report["cross_agreement"], report["self_agreement"]) == (0.25, 0.5)
    assert [result["steady"] for result in report["results"]] == [True, True, False, False]
    assert [(await replay("--threshold", share))[0] for share in ("0.25", "0.3")] == [0, 1]
    assert (await replay("--text", "same"))[1]["requests"] == 1


async def test_an_empty_selection_or_a_dead_backend_is_an_error(proxy, other, replay):
    await proxy.ask()
    assert await replay("--run", "none") == (2, f"error: no chat or completion in {proxy.journal} matches\n")
    await other.stop()
    status, message = await replay()
    assert status == 2 and "cannot reach the backend" in message


async def test_an_interrupted_replay_keeps_what_it_has(proxy, other):
    for seed in range(3):
        await proxy.ask(seed=seed)
    other.script = None
    words = ("replay", "--upstream", other.url, "--journal", proxy.journal, "--json")
    process = await asyncio.create_subprocess_exec(*COMMAND, *words, stdout=asyncio.subprocess.PIPE)
    await (await other.next()).stream(*says("Hello"))
    waiting = await other.next()
    process.send_signal(signal.SIGINT)
    report = json.loads((await process.communicate())[0])
    assert (process.returncode, report["interrupted"], report["verdicts"]) == (1, True, {"identical": 1})
    assert [record.outcome for record in proxy.records() if record.replay_of] == ["ok", "cancelled"]
    await eventually(waiting.closed.is_set)


async def test_renormalize_shows_what_todays_rules_would_change(proxy, backend, configure):
    backend.plays(*says(" Hello "))
    await proxy.ask(stream=True)
    await backend.stop()
    result = command("replay", "--renormalize", "--config", configure(rules=[{"trim": True}]))
    assert (
        result.returncode == 1 and "1 whitespace" in result.stdout and "Today's rules now apply trim." in result.stdout
    )
    assert len(proxy.records()) == 1


async def test_renormalize_under_the_same_rules_changes_nothing(proxy, backend):
    cases = [case for case in CASES if not case["rules"]]
    for case in cases:
        backend.script = player(case, case["writes"])
        await proxy.ask(**case["request"])
    report = json.loads(command("replay", "--renormalize", "--json", "--journal", proxy.journal).stdout)
    assert report["verdicts"] == {"identical": len(cases)}
