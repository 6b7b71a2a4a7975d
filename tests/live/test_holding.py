"""More agents than a real server's cache can keep, directly and through the proxy."""

import asyncio
import re
import time
import uuid

import httpx
import openai
import pytest

from tests.live import servers
from tests.live.conftest import CHOSEN, proxied

AGENTS, TURNS = 6, 12
OPTIONS = ["--num-gpu-blocks-override", "26", "--max-model-len", "2048", "--enable-prefix-caching"]


async def agent(client):
    messages = [{"role": "user", "content": f"{uuid.uuid4().hex} " + "The river runs past the old mill. " * 90}]
    for _ in range(TURNS):
        asked = {"max_tokens": 4, "temperature": 0, "stream": True}
        chunks = [one async for one in await client.chat.completions.create(model="smol", messages=messages, **asked)]
        said = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": "Go on."}]


def counters(direct):
    page = httpx.get(f"{direct}/metrics").text
    return [
        float(re.search(rf"^vllm:prefix_cache_{name}_total\S* (\S+)", page, re.MULTILINE)[1])
        for name in ("queries", "hits")
    ]


@pytest.mark.skipif("vllm" not in CHOSEN, reason="only for vllm")
async def test_more_agents_than_fit_still_use_the_cache(tmp_path, capsys):
    shares = []
    with (
        servers.running("vllm", options=OPTIONS) as direct,
        proxied("--upstream", direct, "--journal", tmp_path / "j.db") as url,
    ):
        for way, base in (("directly", direct), ("through the proxy", url)):
            client = openai.AsyncOpenAI(base_url=f"{base}/v1", api_key="none", max_retries=0)
            before, began = counters(direct), time.monotonic()
            await asyncio.gather(*(agent(client) for _ in range(AGENTS)))
            read, cached = map(float.__sub__, counters(direct), before)
            shares.append(cached / read)
            with capsys.disabled():
                print(f"\n{way}: {time.monotonic() - began:.0f} s, {shares[-1]:.0%} cached")
    assert shares[1] > shares[0] + 0.3
