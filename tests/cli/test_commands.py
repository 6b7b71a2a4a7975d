import asyncio
import json
import re
import shlex

from tests.support.backend import says
from tests.support.proxy import command, eventually


async def test_serve_needs_only_an_upstream_and_drains_on_sigterm(spawn, backend, tmp_path):
    proxy = await spawn("serve", "--upstream", f"{backend.url}/v1", "--port", "0")
    proxy.journal = str(tmp_path / "state/samestream/journal.db")
    assert f"{proxy.journal} keeps prompts and answers for 30d, up to 2GB" in proxy.log.read_text()
    backend.script = None
    asking = asyncio.create_task(proxy.ask(stream=True))
    request = await backend.next()
    proxy.process.terminate()
    await eventually(lambda: "stopping" in proxy.log.read_text())
    assert (await proxy.call("GET", "/readyz")).status == 503
    await request.stream(*says("Late"))
    assert ((await asking).answer.content, await proxy.process.wait(), len(proxy.records())) == ("Late", 0, 1)
    assert all(json.loads(line)["message"] for line in proxy.log.read_text().splitlines())


async def test_bad_usage_exits_with_2_and_the_cause(backend):
    for words, cause in (
        (["serve"], "give --upstream URL"),
        (["serve", "--upstream", "localhost:1"], "--upstream: expected a URL"),
        (["serve", "--upstream", backend.url, "--port", backend.port], "Address already in use"),
        (["check", "--config", "missing.yaml"], "missing.yaml: cannot be read"),
        (["log", "list", "--journal", "missing.db"], "there is no journal at"),
    ):
        result = command(*words)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_check_explains_a_model_and_shows_no_key(configure):
    rules = [{"match": {"model": "x"}, "trim": True}, {"match": {"model": "gpt*"}, "model": "real"}]
    config = configure(main={"dialect": "vllm", "api_key": "sk-secret"}, rules=rules)
    shown = command("check", "--config", config, "--explain", "gpt-4o").stdout
    assert "rules[1]" in shown and '"repetition_penalty": 1' in shown and not re.search(r"rules\[0|sk-secret", shown)
    explained = json.loads(command("check", "--config", config, "--explain", "gpt-4o", "--json").stdout)["explain"]
    assert explained["requests"][0]["body"]["model"] == "real"


async def test_log_list_show_and_export(proxy, backend):
    nasty = "[bold]\x1b]0;title\x07\x9b"
    backend.plays(*says(nasty))
    first, second = [await proxy.ask(model=nasty, messages=[{"role": "user", "content": nasty}]) for _ in range(2)]
    where = ("--journal", proxy.journal)
    listed, shown = command("log", "list", *where).stdout, command("log", "show", first.id[:10], "--all", *where).stdout
    assert listed.index(first.id[:12]) < listed.index(second.id[:12])
    assert all(title in shown for title in ("Request as sent", "Raw answer", "Normalized answer", "[bold]"))
    exported = command("log", "export", *where).stdout
    assert not re.search("[\x1b\x07\x9b]", listed + shown + exported)
    lines = [json.loads(line) for line in exported.splitlines()]
    assert [(line["id"], line["request"], line["response"]) for line in lines] == [
        (reply.id, reply.request, reply.json) for reply in (first, second)
    ]
    assert "no exchange" in command("log", "show", "nothing", *where).stderr


async def test_the_demo_shows_before_and_after_and_its_curl_line_works(spawn):
    demo = await spawn("demo", "--port", "0", ready=r"curl -N (http://\S+?)/v1[^§]*Ctrl-C")
    shown = demo.log.read_text()
    assert all(part in shown for part in ('" five." + finish=stop', "call weather(", "HTTP 502"))
    body = shlex.split(re.search("curl .*", shown)[0])[-1]
    assert (await demo.ask(**json.loads(body))).answer.content == "2 + 3 makes five."
    demo.process.terminate()
    assert await demo.process.wait() == 0
