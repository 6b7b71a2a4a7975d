"""A real Prometheus, with the shipped configuration, scrapes a proxy under traffic and faults."""

import asyncio
import contextlib
import itertools
import json
import re
import shutil
import subprocess

import aiohttp

from tests.deploy.test_alerts import RULES
from tests.deploy.tools import ROOT, attempt, program
from tests.live.servers import free_port
from tests.support.backend import says, text
from tests.support.model import Model

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/samestream.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
QUERIES += [rule["record"] for rule in RULES if "record" in rule]
QUERIES += [found[1] for one in DASHBOARD["templating"]["list"] if (found := re.search(r"\((.*), \w+\)", one["query"]))]
QUERIES += [f'ALERTS{{alertname="Samestream{name}"}}' for name in ("Errors", "TruncatedStreams", "Loops", "Drift")]


async def traffic(proxy, backend):
    for number in itertools.count():
        for events in (says("An ", f"answer {number}"), says(*["!" * 100] * 12), says(), [text("Cut")], ["{"]):
            backend.plays(*events)
            await proxy.ask(stream=True)


async def without_data(session, url):
    missing = []
    for query in QUERIES:
        filled = re.sub(r"\$(job|backend|model)", ".*", query).replace("$__rate_interval", "10s")
        async with session.get(f"{url}/api/v1/query", params={"query": filled}) as answer:
            results = (await answer.json())["data"]["result"] if answer.ok else []
        if all(result["value"][1] == "NaN" for result in results):
            missing.append(query)
    return missing


async def test_every_query_has_data(start, backend, new_backend, session, stack, tmp_path):
    Model().serve(other := await new_backend())
    checked = {"url": other.url, "baseline": str(ROOT / "tests/formats/baseline-1.json")}
    backends = {"main": {"url": backend.url, "dialect": "openai"}, "next": checked}
    proxy = await start(
        admin_listen="127.0.0.1:0", backends=backends, rules=[{"shadow": {"backend": "next", "share": 0}}]
    )
    folder, address = shutil.copytree(ROOT / "deploy/prometheus", tmp_path / "prometheus"), f"127.0.0.1:{free_port()}"
    config = (folder / "prometheus.yml").read_text().replace("15s", "500ms")
    (folder / "prometheus.yml").write_text(config.replace("samestream:7264", proxy.server.admin_url.split("//")[1]))
    words = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    stack.callback(stack.enter_context(subprocess.Popen([*words, f"--web.listen-address={address}"], cwd=folder)).kill)
    load, missing = asyncio.create_task(traffic(proxy, backend)), QUERIES
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(60):
            while missing:
                await asyncio.sleep(0.25)
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    missing = await without_data(session, f"http://{address}")
    load.cancel()
    assert missing == []
    checked = attempt("promtool", "check", "metrics", input=(await proxy.call("GET", "/metrics")).data.decode())
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
