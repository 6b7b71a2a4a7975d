"""Shows that CPU time is linear in size: nanoseconds a byte at one size and at ten times that."""

import json
import random
import time
from collections.abc import Callable

from samestream.apis.openai import CHAT, parse
from samestream.config.load import load_setup
from samestream.core.choices import gather
from samestream.core.events import Deltas
from samestream.dialects.dialect import Dialect
from samestream.exchange.prepare import encode
from samestream.policy.plan import Policy
from samestream.stream.pipeline import Pipeline

SETUP = load_setup({"upstream": "http://unused"})
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True, "stop": ["a" * 999 + "b"]}
REQUEST["tools"] = [{"type": "function", "function": {"name": "f"}}]


def words(size: int) -> str:
    return "".join(random.Random(1).choices("abcdefgh <{\n", k=size))


def event(delta: dict[str, object]) -> bytes:
    return b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta}]}).encode()


def tokens(text: str) -> list[bytes]:
    return [event({"content": text[at : at + 4]}) for at in range(0, len(text), 4)]


def shreds(data: bytes) -> list[bytes]:
    return [data[at : at + 16] for at in range(0, len(data), 16)]


def fragments(text: str) -> list[bytes]:
    pieces = [{"name": "f"}, *({"arguments": text[at : at + 4]} for at in range(0, len(text), 4))]
    return [event({"tool_calls": [{"index": 0, "function": piece}]}) for piece in pieces]


SHAPES: dict[str, Callable[[int], list[bytes]]] = {
    "a long answer": lambda size: tokens(words(size)),
    "one huge event in small pieces": lambda size: shreds(event({"content": words(size)})),
    "a huge call written as text": lambda size: tokens(
        f"<tool_call>{json.dumps({'name': 'f', 'arguments': {'a': words(size)}})}</tool_call>"
    ),
    "a huge call in fragments": lambda size: fragments(json.dumps({"a": words(size)})),
    "near-matches of a 1,000-character stop": lambda size: tokens(("a" * 998 + "c") * (size // 999)),
    "nothing but white space": lambda size: tokens(" " * size),
    "nothing but opening markers": lambda size: [event({"content": "<tool_call>" * (size // 11)})],
}


def cost(reads: list[bytes]) -> float:
    request = parse(REQUEST, "chat")
    plan = Policy(SETUP).plan(request, CHAT.path, {})
    dialect = Dialect(SETUP.packs.dialects["openai"], SETUP.packs.common)
    pipeline, encoder = (
        Pipeline(dialect, encode(plan, dialect).expected, plan.text, 1 << 30),
        CHAT.encoder(request, "", 0, REQUEST),
    )
    began, seen = time.process_time(), []
    for read in [*reads, b"data: [DONE]\n\n"]:
        seen += (deltas := pipeline.feed(read))
        encoder.encode(deltas)
    tails, ending = pipeline.close()
    assert not ending.error, ending.error
    gather(Deltas(seen + tails).joined())
    return (time.process_time() - began) * 1e9 / sum(map(len, reads))


if __name__ == "__main__":
    print("| Shape | 200 KB of text | 2 MB |\n|---|---|---|")
    for name, make in SHAPES.items():
        small, large = (min(cost(reads) for _ in range(2)) for reads in (make(200_000), make(2_000_000)))
        print(f"| {name} | {small:.0f} | {large:.0f} |", flush=True)
