"""Measures the SQLite journal at a million exchanges, and what a long chat takes on disk.

python bench/journal.py [COUNT]
"""

import asyncio
import contextlib
import json
import os
import pydoc_data.topics
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

import aiohttp
from aiohttp import web
from playwright.async_api import async_playwright

from samestream.config.load import load_setup
from samestream.console.app import console_running
from samestream.core.record import Record
from samestream.journal.opening import open_store
from samestream.journal.selection import Selection
from samestream.server.lifecycle import running
from samestream.server.listener import listening

PROSE = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
TURNS = 100
# Prints the peak memory of a command. Measured from here, it would include this process's own.
PEAK = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
PEAK += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"


async def chat(journal: str, question: int, answer: int) -> int:
    """Streams a chat through the proxy, a token a read. Returns the bytes of its distinct text."""
    position = 0

    def more_text(size: int) -> str:
        nonlocal position
        position += size
        return PROSE[position - size : position]

    async def backend(request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "GET":
            return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]})
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        envelope = {
            "id": f"chatcmpl-{os.urandom(8).hex()}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
        }
        for token in re.findall(r" ?\w{1,6}| ?\W", more_text(answer)):
            choice = {
                "index": 0,
                "delta": {"content": token},
                "logprobs": None,
                "finish_reason": None,
                "token_ids": None,
            }
            await response.write(f"data: {json.dumps(envelope | {'choices': [choice]})}\n\n".encode())
            await asyncio.sleep(0.001)
        await response.write(b"data: [DONE]\n\n")
        return response

    async with listening(backend, "127.0.0.1", 0) as upstream, aiohttp.ClientSession() as session:  # noqa: SIM117
        async with running(load_setup({"upstream": upstream, "port": "0", "journal": journal})) as proxy:
            messages = []
            for _ in range(TURNS):
                messages.append({"role": "user", "content": more_text(question)})
                body = {"model": "m", "messages": messages, "stream": True}
                async with session.post(f"{proxy.url}/v1/chat/completions", json=body) as response:
                    await response.read()
                messages.append({"role": "assistant", "content": PROSE[position - answer : position]})
    return len(PROSE[:position].encode())


def fill(journal: str, count: int, model: Record) -> tuple[list[str], list[str]]:
    """Copies of one real exchange, each with its own id, prompt and fingerprint. Returns some pin and turn keys."""
    pins = []
    turns = []
    (choice,) = model.response["choices"]
    with contextlib.closing(open_store(journal, create=True)) as store:
        for start in range(0, count, 2000):
            group = []
            for number in range(start, min(count, start + 2000)):
                request = {"model": "m", "messages": [{"role": "user", "content": f"{number} {model.preview}"}]}
                record = replace(
                    model, id=os.urandom(12).hex(), fingerprint=f"v1-{os.urandom(16).hex()}", started=time.time()
                )
                record.request, record.sent, record.pinned = request, model.sent | request, number % 2 == 0
                answer = {"role": "assistant", "content": f"{number} {choice['message']['content']}"}
                record.response = model.response | {"choices": [choice | {"message": answer}]}
                packed = store.packer.pack(record, linked=record)
                group.append(packed)
                if number % 100 == 0:
                    pins.append(record.pin_key)
                    turns.append(packed.links.turns[0].key)
            store.write(group)
    return pins, turns


def timed(find: Callable[[str], object], keys: list[str]) -> str:
    times = []
    for key in random.Random(1).sample(keys, len(keys)):
        began = time.perf_counter()
        assert find(key)
        times.append((time.perf_counter() - began) * 1000)
    return f"median {statistics.median(times):.3f} ms, 99th percentile {statistics.quantiles(times, n=100)[98]:.3f} ms"


async def open_list(journal: str) -> str:
    """From navigation to the load event in headless Chromium, for the first visit and for later ones."""
    async with console_running(journal, load_setup({}), 0) as url, async_playwright() as driver:
        page = await (await driver.chromium.launch(executable_path=shutil.which("chromium"))).new_page()
        times = []
        for _ in range(6):
            await page.goto(url)
            times.append(await page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))
    return f"{times[0]:.0f} ms at first, then {statistics.median(times[1:]):.0f} ms"


def log(journal: str, *words: str) -> list[str]:
    return [sys.executable, "-m", "samestream", "log", *words, "--journal", journal]


def main(folder: str, count: int) -> None:
    for question, answer in ((60, 60), (200, 1200)):
        journal = f"{folder}/chat-{answer}.db"
        distinct = asyncio.run(chat(journal, question, answer))
        print(f"{TURNS} turns, {distinct:,} bytes of text: {os.path.getsize(journal):,} on disk")
    with contextlib.closing(open_store(f"{folder}/chat-60.db")) as store:
        model = next(store.select(Selection(), bodies=True))
    fill(f"{folder}/console.db", count // 10, model)
    print(f"the console's list on {count // 10:,} exchanges: {asyncio.run(open_list(f'{folder}/console.db'))}")
    for size in (count // 100, count):
        pins, turns = fill(journal := f"{folder}/{size}.db", size, model)
        began = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", PEAK, *log(journal, "export")], text=True).strip()
        seconds, disk = time.perf_counter() - began, os.path.getsize(journal) / 1e6
        print(f"{size:,} exchanges, {disk:,.0f} MB: export takes {seconds:.0f} s and {peak} MB of memory", flush=True)
    with contextlib.closing(open_store(journal)) as store:
        print(f"pin look-up: {timed(lambda key: store.pinned(key, 0), pins)}")
        print(f"parent look-up: {timed(lambda key: store.turns([key]), turns)}")
    for words in ([], ["--outcome", "error"], ["--model", "none*"], ["--flag", "loop"]):
        times = []
        for _ in range(5):
            began = time.perf_counter()
            subprocess.run(log(journal, "list", *words), check=True, capture_output=True)
            times.append(time.perf_counter() - began)
        print(f"log list {' '.join(words)}: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
