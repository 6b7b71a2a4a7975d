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
OPTIONS = {
    "vllm": ["--num-gpu-blocks-override", "26", "--max-model-len", "2048", "--enable-prefix-caching"],
    "llama-server": ["-np", "2", "-c", "4096", "--cache-ram", "0"],
}


async def agent(client, counts):
    messages = [{"role": "user", "content": f"{uuid.uuid4().hex} " + "The river runs past the old mill. " * 90}]
    for _ in range(TURNS):
        asked = {"max_tokens": 4, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
        chunks = [one async for one in await client.chat.completions.create(model="smol", messages=messages, **asked)]
        said = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        usage = chunks[-1].usage
        counts.append(
            (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0)
        )
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": "Go on."}]


def counters(direct):
    page = httpx.get(f"{direct}/metrics").text
    return [
        float(re.search(rf"^vllm:prefix_cache_{name}_total\S* (\S+)", page, re.MULTILINE)[1])
        for name in ("queries", "hits")
    ]


@pytest.mark.parametrize("name", [name for name in OPTIONS if name in CHOSEN])
async def test_more_agents_than_fit_finish_sooner(name, tmp_path, capsys):
    seconds = {}
    with (
        servers.running(name, options=OPTIONS[name]) as direct,
        proxied("--upstream", direct, "--journal", tmp_path / "j.db") as url,
    ):
        for way, base in (("directly", direct), ("through the proxy", url)):
            closing = {"connection": "close"}  # llama-server drops a connection after a stream without saying so
            client = openai.AsyncOpenAI(base_url=f"{base}/v1", api_key="none", max_retries=0, default_headers=closing)
            counts, before, began = [], name == "vllm" and counters(direct), time.monotonic()
            await asyncio.gather(*(agent(client, counts) for _ in range(AGENTS)))
            seconds[way] = time.monotonic() - began
            read, cached = (
                map(float.__sub__, counters(direct), before) if before else map(sum, zip(*counts, strict=True))
            )
            with capsys.disabled():
                print(f"\n{name} {way}: {seconds[way]:.0f} s, {cached / read:.0%} cached")
    assert seconds["through the proxy"] < 0.9 * seconds["directly"]
