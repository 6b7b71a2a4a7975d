"""A scripted backend on a real socket."""

import asyncio
import contextlib
import json
from dataclasses import dataclass, field

DONE = "[DONE]"
USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}


def chunk(delta=None, finish=None, **choice):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish} | choice]
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}


def text(content, finish=None):
    return chunk({"content": content}, finish)


def sse(*events):
    return b"".join(b"data: %b\n\n" % (e if isinstance(e, str) else json.dumps(e)).encode() for e in events)


def says(*pieces, finish="stop"):
    """The events of a faultless stream."""
    opening, usage = chunk({"role": "assistant", "content": ""}), chunk() | {"choices": [], "usage": USAGE}
    return [opening, *map(text, pieces), chunk(finish=finish), usage, DONE]


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes
    writer: asyncio.StreamWriter
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def json(self):
        return json.loads(self.body)

    def begin(self, status=200, kind="text/event-stream", headers=""):
        head = f"HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n{headers}\r\n"
        self.writer.write(head.encode())

    async def write(self, data):
        if data:
            self.writer.write(b"%x\r\n%b\r\n" % (len(data), data))
            await self.writer.drain()

    async def send(self, *events):
        await self.write(sse(*events))

    def end(self):
        self.writer.write(b"0\r\n\r\n")

    async def reply(self, body, status=200, kind="application/json", headers=""):
        self.begin(status, kind, headers)
        await self.write(body if isinstance(body, bytes) else json.dumps(body).encode())
        self.end()

    async def stream(self, *events):
        await self.reply(sse(*events), kind="text/event-stream")


class Backend:
    """`script` answers each POST. Without one, the test takes requests from `next()` and answers them itself."""

    def __init__(self):
        self.pages = {"/v1/models": {"object": "list", "data": [{"id": "m", "object": "model", "owned_by": "test"}]}}
        self.script = lambda request: request.stream(*says("Hel", "lo"))
        self.posts, self.gets, self.connections = [], [], 0
        self.renders, self.probes = None, []  # for the requests by which the proxy learns a chat template
        self._unanswered = asyncio.Queue()
        self._tasks, self._writers = set(), set()

    def plays(self, *events):
        self.script = lambda request: request.stream(*events)

    async def next(self):
        return await asyncio.wait_for(self._unanswered.get(), 10)

    async def start(self, port=0, tls=None, host="127.0.0.1"):
        self._server = await asyncio.start_server(self._serve, host, port, ssl=tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"
        return self

    async def stop(self):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._writers.add(writer)
        request = None
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                request = Received(*first.split()[:2], headers, body, writer)
                self._tasks.add(asyncio.create_task(self._answer(request)))
        if request:
            request.closed.set()

    async def _answer(self, request):
        with contextlib.suppress(OSError, RuntimeError):  # the proxy may hang up at any time
            if request.method == "GET":
                self.gets.append(request)
                page = self.pages.get(request.path, 404)
                await (request.reply({"detail": "No"}, page) if isinstance(page, int) else request.reply(page))
                return
            if b"PROBE" in request.body:
                self.probes.append(request)
                await (self.renders(request) if self.renders else request.reply({"detail": "No"}, 404))
                return
            self.posts.append(request)
            if self.script:
                await self.script(request)
            else:
                self._unanswered.put_nowait(request)
