"""One of two real replicas is killed under twenty streams."""

import asyncio
import contextlib
import itertools
import json
import time

import openai
import pytest

from samestream.journal.opening import open_store
from samestream.journal.selection import Selection
from tests.live import servers
from tests.live.conftest import CHOSEN, proxied
from tests.support.rerun import assert_renormalizes

STREAMS, TOKENS = 20, 40
OPTIONS = {"llama-server": ["-np", "20", "-c", "5120", "-t", "1"], "vllm": ["--max-num-seqs", "20"]}
TOPICS = ["rivers", "bread", "clocks", "bees", "chess"]


async def stream(client, number, arrivals):
    """Every fourth asks for log-probabilities, so that it has to be repeated. Every other fourth is a completion."""
    question = f"Write {number + 3} sentences about {TOPICS[number % 5]}."
    asked = {"model": "smol", "max_tokens": TOKENS, "stream": True, "stream_options": {"include_usage": True}}
    if number % 4 == 1:
        chunks = await client.completions.create(prompt=f"{question}\n\n1.", **asked)
    else:
        messages = [{"role": "user", "content": question}]
        chunks = await client.chat.completions.create(messages=messages, logprobs=number % 4 == 3, **asked)
    text = ""
    async for chunk in chunks:
        for choice in chunk.choices:
            text += choice.text if number % 4 == 1 else choice.delta.content or ""
            arrivals.append(time.monotonic())
    return text, chunk.usage.prompt_tokens, chunk.usage.completion_tokens


@pytest.mark.parametrize("name", [name for name in OPTIONS if name in CHOSEN])
async def test_no_client_notices_a_killed_replica(name, tmp_path, capsys):
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(servers.running(name, options=OPTIONS[name])) for _ in range(2)]
        (tmp_path / "config.yaml").write_text(json.dumps({"backends": {"main": {"url": urls}}, "journal": "j.db"}))
        url = stack.enter_context(proxied("--config", tmp_path / "config.yaml"))
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        whole = await asyncio.gather(*(stream(client, number, []) for number in range(STREAMS)))
        arrivals = [[] for _ in range(STREAMS)]
        running = asyncio.gather(*(stream(client, number, arrivals[number]) for number in range(STREAMS)))
        while min(map(len, arrivals)) < 8 and not running.done():
            await asyncio.sleep(0.01)
        servers.kill(servers.PROCESSES[urls[0]])
        resumed = await running
    with contextlib.closing(open_store(str(tmp_path / "j.db"))) as store:
        records = list(store.select(Selection(tags=("resumed",)), True))
    for record in records:
        broken, *_, last = record.attempts
        assert (broken.replica, broken.error, broken.raw.complete) == (urls[0], "backend_connection_lost", False)
        assert (last.replica, last.error, bool(broken.message and broken.raw.pieces)) == (urls[1], "", True)
        assert (last.sent != broken.sent) == (last.way == "continue")
        assert_renormalizes(record)
    ways = [record.attempts[-1].way for record in records]
    pauses = sorted(max(b - a for a, b in itertools.pairwise(times)) for times in arrivals)[-len(ways) :]
    equal = sum(one == other for one, other in zip(whole, resumed, strict=True))
    with capsys.disabled():
        print(f"\n{name}: {ways.count('continue')} continued, {ways.count('repeat')} repeated; {equal} of {STREAMS}")
        print(f"answers equal the unbroken ones; pauses from {pauses[0]:.1f} s to {pauses[-1]:.1f} s")
    assert "continue" in ways and equal >= STREAMS * 0.7
