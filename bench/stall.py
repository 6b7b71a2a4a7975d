"""Shows how long one large exchange holds up another client's stream, which gets a token every 20 ms."""

import asyncio
import itertools
import os
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from unittest import mock

import aiohttp
import orjson
import uvloop
from aiohttp import web

from bench import proxies
from bench.traffic import PROSE, WORDS
from samestream.server.listener import listening

CHAT, GAP, ROUNDS = "/v1/chat/completions", 0.02, 5
_PIECE = 1 << 18


@dataclass
class Case:
    request: dict
    answer: bytes
    path: str = CHAT
    pinned: bool = False


def event(delta: dict, finish: str | None = None) -> bytes:
    return b"data: %b\n\n" % orjson.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def whole(content: str, **more: object) -> bytes:
    return orjson.dumps({"choices": [{"index": 0, "message": {"content": content}, "finish_reason": "stop"} | more]})


def chat(content: object = "Hi", **more: object) -> dict:
    return {"model": "m", "messages": [{"role": "user", "content": content}]} | more


def cases() -> Iterator[tuple[str, Case]]:
    draw = random.Random(1)
    words = [f" {word}" for word in draw.choices(WORDS, k=200_000)]
    stream = b"".join([*(event({"content": word}) for word in words), event({}, "stop"), b"data: [DONE]\n\n"])
    yield "A pinned answer of 200,000 tokens", Case(chat(stream=True), stream, pinned=True)
    yield "The same answer, sent by the backend at once", Case(chat(stream=True), stream)
    scored = [{"token": word, "logprob": -draw.random(), "bytes": list(word.encode())} for word in words[:10_020]]
    logprobs = {"content": [one | {"top_logprobs": scored[at : at + 20]} for at, one in enumerate(scored[:10_000])]}
    answer = whole("".join(words[:10_000]), logprobs=logprobs)
    yield "A whole answer of 10,000 tokens with log-probabilities", Case(chat(logprobs=True, top_logprobs=20), answer)
    vector = orjson.dumps({"object": "embedding", "embedding": [draw.random() for _ in range(4096)]})
    answer = b'{"data":[%b]}' % b",".join([vector] * (100_000_000 // len(vector)))
    yield "100 MB of embeddings", Case({"model": "m", "input": ["Hi"]}, answer, "/v1/embeddings")
    yield "A request of 50 MB of text", Case(chat(PROSE * (50_000_000 // len(PROSE))), whole("Yes"))
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'QUJD' * 12_500_000}"}}
    yield "A request with a picture of 50 MB", Case(chat([picture]), whole("Yes"))
    schema = {"type": "object", "properties": {word: {"type": "string"} for word in WORDS[:5]}}
    functions = [
        {"name": f"tool_{at}", "description": PROSE[at : at + 200], "parameters": schema} for at in range(5000)
    ]
    tools = [{"type": "function", "function": function} for function in functions]
    yield "A request with 5,000 tools", Case(chat(tools=tools), whole("Yes"))


class Backend:
    answer = b""

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "GET":
            return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]})
        small = b""
        async for piece in request.content.iter_any():
            small = piece
        kind = "application/json" if self.answer.startswith(b"{") and b"Watched" not in small else "text/event-stream"
        await (response := web.StreamResponse(headers={"content-type": kind})).prepare(request)
        if b"Watched" in small:
            for number in itertools.count():
                await response.write(event({"content": f" {number}"}))
                await asyncio.sleep(GAP)
        for at in range(0, len(self.answer), _PIECE):
            await response.write(self.answer[at : at + _PIECE])
            await asyncio.sleep(0)
        return response


async def send(session: aiohttp.ClientSession, case: Case, body: bytes) -> str:
    async def pieces():
        for at in range(0, len(body), _PIECE):
            yield body[at : at + _PIECE]
            await asyncio.sleep(0)

    async with session.post(case.path, data=pieces()) as response:
        assert response.status == 200, await response.text()
        async for _ in response.content.iter_any():
            pass
        return response.headers["x-samestream-source"]


async def longest_delay(session: aiohttp.ClientSession, case: Case, body: bytes) -> float:
    """In milliseconds beyond the usual gap. It goes on for a second, for what the journal does afterwards."""
    async with session.post(CHAT, json=chat("Watched", stream=True)) as watched:
        large, times, ended = asyncio.create_task(send(session, case, body)), [time.monotonic()], 0.0
        async for _ in watched.content.iter_any():
            times.append(time.monotonic())
            ended = ended or (times[-1] if large.done() else 0)
            if ended and times[-1] > ended + 1:
                break
    assert await large == ("journal" if case.pinned else "live")
    return (max(later - earlier for earlier, later in itertools.pairwise(times)) - GAP) * 1000


async def main() -> None:
    backend = Backend()
    print("| Large exchange | Longest delay, median of 5 (ms) | Worst (ms) |\n|---|---|---|")
    async with listening(backend.handle, "127.0.0.1", 0) as upstream:
        for name, case in cases():
            backend.answer, body = case.answer, orjson.dumps(case.request)
            with mock.patch.dict(os.environ, SAMESTREAM_MODE="pin" if case.pinned else "live"):
                async with (
                    proxies.started(proxies.samestream, upstream, probe=proxies.listens) as proxy,
                    aiohttp.ClientSession(f"http://127.0.0.1:{proxy.port}") as session,
                ):
                    await send(session, case, body)
                    delays = [await longest_delay(session, case, body) for _ in range(ROUNDS)]
            print(f"| {name} | {statistics.median(delays):.0f} | {max(delays):.0f} |", flush=True)


if __name__ == "__main__":
    uvloop.run(main())
