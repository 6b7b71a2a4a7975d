"""A synthetic backend and its clients. They share one process and one clock, so each token's delay is known."""

import array
import asyncio
import base64
import functools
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
_ROUTES = (b"/v1/chat/completions", b"/v1/responses", b"/v1/messages", b"/v1/embeddings")
_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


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
    tools: int = 1  # how many are offered, if there are calls
    schema: bool = False  # the tokens are JSON under a `response_format`
    logprobs: int | None = None  # how many alternatives each token's log-probability comes with
    vectors: int = 0  # of 1,024 numbers each, on the route for embeddings
    packed: bool = False  # the client wants them in base64, and the backend sends numbers
    beside: "Workload | None" = None  # runs at the same time

    def template(self) -> bytes:
        if self.vectors:
            texts = [*_texts(self.vectors - 1, 200), "Question @NUMBER@."]
            return orjson.dumps({"model": "m", "encoding_format": "base64" if self.packed else "float", "input": texts})
        body: dict = {"model": "m", "stream": bool(self.tokens)}
        if self.calls or self.channel == "arguments":
            body["tools"] = [_tool(number) for number in range(self.tools)]
        if self.schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "note", "schema": _SCHEMA}}
        if self.logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": self.logprobs}
        body["messages"] = self._messages()
        return orjson.dumps({"responses": _as_responses, "messages": _as_messages}.get(self.route, dict)(body))

    def _messages(self) -> list[dict]:
        texts = _texts(self.messages, self.size // self.messages)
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
        return turns


def _texts(count: int, size: int) -> list[str]:
    starts = (at * size % (len(PROSE) - size) for at in range(count))
    return [PROSE[start : start + size] for start in starts]


def _tool(number: int) -> dict:
    if not number:
        return {"type": "function", "function": {"name": "save", "parameters": {"type": "object"}}}
    description, *about = _texts(5 * number + 5, 100)[-5:]
    properties = {f"option_{at}": {"type": "string", "description": text} for at, text in enumerate(about)}
    schema = {"type": "object", "properties": properties, "required": ["option_0"]}
    return {
        "type": "function",
        "function": {"name": f"tool_{number}", "description": description, "parameters": schema},
    }


def _as_responses(chat: dict) -> dict:
    def item(turn: dict) -> dict:
        if turn["role"] == "tool":
            return {"type": "function_call_output", "call_id": turn["tool_call_id"], "output": turn["content"]}
        for call in turn.get("tool_calls", ()):
            return {"type": "function_call", "call_id": call["id"]} | call["function"]
        return turn

    tools = [{"type": "function"} | tool["function"] for tool in chat.get("tools", ())]
    return {"model": "m", "stream": chat["stream"], "tools": tools or None, "input": list(map(item, chat["messages"]))}


def _as_messages(chat: dict) -> dict:
    def message(turn: dict) -> dict:
        if turn["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": turn["content"]}
            return {"role": "user", "content": [result]}
        for call in turn.get("tool_calls", ()):
            given = orjson.loads(call["function"]["arguments"])
            use = {"type": "tool_use", "id": call["id"], "name": "save", "input": given}
            return {"role": "assistant", "content": [use]}
        return turn

    def tool(function: dict) -> dict:
        return {
            "name": function["name"],
            "description": function.get("description"),
            "input_schema": function["parameters"],
        }

    tools = {"tools": [tool(one["function"]) for one in chat["tools"]]} if "tools" in chat else {}
    return {"max_tokens": 1000} | chat | tools | {"messages": list(map(message, chat["messages"]))}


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
            return
        if self._url not in _ROUTES or (not asked and self._url != _ROUTES[0]):
            self._transport.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            return
        # A chat that none of these clients is waiting for comes from a command, and gets a whole answer.
        question = _open.get(int(asked[1]) if asked else 0) or _Question(Workload(1, 1), Seen())
        if question.workload.vectors:
            vectors = random.sample(_vectors(), question.workload.vectors)
            data = [{"index": at, "object": "embedding", "embedding": one} for at, one in enumerate(vectors)]
            self._whole({"id": f"<{question.number}:0>", "object": "list", "data": data, "usage": _usage(0)})
        elif question.workload.tokens:
            self._transport.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
            self._transport.write(b"transfer-encoding: chunked\r\n\r\n")
            self._chunk(question, {"role": "assistant", "content": ""})
            if question.workload.channel == "arguments":
                call = {"index": 0, "id": "call_1", "type": "function"}
                self._chunk(question, {"tool_calls": [call | {"function": {"name": "save", "arguments": '{"text":"'}}]})
            elif question.workload.schema:
                self._chunk(question, {"content": '{"text":"'})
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

    def _chunk(self, question, delta, finish=None, logprobs=None):
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish}
        self._event(orjson.dumps(_envelope(question) | {"choices": [choice]}))

    def _token(self, question):
        at, workload = len(question.written), question.workload
        if self._transport.is_closing():
            return
        if at == workload.tokens:
            if calls := workload.channel == "arguments":
                self._chunk(question, _delta("arguments", '"}'))
            elif workload.schema:
                self._chunk(question, {"content": '"}'})
            self._chunk(question, {"content": ""}, "tool_calls" if calls else "stop")
            self._event(orjson.dumps(_envelope(question) | {"choices": [], "usage": _usage(at)}))
            self._event(b"[DONE]", last=True)
            return
        question.written.append(time.perf_counter())
        word, loop = WORDS[(question.number + at) % len(WORDS)], asyncio.get_running_loop()
        text = f" {word}<{question.number}:{at}>"
        if workload.schema and at % 5 == 4:  # structured answers have short strings
            text += f'","field_{at}":"'
        logprobs = None if workload.logprobs is None else _logprobs(word, workload.logprobs)
        self._chunk(question, _delta(workload.channel, text), logprobs=logprobs)
        due = loop.time() + workload.gap
        loop.call_at(round(due / workload.gap) * workload.gap if workload.lockstep else due, self._token, question)


@functools.cache
def _vectors() -> list[orjson.Fragment]:
    """Numbers as vLLM writes them: 32-bit floats, with all the digits of 64-bit ones."""
    vectors = (array.array("f", [random.gauss(0, 0.03) for _ in range(1024)]) for _ in range(256))
    return [orjson.Fragment(orjson.dumps(vector.tolist())) for vector in vectors]


def _logprobs(word: str, alternatives: int) -> dict:
    def entry(token: str) -> dict:
        return {"token": token, "logprob": -10 * random.random(), "bytes": list(token.encode())}

    top = [entry(f" {other}") for other in random.sample(WORDS, alternatives)]
    return {"content": [entry(f" {word}") | {"top_logprobs": top}]}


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
        question.translated = time.perf_counter()
        self.transport.writelines([head + b"content-length: %d\r\n\r\n" % len(body), body])

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, data):
        question, now, text = self._question, time.perf_counter(), self._pending + data
        self._pending = text[-32:].rpartition(b">")[2]
        for mark in _MARK.finditer(text):
            if question.workload.route == "responses" and question.received == max(question.workload.tokens, 1):
                return  # the closing events repeat the whole text
            if question.workload.channel == "reasoning" and int(mark[2]) == question.received - 1:
                continue  # it may come under two names
            if (int(mark[1]), int(mark[2])) != (question.number, question.received):
                self.transport.abort()  # lost, repeated, or another client's
                return
            if question.received:
                question.seen.later_tokens.append(now - question.written[question.received])
            else:
                question.seen.first_tokens.append(now - question.translated)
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
