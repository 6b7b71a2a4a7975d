"""The real proxy, in this process or in its own, and a client for it."""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from samestream.journal.opening import open_store
from samestream.journal.selection import Selection
from tests.support.forked import Forked
from tests.support.grammar import read_answer
from tests.support.offline import body_of

COMMAND = (sys.executable, "-m", "samestream")


@dataclass
class Reply:
    status: int
    headers: dict
    data: bytes
    request: dict

    @property
    def answer(self):
        return read_answer(self.status, self.data, self.request)

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def id(self):
        return self.headers["x-samestream-id"]


class Proxy:
    def __init__(self, url, session, journal, process=None):
        self.url, self.session, self.journal, self.process = url, session, journal, process

    def open(self, headers=None, **fields):
        path = "/v1/completions" if "prompt" in fields else "/v1/chat/completions"
        return self.session.post(self.url + path, json=body_of(**fields), headers=headers)

    async def ask(self, headers=None, **fields):
        async with self.open(headers, **fields) as response:
            return Reply(response.status, response.headers, await response.read(), body_of(**fields))

    async def call(self, method, path, **options):
        async with self.session.request(method, self.url + path, **options) as response:
            return Reply(response.status, response.headers, await response.read(), {})

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.call("GET", "/metrics")).data.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == f"samestream_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def connect(self):
        return asyncio.open_connection(*self.url.removeprefix("http://").split(":"))

    async def sheds(self):
        return (await self.call("GET", "/healthz")).headers.get("connection") == "close"

    def records(self):
        with contextlib.closing(open_store(self.journal)) as store:
            return list(store.select(Selection(), bodies=True))

    def record(self, reply):
        with contextlib.closing(open_store(self.journal)) as store:
            return store.find(reply.id)


async def eventually(condition, seconds=15):
    """Polls for what has no event to wait on, and returns the first true value."""
    async with asyncio.timeout(seconds):
        while not (value := await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.01)
    return value


def command(*words, timeout=60, input="", **options):
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("in", "out", "err"))
        stdin.write_text(input)
        stdout.touch()
        stderr.touch()
        process = Forked(words, stdin, stdout, stderr, **options)
        process.join(timeout)
        return subprocess.CompletedProcess(words, process.returncode, stdout.read_text(), stderr.read_text())


def fresh_command(*words, timeout=60, **options):
    """In a new interpreter, which has imported nothing yet."""
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, timeout=timeout, **options)


async def command_beside(*words, **options):
    """For a command that needs this process's backend to keep answering."""
    return await asyncio.to_thread(command, *words, **options)
