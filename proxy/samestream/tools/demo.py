"""The demo: a stand-in for Xinference that plays faults, and what a client gets with and without the proxy."""

import asyncio
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from samestream.core import jsonio
from samestream.core.jsonio import Object


class Fault(NamedTuple):
    title: str
    origin: str
    path: str
    request: Object
    writes: list[str]


class FaultyBackend:
    def __init__(self) -> None:
        files = sorted(Path(__file__).with_name("faults").glob("*.json"))
        faults = (Fault(**jsonio.loads(file.read_bytes())) for file in files)
        self.faults = {fault.request["model"]: fault for fault in faults}
        self.gap = 0.0  # seconds between writes

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": name, "owned_by": "xinference"} for name in self.faults]})
        fault = self.faults.get((await request.json()).get("model")) if request.path.endswith("completions") else None
        if not fault:
            return web.json_response({"detail": f"Model not found. The demo has: {', '.join(self.faults)}"}, status=404)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for write in fault.writes:
            await response.write(write.encode())
            await asyncio.sleep(self.gap)
        return response


_MOST_LINES = 9


def _json(value: object) -> str:
    return jsonio.dumps(value).decode()


def _describe(chunk: Object) -> Iterator[tuple[str, str]]:
    """The parts of a chunk, each with a style."""
    if error := chunk.get("error"):
        yield f"error {_json(error['message'] if isinstance(error, dict) else error)}", "red"
    for choice in chunk.get("choices", ()):
        delta = choice["delta"]
        if delta.get("role"):
            yield "role", "dim"
        if delta.get("content"):
            yield _json(delta["content"]), ""
        for call in delta.get("tool_calls", ()):
            yield f"call {call['function']['name']}({call['function']['arguments']})", "cyan"
        if choice["finish_reason"]:
            yield f"finish={choice['finish_reason']}", "yellow"
    if chunk.get("usage"):
        yield "usage", "dim"


async def _received(session: aiohttp.ClientSession, url: str, fault: Fault) -> Text:
    async with session.post(url + fault.path, json=fault.request) as response:
        body = await response.read()
    events = [line[6:] for line in body.splitlines() if line.startswith(b"data: ")] or [body]
    chunks = [[("[DONE]", "dim")] if data == b"[DONE]" else list(_describe(jsonio.loads(data))) for data in events]
    lines = [Text(f"HTTP {response.status}", "dim")]
    for parts, group in itertools.groupby(chunks):
        count = len(list(group))
        line = Text(" + ").join(Text(text, style) for text, style in parts or [("(empty)", "red")])
        lines.append(line.append(f" × {count}" if count > 1 else ""))
    if len(lines) > _MOST_LINES:
        lines[4:-4] = [Text(f"… {len(lines) - 8} more", "dim")]
    return Text("\n").join(lines)


async def show_faults(console: Console, playback: FaultyBackend, backend: str, proxy: str) -> None:
    async with aiohttp.ClientSession() as session:
        for name, fault in playback.faults.items():
            table = Table(box=box.ROUNDED, width=min(console.width, 100))
            table.add_column("From Xinference, a line a chunk", ratio=1)
            table.add_column("Through samestream", ratio=1)
            table.add_row(await _received(session, backend, fault), await _received(session, proxy, fault))
            console.print(Text.assemble("\n", (fault.title, "bold"), (f"\nmodel {name}; {fault.origin}", "dim")), table)
