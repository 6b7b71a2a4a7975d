"""Shows how much memory one large request takes, as a multiple of its size. Linux only."""

import io
import re
from collections.abc import Callable
from pathlib import Path

import aiohttp
import orjson
import uvloop

from bench import proxies
from bench.stall import CHAT, Backend, chat, whole
from bench.traffic import PROSE
from samestream.server.listener import listening


def nested(depth: int) -> object:
    return [nested(depth - 1)] if depth else "leaf"


def turns(count: int) -> dict:
    messages = [{"role": ("user", "assistant")[at % 2], "content": f"Turn {at}."} for at in range(count + 1)]
    return chat() | {"messages": messages}


# Each shape at a scale of 1 is a large but usual request. At 10, it is near a default limit.
SHAPES: dict[str, Callable[[int], dict]] = {
    "long: one text": lambda scale: chat(PROSE * (scale * 5_000_000 // len(PROSE))),
    "long: one text with an emoji": lambda scale: chat("\N{WAVING HAND SIGN}" + "word " * scale * 1_000_000),
    "long: short messages": lambda scale: turns(scale * 20_000),
    "wide: keys of `logit_bias`": lambda scale: chat(logit_bias=dict.fromkeys(map(str, range(scale * 400_000)), 1)),
    "wide: one-digit numbers": lambda scale: chat(numbers=[1] * scale * 400_000),
    "wide: two-letter strings": lambda scale: chat(words=["ab"] * scale * 400_000),
    "deep: lists in lists, 100 levels each": lambda scale: chat(trees=[nested(100)] * scale * 240),
}


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1000


async def cost(upstream: str, body: bytes) -> float:
    """The growth of a fresh proxy's peak memory, in megabytes. The answer waits for the journal, so that counts too."""
    async with (
        proxies.started("samestream", upstream, probe=proxies.listens) as proxy,
        aiohttp.ClientSession(f"http://127.0.0.1:{proxy.port}", raise_for_status=True) as session,
    ):
        await session.post(CHAT, json=chat())
        before = peak_megabytes(proxy.pid)
        await session.post(CHAT, data=io.BytesIO(body))
        return peak_megabytes(proxy.pid) - before


async def main() -> None:
    backend = Backend()
    backend.answer = whole("Yes")
    print("| Request | Size (MB) | Memory (MB) | Multiple |\n|---|---|---|---|")
    async with listening(backend.handle, "127.0.0.1", 0) as upstream:
        for name, shape in SHAPES.items():
            for scale in (1, 10):
                body = orjson.dumps(shape(scale))
                size = len(body) / 1e6
                memory = await cost(upstream, body)
                print(f"| {name} | {size:.2g} | {memory:.0f} | {memory / size:.0f} |", flush=True)


if __name__ == "__main__":
    uvloop.run(main())
