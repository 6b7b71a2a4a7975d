"""Shows a fresh proxy's peak memory for the largest requests and answers, under the Helm chart's limits. Linux only.

Each is sent alone, and then many times at once. The status is 1 if any peak is above the chart's 512Mi.
"""

import asyncio
import contextlib
import io
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import aiohttp
import orjson
import uvloop
import yaml

from bench import proxies
from bench.stall import Backend, Case, chat, event, whole
from bench.traffic import PROSE
from samestream.server.listener import listening

VALUES = yaml.safe_load((Path(__file__).parents[1] / "k8s/chart/values.yaml").read_text())
MEBIBYTES = int(VALUES["resources"]["limits"]["memory"].removesuffix("Mi"))
CROWDS = ((1, 1), (1, 8), (0.1, 100))  # the scale of each exchange, and how many arrive at once
YES = whole("Yes")
TOOLS = [{"type": "function", "function": {"name": "write", "parameters": {"type": "object"}}}]


def nested(depth: int) -> object:
    return [nested(depth - 1)] if depth else "leaf"


def turns(count: int) -> dict:
    messages = [{"role": ("user", "assistant")[at % 2], "content": f"Turn {at}."} for at in range(count // 2 * 2 + 1)]
    return chat() | {"messages": messages}


def picture(size: int) -> dict:
    return chat([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * (size // 4)}}])


def patterns(count: int) -> dict:
    properties = {f"p{at}": {"type": "string", "pattern": rf"^[\p{{L}} ]{{1,20}}$|^{at}$"} for at in range(count)}
    functions = [
        {"name": key, "strict": True, "parameters": {"properties": {key: one}}} for key, one in properties.items()
    ]
    return chat(tools=[{"type": "function", "function": function} for function in functions])


def stream(*events: bytes) -> bytes:
    return b"".join([event({"role": "assistant"}), *events, event({}, "stop"), b"data: [DONE]\n\n"])


def piece(arguments: str, **more: str) -> bytes:
    return event({"tool_calls": [{"index": 0, "function": {"arguments": arguments} | more}]})


def words(count: int) -> list[str]:
    return [f" {at:x}" for at in range(count)]


def arguments(count: int) -> bytes:
    return stream(piece('{"text": "', name="write"), *map(piece, words(count)), piece('"}'))


def scored(count: int) -> bytes:
    entries = [{"token": word, "logprob": -0.5, "bytes": list(word.encode())} for word in words(count + 20)]
    tokens = [one | {"top_logprobs": entries[at : at + 20]} for at, one in enumerate(entries[:count])]
    return whole("".join(words(count)), logprobs={"content": tokens})


def vectors(count: int) -> bytes:
    return orjson.dumps({"data": [{"embedding": [at / 7 for at in range(1024)]}] * count})


# The size of each case is near the largest that the limits let in.
CASES: dict[str, tuple[int, Callable[[int], Case]]] = {
    "one text": (29_000_000, lambda size: Case(chat(PROSE * (size // len(PROSE) + 1)), YES)),
    "one text with an emoji": (6_300_000, lambda size: Case(chat("\N{WAVING HAND SIGN}" + "word " * size), YES)),
    "one picture": (31_000_000, lambda size: Case(picture(size), YES)),
    "short messages": (200_000, lambda size: Case(turns(size), YES)),
    "keys of `logit_bias`": (1_200_000, lambda size: Case(chat(logit_bias=dict.fromkeys(words(size), 1)), YES)),
    "two-letter strings": (1_600_000, lambda size: Case(chat(words=["ab"] * size), YES)),
    "too many strings": (6_000_000, lambda size: Case(chat(words=["ab"] * size), YES)),
    "lists in lists, 100 levels each": (2400, lambda size: Case(chat(trees=[nested(100)] * size), YES)),
    "strict tools with Unicode patterns": (2000, lambda size: Case(patterns(size), YES)),
    "an answer in small tokens": (
        750_000,
        lambda size: Case(chat(stream=True), stream(*(event({"content": word}) for word in words(size)))),
    ),
    "arguments in small tokens": (480_000, lambda size: Case(chat(stream=True, tools=TOOLS), arguments(size))),
    "a whole answer of text": (3_500_000, lambda size: Case(chat(), whole("word " * size + "\N{WAVING HAND SIGN}"))),
    "a whole answer with log-probabilities": (14_000, lambda size: Case(chat(logprobs=True), scored(size))),
    "embeddings": (3500, lambda size: Case({"model": "m", "input": ["Hi"]}, vectors(size), "/v1/embeddings")),
}


def peak_mebibytes(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


async def outcome(session: aiohttp.ClientSession, path: str, body: bytes) -> str:
    with contextlib.suppress(aiohttp.ClientError):  # a refusal may come before the upload has ended
        async with session.post(path, data=io.BytesIO(body), headers={"content-type": "application/json"}) as response:
            ending = (await response.read())[-300:]
            return "answered" if response.status == 200 and b'"error"' not in ending else "refused"
    return "refused"


async def measure(upstream: str, config: Path, case: Case, clients: int) -> tuple[int, int]:
    """The peak, and how many were answered. An answer waits for the journal, so that counts too."""
    async with (
        proxies.started(proxies.samestream, upstream, proxies.listens, ["--config", config]) as proxy,
        aiohttp.ClientSession(f"http://127.0.0.1:{proxy.port}") as session,
    ):
        body = orjson.dumps(case.request)
        outcomes = Counter(await asyncio.gather(*(outcome(session, case.path, body) for _ in range(clients))))
        await session.get("/healthz", raise_for_status=True)
        return peak_mebibytes(proxy.pid), outcomes["answered"]


async def main(config: Path) -> bool:
    config.write_text(yaml.safe_dump(VALUES["config"]))
    backend = Backend()
    peaks = []
    print("| Exchange | Size (MB) | Alone | 8 at once | 100 of a tenth the size |\n|---|---|---|---|---|")
    async with listening(backend.handle, "127.0.0.1", 0) as upstream:
        for name, (size, make) in CASES.items():
            if sys.argv[1:] and sys.argv[1] not in name:
                continue
            largest = make(size)
            cells = [name, f"{max(len(orjson.dumps(largest.request)), len(largest.answer)) / 1e6:.2g}"]
            for scale, clients in CROWDS:
                case = largest if scale == 1 else make(int(size * scale))
                backend.answer = case.answer
                peak, answered = await measure(upstream, config, case, clients)
                peaks.append(peak)
                cells.append(f"{peak} ({answered})")
            print(f"| {' | '.join(cells)} |", flush=True)
    print("Each cell has the peak in MiB, and how many exchanges were answered and not refused.")
    return max(peaks) <= MEBIBYTES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not uvloop.run(main(Path(folder, "config.yaml"))))
