"""A long mixed load on loopback: does memory stay flat, and does a locked journal slow serving?

python bench/soak.py [REQUESTS]
"""

import asyncio
import contextlib
import itertools
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from samestream.server.listener import listening

CHUNKS = [{"choices": [{"index": 0, "delta": {"content": f" word{at}"}}]} for at in range(10)]
STREAM = b"".join(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in CHUNKS)
NUMBERS = itertools.count()


async def backend(request: web.BaseRequest) -> web.Response:
    if request.method == "GET":
        return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]})
    number = (await request.json())["seed"]
    if number % 50 == 0:
        return web.json_response({"detail": "Broken"}, status=500)
    return web.Response(body=STREAM + b"data: [DONE]\n\n" * (number % 50 != 1), content_type="text/event-stream")


async def load(url: str, count: int, seconds: float = 3600) -> float:
    """Requests a second. One in 25 fails at the backend, on purpose; every other has to be whole."""
    began, done = time.monotonic(), 0

    async def work(session: aiohttp.ClientSession) -> None:
        nonlocal done
        while done < count and time.monotonic() < began + seconds:
            done, number = done + 1, next(NUMBERS)
            body = {"model": "m", "messages": [{"role": "user", "content": f"Question {number}"}], "seed": number}
            async with session.post(url, json=body | {"stream": number % 3 > 0}) as response:
                assert (b'"stop"' in await response.read()) == (number % 50 > 1), number

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(32)))
    return done / (time.monotonic() - began)


async def main(folder: str, count: int) -> None:
    async with listening(backend, "127.0.0.1", 0) as upstream:
        journal, log = f"{folder}/journal.db", Path(folder, "log")
        serve = [
            sys.executable,
            "-m",
            "samestream",
            "serve",
            "--upstream",
            upstream,
            "--port",
            "0",
            "--journal",
            journal,
        ]
        with log.open("w") as output, subprocess.Popen(serve, stderr=output) as proxy, contextlib.ExitStack() as stack:
            stack.callback(proxy.terminate)
            while not (found := re.search(r"base_url to (\S+/v1)", log.read_text())):
                assert proxy.poll() is None, log.read_text()
                await asyncio.sleep(0.1)
            url = f"{found[1]}/chat/completions"

            def memory() -> float:
                return int(Path(f"/proc/{proxy.pid}/statm").read_text().split()[1]) * 4096 / 1e6

            await load(url, count // 10)
            warm = memory()
            await load(url, count)
            print(f"memory: {warm:.1f} MB after warm-up, {memory():.1f} MB after {count:,} more requests", flush=True)
            free = await load(url, 10**6, 10)
            with contextlib.closing(sqlite3.connect(journal, isolation_level=None)) as other:
                other.execute("BEGIN IMMEDIATE")
                locked = await load(url, 10**6, 10)
            print(f"requests a second: {free:.0f}, and {locked:.0f} with the journal locked ({locked / free:.0%})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(scratch, int(sys.argv[1]) if sys.argv[1:] else 200_000))
