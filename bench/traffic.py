"""A synthetic backend and its clients. They share one process and one clock, so each token's delay is known."""

import asyncio
import base64
import itertools
import pydoc_data.topics
import random
import re
import secrets
import time
from dataclasses import dataclass, field

import httptools
import orjson

# Ordinary prose with some text beyond ASCII, which costs a JSON parser more.
PROSE = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
WORDS = re.findall(r"[A-Za-z]+", PROSE)
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one, so every proxy is sent it
_ASKED = re.compile(rb"Question (\d+)\.")
_MARK = re.compile(rb"<(\d+):(\d+)>")
_numbers = itertools.count(1)
_TOOL = {"type": "function", "function": {"name": "save", "parameters": {"type": "object"}}}
_ROUTES = (b"/v1/chat/completions", b"/v1/responses", b"/v1/messages")


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int  # one after another, for each client
    tokens: int = 0  # of a streamed answer; without any, the answer comes whole
    gap: float = 0  # seconds between tokens
    ramp: float = 0  # seconds over which the clients start
    messages: int = 1
    size: int = 1000  # of all messages together
    calls: bool = False  # the assistant's messages are tool calls, and the messages after them are their results
    picture: int = 0  # bytes of an inline image, as it is sent
    channel: str = "content"  # what the tokens are; or `reasoning` or `arguments`
    route: str = "chat/completions"  # the backend answers as a chat on every route
    lockstep: bool = False  # all streams get their tokens at the same moment, as from one batch

    def template(self) -> bytes:
        each = self.size // self.messages
        texts = [PROSE[at * each : (at + 1) * each] for at in range(self.messages)]
        texts[1:2] = [f"Client @CLIENT@. {text}" for text in texts[1:2]]  # each client has its own conversation
        texts[-1] += " Question @NUMBER@."
        turns: list[dict] = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        for at in range(1, len(turns) - 1, 2) if self.calls else ():
            function = {"name": "save", "arguments": orjson.dumps({"text": texts[at]}).decode()}
            call = {"id": f"call_{at}", "type": "function", "function": function}
            turns[at] |= {"content": None, "tool_calls": [call]}
            turns[at + 1] |= {"role": "tool", "tool_call_id": call["id"]}
        if self.picture:
            url = "data:image/jpeg;base64,@NUMBER@" + base64.b64encode(random.randbytes(self.picture * 3 // 4)).decode()
            parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": texts[-1]}]
            turns[-1]["content"] = parts
        body = {"model": "m", "stream": bool(self.tokens), "input" if self.route == "responses" else "messages": turns}
        body |= {"max_tokens": 1000} if self.route == "messages" else {}
        body |= {"tools": [_TOOL]} if self.calls or self.channel == "arguments" else {}
        return orjson.dumps(body)


@dataclass
class Seen:
    first_tokens: list[float] = field(default_factory=list)  # seconds since the request was sent
    later_tokens: list[float] = field(default_factory=list)  # seconds since the backend wrote them
    failed: int = 0


@dataclass
class _Question:
    workload: Workload
    seen: Seen
    number: int = field(default_factory=lambda: next(_numbers))
    asked: float = field(default_factory=time.perf_counter)
    written: list[float] = field(default_factory=list)
    received: int = 0


_open: dict[int, _Question] = {}


class Backend(asyncio.Protocol):
    """Answers as vLLM does, with a write for each token."""

    def connection_made(self, transport):
        self._transport, self._parser = transport, httptools.HttpRequestParser(self)
        self._tail = b""

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, url):
        self._url = url

    def on_body(self, data):
        self._tail = (self._tail + data[-4096:])[-4096:]

    def on_message_complete(self):
        asked, self._tail = _ASKED.search(self._tail), b""
        if self._url in (b"/v1/models", b"/health"):
            self._whole({"object": "list", "data": [{"id": "m", "object": "model", "owned_by": "vllm"}]})
        elif self._url not in _ROUTES or not asked or not (question := _open.get(int(asked[1]))):
            self._transport.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
        elif question.workload.tokens:
            self._transport.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
            self._transport.write(b"transfer-encoding: chunked\r\n\r\n")
            self._chunk(question, {"role": "assistant", "content": ""})
            if question.workload.channel == "arguments":
                call = {"index": 0, "id": "call_1", "type": "function"}
                self._chunk(question, {"tool_calls": [call | {"function": {"name": "save", "arguments": '{"text":"'}}]})
            self._token(question)
        else:
            start = question.number % 1000 * 100
            message = {"role": "assistant", "content": f"<{question.number}:0> {' '.join(WORDS[start : start + 120])}"}
            choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
            self._whole(_envelope(question, "chat.completion") | {"choices": [choice], "usage": _usage(120)})

    def _whole(self, value):
        body = orjson.dumps(value)
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        self._transport.write(head + body)

    def _event(self, data, last=False):
        self._transport.write(b"%x\r\ndata: %b\n\n\r\n%b" % (len(data) + 8, data, b"0\r\n\r\n" * last))

    def _chunk(self, question, delta, finish=None):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        self._event(orjson.dumps(_envelope(question) | {"choices": [choice]}))

    def _token(self, question):
        at, workload = len(question.written), question.workload
        if self._transport.is_closing():
            return
        if at == workload.tokens:
            if calls := workload.channel == "arguments":
                self._chunk(question, _delta("arguments", '"}'))
            self._chunk(question, {"content": ""}, "tool_calls" if calls else "stop")
            self._event(orjson.dumps(_envelope(question) | {"choices": [], "usage": _usage(at)}))
            self._event(b"[DONE]", last=True)
            return
        question.written.append(time.perf_counter())
        word, loop = WORDS[(question.number + at) % len(WORDS)], asyncio.get_running_loop()
        self._chunk(question, _delta(workload.channel, f" {word}<{question.number}:{at}>"))
        due = loop.time() + workload.gap
        loop.call_at(round(due / workload.gap) * workload.gap if workload.lockstep else due, self._token, question)


def _delta(channel: str, text: str) -> dict:
    return (
        {"tool_calls": [{"index": 0, "function": {"arguments": text}}]} if channel == "arguments" else {channel: text}
    )


def _envelope(question: _Question, kind: str = "chat.completion.chunk") -> dict:
    return {"id": f"chatcmpl-{question.number:032}", "object": kind, "created": 1766000000, "model": "m"}


def _usage(count: int) -> dict:
    return {"prompt_tokens": 250, "completion_tokens": count, "total_tokens": 250 + count}


class _Client(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self._parser = transport, httptools.HttpResponseParser(self)
        self.ended = asyncio.Event()

    def ask(self, question: _Question, body: bytes) -> None:
        self._question, self._pending = question, b""
        self.ended.clear()
        head = b"POST /v1/%b HTTP/1.1\r\nhost: 127.0.0.1\r\n" % question.workload.route.encode()
        head += b"content-type: application/json\r\n"
        head += b"authorization: Bearer %b\r\n" % KEY.encode()
        question.asked = time.perf_counter()
        self.transport.writelines([head + b"content-length: %d\r\n\r\n" % len(body), body])

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, data):
        question, now, text = self._question, time.perf_counter(), self._pending + data
        self._pending = text[-32:].rpartition(b">")[2]
        for mark in _MARK.finditer(text):
            if question.workload.route == "responses" and question.received == question.workload.tokens:
                return  # the closing events repeat the whole text
            if question.workload.channel == "reasoning" and int(mark[2]) == question.received - 1:
                continue  # it may come under two names
            if (int(mark[1]), int(mark[2])) != (question.number, question.received):
                self.transport.abort()  # lost, repeated, or another client's
                return
            if question.received:
                question.seen.later_tokens.append(now - question.written[question.received])
            else:
                question.seen.first_tokens.append(now - question.asked)
            question.received += 1

    def on_message_complete(self):
        if not self._parser.should_keep_alive():
            self.transport.close()
        self.ended.set()

    def connection_lost(self, exc):
        self.ended.set()


async def run(workload: Workload, port: int, seen: Seen | None = None, template: bytes = b"") -> Seen:
    """No request repeats, so no cache can answer. One with any token missing or out of place counts as failed."""
    seen, loop = seen or Seen(), asyncio.get_running_loop()
    template = template or workload.template()

    async def one_client(position: int) -> None:
        await asyncio.sleep(workload.ramp * position / workload.clients)
        client, pieces = None, template.replace(b"@CLIENT@", b"%d" % position).split(b"@NUMBER@")
        for _ in range(workload.requests):
            question = _Question(workload, seen)
            _open[question.number] = question
            try:
                if not client or client.transport.is_closing():
                    _, client = await loop.create_connection(_Client, "127.0.0.1", port)
                client.ask(question, (b"%08d" % question.number).join(pieces))
                await client.ended.wait()
            except OSError:
                client = None
            seen.failed += _open.pop(question.number).received != max(workload.tokens, 1)
        if client:
            client.transport.close()

    async with asyncio.timeout(300):
        await asyncio.gather(*map(one_client, range(workload.clients)))
    return seen
