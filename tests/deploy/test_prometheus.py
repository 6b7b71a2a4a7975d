"""A real Prometheus, with the shipped configuration, scrapes a proxy under traffic and faults."""

import asyncio
import contextlib
import itertools
import json
import re
import shutil
import subprocess

import aiohttp
import pytest

from samestream.scheduling.budget import Budget
from tests.deploy.test_alerts import RULES
from tests.deploy.tools import ROOT, attempt, program
from tests.live.servers import free_port
from tests.support.backend import DONE, chunk, says, text
from tests.support.model import Model
from tests.support.offline import HI, tools
from tests.support.protocols import call
from tests.support.proxy import eventually

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/samestream.json").read_text())
QUESTIONS = [panel for panel in DASHBOARD["panels"] if panel["title"].endswith("?")]
QUERIES = [target["expr"] for one in DASHBOARD["panels"] if one not in QUESTIONS for target in one.get("targets", ())]
QUERIES += [rule["record"] for rule in RULES if "record" in rule]
QUERIES += [found[1] for one in DASHBOARD["templating"]["list"] if (found := re.search(r"\((.*), \w+\)", one["query"]))]
QUERIES += [f'ALERTS{{alertname="Samestream{name}"}}' for name in ("Errors", "TruncatedStreams", "Loops", "Drift")]


async def traffic(proxy, backend):
    for number in itertools.count():
        for events in (says("An ", f"answer {number}"), says(*["!" * 100] * 12), says(), [text("Cut")], ["{"]):
            backend.plays(*events)
            await proxy.ask({"x-api-key": "app"}, stream=True)


async def evaluate(session, url, query, interval="10s"):
    filled = re.sub(r"\$(job|backend|model)", ".*", query).replace("$__rate_interval", interval)
    with contextlib.suppress(aiohttp.ClientConnectionError):
        async with session.get(f"{url}/api/v1/query", params={"query": filled}) as answer:
            results = (await answer.json())["data"]["result"] if answer.ok else []
            return [(one["metric"], float(one["value"][1])) for one in results if one["value"][1] != "NaN"]
    return []


@pytest.fixture
def scrape(stack, tmp_path):
    def start_prometheus(proxy):
        folder = shutil.copytree(ROOT / "deploy/prometheus", tmp_path / "prometheus")
        address = f"127.0.0.1:{free_port()}"
        config = (folder / "prometheus.yml").read_text().replace("15s", "500ms")
        (folder / "prometheus.yml").write_text(config.replace("samestream:7264", proxy.server.admin_url.split("//")[1]))
        words = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        process = stack.enter_context(subprocess.Popen([*words, f"--web.listen-address={address}"], cwd=folder))
        stack.callback(process.kill)
        return f"http://{address}"

    return start_prometheus


async def test_every_query_has_data(start, backend, new_backend, session, scrape):
    Model().serve(other := await new_backend())
    checked = {"url": other.url, "baseline": str(ROOT / "tests/formats/baseline-1.json")}
    backends = {"main": {"url": backend.url, "dialect": "openai"}, "next": checked}
    proxy = await start(
        admin_listen="127.0.0.1:0",
        backends=backends,
        rules=[{"shadow": {"backend": "next", "share": 0}}],
        auth={"keys": {"app": {"key": "app", "max_concurrency": 9}}},
    )
    proxy.server.app.gateway.backends["main"].pool.replicas[0].load.budget = Budget(2000)
    url = scrape(proxy)
    load = asyncio.create_task(traffic(proxy, backend))
    missing = QUERIES
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(60):
            while missing:
                await asyncio.sleep(0.25)
                missing = [query for query in QUERIES if not await evaluate(session, url, query)]
    load.cancel()
    assert missing == []
    checked = attempt(
        "promtool",
        "check",
        "metrics",
        input=(await proxy.call("GET", "/metrics", headers={"x-api-key": "app"})).data.decode(),
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def with_usage(*events, cached):
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return [*events, chunk() | {"choices": [], "usage": usage, "id": "changing"}, DONE]


async def test_the_questions_get_their_answers(start, backend, session, scrape):
    backend.pages["/v1/models"]["data"] = [{"id": "good"}, {"id": "bad"}]
    keys = {"app": "app", "batch": {"key": "batch", "requests_per_minute": 1}, "slow": "slow"}
    proxy = await start(admin_listen="127.0.0.1:0", auth={"keys": keys})

    async def ask(key, model, *events, cached=0, **fields):
        backend.plays(*with_usage(*events, cached=cached))
        return await proxy.ask({"x-api-key": key}, model=model, stream=True, tools=tools("f"), **fields)

    async def scraped_twice():
        (_, before), *_ = await eventually(lambda: evaluate(session, url, "count_over_time(up[1h])"), 60)
        await eventually(lambda: evaluate(session, url, f"count_over_time(up[1h]) >= {before + 2}"))

    async def answer_late(request):
        await asyncio.sleep(1.4)
        await request.stream(*with_usage(text("Late", "stop"), cached=80))

    # A rate leaves out what came before the first scrape, so these only make the series exist.
    await proxy.call("GET", "/v1/models", headers={"x-api-key": "app"})
    for model in ("good", "bad"):
        await ask("app", model, text("First", "stop"))
    url = scrape(proxy)
    await scraped_twice()

    await ask("app", "good", text("Second", "stop"), cached=80, messages=[{"role": "system", "content": "A"}, *HI])
    later = [{"role": "system", "content": "B"}, *HI, {"role": "assistant", "content": "Second"}, *HI]
    await ask("app", "good", call(0, "f", "{}"), chunk(finish="tool_calls"), cached=80, messages=later)
    for name, arguments in (("f", "{}"), ("f", '{"a": 1,}'), ("g", "{}"), ("g", "{}")):
        await ask("app", "bad", call(0, name, arguments), chunk(finish="tool_calls"))
    replies = [await ask("batch", "good", text("Hi", "stop"), cached=80) for _ in range(4)]
    assert [reply.status for reply in replies] == [200, 429, 429, 429]
    backend.script = answer_late
    await proxy.ask({"x-api-key": "slow"}, model="good", stream=True)
    await scraped_twice()

    teams, models, cache, replicas = [
        {
            re.sub(r"{{(\w+)}}", lambda name, labels=labels: labels[name[1]], target["legendFormat"]): value
            for target in panel["targets"]
            for labels, value in await evaluate(session, url, target["expr"], "1h")
        }
        for panel in QUESTIONS
    ]
    # Prometheus extrapolates each rate a little, so the shares are not exact.
    assert teams["slow: first output"] > 1.28 > teams["app: first output"] and "slow: waiting" in teams
    assert [teams[f"{name}: refused"] for name in keys] == pytest.approx([0, 0.75, 0], rel=0.15)
    assert models == pytest.approx({"bad: calls with unknown_tool": 0.5, "bad: drop_trailing_comma": 0.25}, rel=0.15)
    assert list(replicas) == [backend.url]
    assert cache.pop("broken by system") > 0
    assert cache == pytest.approx({"good: cached": 0.8, "bad: cached": 0}, rel=0.15)
