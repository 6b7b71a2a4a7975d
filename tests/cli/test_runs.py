"""Evaluations and batch jobs: resuming them, comparing their scores, and training on them."""

import asyncio
import itertools
import json
import sys

import pytest

from samestream.diff.scores import Scored, changed_options
from tests.exchange.attempts.test_turns import FORMAT
from tests.support.backend import DONE, chunk, says
from tests.support.offline import HI
from tests.support.proxy import command_beside, eventually
from tests.support.sessions import Agent, thinking_model

SAMPLER = """
import sys, openai
client = openai.OpenAI(max_retries=0)
assert str(client.base_url) == sys.argv[2] + "/"
for _ in range(int(sys.argv[1])):
    answer = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], temperature=1)
    print(answer.choices[0].message.content)
sys.exit(7)
"""


@pytest.fixture
def numbering(backend):
    numbers = itertools.count(1)
    backend.script = lambda request: request.stream(*says(f"Answer {next(numbers)}"))


@pytest.fixture
def run(backend, journal):
    def start(*words, url=backend.url):
        return command_beside(words[0], "--upstream", url, "--dialect", "openai", "--journal", journal, *words[1:])

    return start


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


async def test_a_run_resumes_and_five_samples_stay_five(run, numbering, backend, new_backend, journal):
    def sample(count, *options, label="eval", **where):
        return run("run", label, *options, "--", sys.executable, "-c", SAMPLER, count, "{url}", **where)

    await sample(3)
    result = await sample(5)
    assert (result.returncode, result.stdout) == (7, "".join(f"Answer {number}\n" for number in range(1, 6)))
    assert len(backend.posts) == 5 and "2 new answers, 3 resumed, 0 failed" in result.stderr
    assert (await sample(1, label="other")).stdout == "Answer 6\n"
    compared = json.loads(
        (await command_beside("diff", "--runs", "eval", "eval", "--json", "--journal", journal)).stdout
    )
    assert compared["verdicts"] == {"identical": 5}
    moved = (await new_backend()).url
    refused = await sample(1, url=moved)
    assert (refused.returncode, refused.stdout) == (2, "") and "--same-model" in refused.stderr
    assert (await sample(1, "--same-model", url=moved)).stdout == "Answer 1\n"


async def test_a_new_revision_does_not_resume(configure):
    for revision, status in (("a", 7), ("a", 7), ("b", 2)):
        config = configure(main={"revision": revision})
        result = await command_beside("run", "r", "--config", config, "--", sys.executable, "-c", SAMPLER, 1, "{url}")
        assert result.returncode == status


async def test_a_serving_proxy_spares_a_running_run(start, spawn, backend, journal, monkeypatch):
    monkeypatch.setattr("samestream.journal.writer._PRUNE_SECONDS", 0.05)
    waits = SAMPLER.replace("sys.exit(7)", "print('asked http://-/v1', flush=True); import time; time.sleep(60)")
    proxy = await start(journal={"max_age": "2s"})
    job = await spawn(
        "run", "r", "--upstream", backend.url, "--journal", journal, "--", sys.executable, "-c", waits, 1, "{url}"
    )
    later = await proxy.ask()
    await eventually(lambda: later.id not in [record.id for record in proxy.records()])
    assert [record.run for record in proxy.records()] == ["r"]
    job.process.terminate()
    await eventually(lambda: not proxy.records())


def entry(name, body, url="/v1/chat/completions"):
    return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": {"model": "m"} | body})


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


async def test_a_batch_keeps_its_order_and_sends_only_what_failed_again(run, backend, tmp_path):
    async def script(request):
        if "input" in request.json:
            return await request.reply({"data": [{"index": 0, "embedding": [0.5]}]})
        said = request.json["messages"][-1]["content"]
        await asyncio.sleep(0.1 * (said == "slow"))
        if said == "bad" and len(backend.posts) < 6:
            return await request.reply({"error": {"message": "No"}}, 400)
        return await request.stream(*says(said.upper()))

    backend.script = script
    file, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    entries = [entry(name, asking(name) | {"stream": True}) for name in ("slow", "bad", "quick")]
    entries += [entry("e", {"input": "a"}, "/v1/embeddings"), entry("r", {"input": "r"}, "/v1/responses")]
    file.write_text("\n".join(entries))
    assert (await run("batch", file, "--output", output)).returncode == 1
    assert [(one["custom_id"], one["response"]["status_code"]) for one in lines_of(output.read_text())] == [
        *[("slow", 200), ("bad", 400), ("quick", 200), ("e", 200), ("r", 200)]
    ]
    assert ((await run("batch", file, "--output", output)).returncode, len(backend.posts)) == (0, 6)
    *chats, embedding, response = (one["response"]["body"] for one in lines_of(output.read_text()))
    assert [one["choices"][0]["message"]["content"] for one in chats] == ["SLOW", "BAD", "QUICK"]
    assert (embedding["data"][0]["embedding"], response["object"]) == ([0.5], "response")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"custom_id": "b", "url"', "not JSON"),
        (entry("a", asking("Hi")), "used on an earlier line"),
        (entry("b", {"messages": "Hi"}), "messages"),
        (entry("b", {}, "/v1/files"), "`url` must be"),
        (entry("", asking("Hi")), "`custom_id` must be"),
    ],
)
async def test_a_bad_line_is_named_before_anything_is_sent(run, backend, tmp_path, line, problem):
    (file := tmp_path / "in.jsonl").write_text(f"{entry('a', asking('Hi'))}\n\n{line}")
    result = await run("batch", file, "--output", tmp_path / "out")
    assert (
        (result.returncode, backend.posts) == (2, []) and "in.jsonl:3: " in result.stderr and problem in result.stderr
    )


async def test_a_replay_stops_when_its_backend_has_gone_and_resumes(run, backend, new_backend, journal, tmp_path):
    (file := tmp_path / "prompts.txt").write_text("".join(f"Question {number}\n" for number in range(6)))

    async def dies_later(request):
        await (backend.stop() if len(backend.posts) == 9 else request.stream(*says("Hel", "lo")))

    backend.script = lambda request: asyncio.shield(dies_later(request))
    stopped = await run("replay", "--prompts", file, "--label", "r")
    assert stopped.returncode == 2 and "2 answers were compared. To resume, add --label r" in stopped.stderr
    back = await new_backend(backend.port)
    resumed = await run("replay", "--prompts", file, "--label", "r")
    assert (resumed.returncode, len(back.posts)) == (0, 4) and "6 of 6 (100%)" in resumed.stdout
    compared = await command_beside("diff", "--runs", "r-first", "r", "--journal", journal)
    assert (compared.returncode, compared.stdout) == (0, "6 pairs: 6 identical\n")


def scoring(backend, shift, generated):
    """The option with the id 3 loses `shift` nats."""
    words = ["Pick", ":", " cats", " dogs"]

    def script(request):
        ids = request.json["prompt"]
        tokens = [*(words[one] for one in ids), generated]
        scores = {"tokens": tokens, "token_logprobs": [None, -1, -2 if ids[-1] == 2 else -1.5 - shift, -shift * 9]}
        choice = {"index": 0, "text": "".join(tokens), "logprobs": scores, "finish_reason": "length"}
        return request.reply({"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 1}})

    backend.script = script


@pytest.mark.parametrize(
    ("shift", "options", "status"), [(1.7, [], 1), (0.1, [], 0), (0.1, ["--tolerance", "0.05"], 1)]
)
async def test_scores_that_moved_are_a_disagreement(proxy, backend, run, page, tmp_path, shift, options, status):
    scoring(backend, 0, ".")
    for option in (2, 3):
        await proxy.ask(prompt=[0, 1, option], echo=True, logprobs=1, max_tokens=1)
    assert [record.preview for record in proxy.records()] == ["Pick: cats.", "Pick: dogs."]
    scoring(backend, shift, "!")
    result = await run("replay", "--json", "--html", tmp_path / "r.html", *options)
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdicts"].get("scores", 0)) == (status, status)
    changed = [{"question": "Pick:", "a": " dogs", "b": " cats"}] if shift > 0.5 else []
    assert report["changed_questions"] == changed
    await page.goto((tmp_path / "r.html").as_uri())
    assert await page.locator("#changed td").all_inner_texts() == ["dogs", "cats"][: 2 * len(changed)]
    assert sum(map(int, await page.locator("#movements td.number").all_inner_texts())) == 2


def test_questions_that_begin_alike_stay_apart():
    def scored(text, a, b):
        tokens = tuple(text.split("|"))
        return Scored(tokens, [0] * (len(tokens) - 1) + [a], [0] * (len(tokens) - 1) + [b])

    prompts = [scored(f"Capital| of| {land}| is| {city}", -1, -1) for land in "XY" for city in ("A|b", "A|c", "B")]
    prompts += [scored("Capital| of| X| is| C", -0.5, -3), scored("Capital| of| Y| is| C", -0.5, -0.6)]
    assert [(one.question, one.a) for one in changed_options(prompts)] == [("Capital of X is", " C")]


async def test_the_chat_export_is_what_a_template_reads(start, backend, run, journal, tmp_path):
    thinking_model(backend)
    proxy = await start(mode="pin")
    for _ in range(2):
        agent = Agent(proxy, {"x-samestream-run": "r"})
        await agent.step(result=[{"type": "text", "text": "Answer now"}])
        await agent.step()
    exported = (await command_beside("log", "export", "--format", "chat", "--journal", journal)).stdout
    (line,) = lines_of(exported)
    _, _, called, result, answer = line["messages"]
    assert (line["run"], called["content"], result["content"]) == ("r", "", "Answer now")
    assert called["tool_calls"][0]["function"]["arguments"] == {"city": "北京"}
    assert [one["reasoning_content"] for one in (called, answer)] == ["Thought 1", "Thought 2"]
    (file := tmp_path / "chats.jsonl").write_text(exported)
    assert (await run("batch", file, "--output", tmp_path / "out")).returncode == 0
    sent = backend.posts[-1].json
    assert sent["messages"][2]["tool_calls"][0]["function"]["arguments"] == '{"city":"北京"}' and "session" not in sent


async def test_the_token_export_has_a_line_for_each_attempt(run, backend, journal, tmp_path):
    def token(text, number):
        return chunk({"content": text}, token_ids=[number], logprobs={"content": [{"token": text, "logprob": -number}]})

    tries = iter([[token("No", 7)], [token('{"n":', 8), token("1}", 9)]])
    opening = chunk({"role": "assistant"}) | {"prompt_token_ids": [1, 2]}
    backend.script = lambda request: request.stream(opening, *next(tries), chunk(finish="stop"), DONE)
    (file := tmp_path / "in.jsonl").write_text(json.dumps({"messages": HI, "response_format": FORMAT}))
    await run("batch", file, "--output", tmp_path / "out", "--tokens")
    assert backend.posts[0].json["return_token_ids"] is backend.posts[0].json["logprobs"] is True
    lines = lines_of((await command_beside("log", "export", "--format", "tokens", "--journal", journal)).stdout)
    assert [(one["accepted"], one["prompt_ids"], one["completion_ids"], one["logprobs"]) for one in lines] == [
        (False, [1, 2], [7], [-7]),
        (True, [1, 2], [8, 9], [-8, -9]),
    ]
