import asyncio
import json
import re
import shlex

import openai
import pytest

from tests.support.backend import says
from tests.support.model import Model
from tests.support.offline import HI
from tests.support.proxy import COMMAND, command, eventually, fresh_command


async def test_serve_needs_only_an_upstream_and_drains_on_sigterm(spawn, backend, tmp_path):
    proxy = await spawn("serve", "--upstream", f"{backend.url}/v1", "--port", "0", program=COMMAND)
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


@pytest.mark.parametrize("size", [10, 3_000_000])
async def test_every_new_request_gets_503_during_a_shutdown(spawn, configure, backend, size):
    proxy = await spawn("serve", "--config", configure())
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0) as client:

        def chat():
            return client.chat.completions.create(model="m", messages=[{"role": "user", "content": "a" * size}])

        await asyncio.gather(*(chat() for _ in range(4)))  # these leave open connections
        backend.script = None
        running = asyncio.create_task(proxy.ask(stream=True))
        request = await backend.next()
        proxy.process.terminate()
        await eventually(lambda: "stopping" in proxy.log.read_text())
        for _ in range(5):
            errors = await asyncio.gather(*(chat() for _ in range(4)), return_exceptions=True)
            assert [getattr(error, "code", error) for error in errors] == ["shutting_down"] * 4
        for _ in range(10):
            reply = await proxy.ask(messages=[{"role": "user", "content": "a" * size}])
            assert reply.status == 503
    await request.stream(*says("Late"))
    assert ((await running).answer.content, await proxy.process.wait()) == ("Late", 0)


async def test_a_request_that_follows_the_last_answer_gets_503(spawn, configure, backend):
    proxy = await spawn("serve", "--config", configure())
    backend.script = None
    body = json.dumps({"model": "m", "messages": HI, "stream": True}).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
    message = head + body
    reader, writer = await proxy.connect()
    writer.write(message)
    request = await backend.next()
    request.begin()
    first, *rest = says("Hel", "lo")[1:]
    await request.send(first)
    assert b"close" not in await reader.readuntil(b"Hel")
    proxy.process.terminate()
    await eventually(lambda: "stopping" in proxy.log.read_text())
    await request.send(*rest)
    await reader.readuntil(b"\r\n0\r\n\r\n")
    writer.write(message)
    assert (await reader.read()).startswith(b"HTTP/1.1 503")
    writer.close()


async def test_each_command_works_in_a_new_interpreter(proxy, backend, spawn, tmp_path):
    """The other tests fork a process that has imported everything, which would hide a missing import."""
    first, second = [(await proxy.ask(messages=HI)).id for _ in range(2)]
    where = ("--journal", proxy.journal)
    upstream = ("--upstream", backend.url)

    async def succeeds(*words):
        result = await asyncio.to_thread(fresh_command, *words)
        assert result.returncode == 0, result.stdout + result.stderr

    await succeeds("check", *upstream)
    await succeeds("log", "list", *where)
    await succeeds("diff", first, second, *where)
    await succeeds("replay", *upstream, *where)
    await succeeds("launch", "claude", "--print", "--context", "65536", *upstream)
    await spawn("console", "--port", "0", *where, ready=r"Open (\S+)\n", program=COMMAND)
    Model().serve(backend)
    await succeeds("doctor", backend.url)
    await succeeds("verify", *upstream, "--save", tmp_path / "baseline.json")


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
