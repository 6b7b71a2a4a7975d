import asyncio
import contextlib
import itertools
import json
import os
import re
import shutil

import aiohttp
import pytest
import uvloop
from hypothesis import HealthCheck, settings
from playwright.async_api import async_playwright

from samestream.config.load import load_setup
from samestream.server.lifecycle import running
from tests.support.backend import Backend
from tests.support.forked import Forked
from tests.support.postgres import Cluster, find_binaries
from tests.support.proxy import Proxy, eventually

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=5000)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("SAMESTREAM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as opened:
        yield opened


@pytest.fixture
async def session(stack):
    timeout, connector = aiohttp.ClientTimeout(total=120), aiohttp.TCPConnector(limit=0)
    return await stack.enter_async_context(aiohttp.ClientSession(timeout=timeout, connector=connector))


@pytest.fixture
async def new_backend(stack):
    async def new(port=0, tls=None, host="127.0.0.1"):
        backend = await Backend().start(port, tls, host)
        stack.push_async_callback(backend.stop)
        return backend

    return new


@pytest.fixture
async def backend(new_backend):
    return await new_backend()


@pytest.fixture(scope="session")
def postgres():
    if not (binaries := find_binaries()):
        assert not os.environ.get("CI"), "CI has to install PostgreSQL"
        pytest.skip("PostgreSQL's server programs (initdb, pg_ctl) are not installed, so only SQLite was tested")
    with contextlib.closing(Cluster(binaries)) as cluster:
        yield cluster


@pytest.fixture
async def page(stack):
    """A page in headless Chromium. Any script error, refused resource or dialog fails the test."""
    if not (browser_path := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI has to install Chromium"
        pytest.skip("chromium is not on PATH, so no page was tested in a browser")
    driver = await stack.enter_async_context(async_playwright())
    browser = await stack.enter_async_context(await driver.chromium.launch(executable_path=browser_path))
    opened = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
    opened.trouble = trouble = []
    opened.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    opened.on("pageerror", lambda error: trouble.append(error))
    opened.on("dialog", lambda dialog: trouble.append(dialog.message))
    yield opened
    assert trouble == []


@pytest.fixture
def journal(tmp_path):
    return str(tmp_path / "journal.db")


@pytest.fixture
def configure(tmp_path, backend, journal):
    """Writes a configuration for the test's backend and journal. `main` holds that backend's own keys."""
    numbers = itertools.count()

    def write(main=None, **config):
        path = tmp_path / f"config-{next(numbers)}.yaml"
        config["journal"] = {"url": journal} | config.get("journal", {})
        backends = {"main": {"url": backend.url, "dialect": "openai"} | (main or {})}
        path.write_text(json.dumps({"port": 0, "backends": backends} | config, ensure_ascii=False))
        return str(path)

    return write


@pytest.fixture
async def start(stack, session, configure):
    async def start_proxy(**config):
        setup = load_setup({"config": configure(**config)})
        own = await stack.enter_async_context(contextlib.AsyncExitStack())
        server = await own.enter_async_context(running(setup))
        proxy = Proxy(server.url, session, setup.config.journal.url)
        proxy.server, proxy.stop = server, own.aclose
        return proxy

    return start_proxy


@pytest.fixture
async def proxy(start):
    return await start()


@pytest.fixture
async def spawn(stack, session, tmp_path, journal):
    """Runs a command that serves, in a process of its own."""
    numbers = itertools.count()

    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def spawn_proxy(*words, program=None, ready=r"(http://\S+?)/v1", **options):
        log = tmp_path / f"output-{next(numbers)}.log"
        with log.open("w") as output:
            if program:
                process = await asyncio.create_subprocess_exec(
                    *program, *words, stdout=output, stderr=output, **options
                )
            else:
                process = Forked(words, os.devnull, log, log, **options)
        stack.push_async_callback(end, process)
        await eventually(lambda: re.search(ready, log.read_text()) or process.returncode is not None, 60)
        assert process.returncode is None, log.read_text()
        proxy = Proxy(re.search(ready, log.read_text())[1], session, journal, process)
        proxy.log = log
        return proxy

    return spawn_proxy
