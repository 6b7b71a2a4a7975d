"""Time and failure: what happens when either side is slow, leaves or breaks."""

import asyncio
import json

import pytest

from tests.support.backend import DONE, USAGE, chunk, says, sse, text
from tests.support.grammar import read_stream
from tests.support.offline import body_of
from tests.support.proxy import eventually

BIG = [text(f"{number:08} " * 10 + "x" * 60_000) for number in range(4)]


async def asking(proxy, backend, **fields):
    """A request under way: the client's task, and the backend's end of it."""
    backend.script = None
    task = asyncio.create_task(proxy.ask(**fields))
    return task, await backend.next()


async def raw_client(proxy, version="1.1", **fields):
    reader, writer = await proxy.connect()
    body = json.dumps(body_of(**fields))
    head = f"POST /v1/chat/completions HTTP/{version}\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    writer.write((head + body).encode())
    return reader, writer


async def fill(request):
    """Writes until the proxy stops reading. Returns how many chunks that took."""
    request.begin()
    for count in range(1, 3000):
        try:
            await asyncio.wait_for(request.send(BIG[count % 4]), 0.3)
        except TimeoutError:
            return count
    raise AssertionError("the proxy read 180 MB that its client did not")


async def test_each_token_reaches_the_client_before_the_next_is_sent(proxy, backend):
    backend.script = None
    opening = asyncio.ensure_future(proxy.open(stream=True))
    request = await backend.next()
    request.begin()
    for word in ("one", "two", "three"):
        await request.send(text(word))
        await (await opening).content.readuntil(word.encode())
    await request.send(DONE)  # and the backend never ends its body
    assert (await (await opening).read()).endswith(sse(DONE))


@pytest.mark.parametrize("stream", [True, False])
async def test_a_client_that_leaves_cancels_the_backend(proxy, backend, stream):
    task, request = await asking(proxy, backend, stream=stream, stop="END")
    request.begin()
    await request.send(text("so far EN"))
    await proxy.call("GET", "/healthz")  # a round trip, by which time the proxy has read that
    task.cancel()
    await asyncio.wait_for(request.closed.wait(), 10)
    (record,) = await eventually(proxy.records)
    assert (record.outcome, record.response["choices"][0]["message"]["content"]) == ("cancelled", "so far EN")


@pytest.mark.parametrize(
    ("dialect", "field", "path"),
    [("xinference", "request_id", "/v1/models/m/requests/{}/abort"), ("sglang", "rid", "/abort_request")],
)
async def test_an_abort_route_is_called(start, backend, dialect, field, path):
    task, request = await asking(await start(main={"dialect": dialect}), backend)
    task.cancel()
    abort, ticket = await backend.next(), request.json[field]
    assert (abort.path, abort.json) == (path.format(ticket), {field: ticket})


async def test_after_a_stop_hit_the_backend_is_cancelled_or_its_usage_kept(proxy, backend):
    task, request = await asking(proxy, backend, stop="END")
    request.begin()
    await request.send(text("a END b"))
    assert ((await task).answer.content, (await task).answer.usage) == ("a ", None)
    await asyncio.wait_for(request.closed.wait(), 10)
    backend.plays(*says("a END", " b", finish="length"))
    answer = (await proxy.ask(stop="END")).answer
    assert (answer.content, answer.finish_reason, answer.usage) == ("a ", "stop", USAGE)


async def test_a_stop_hit_leaves_a_choice_that_has_not_begun(proxy, backend):
    task, request = await asking(proxy, backend, stop="END", prompt=["a", "b"])
    request.begin()
    await request.send({"choices": [{"index": 0, "text": "a END"}]})
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(request.closed.wait(), 0.5)
    await request.send({"choices": [{"index": 1, "text": "b"}]}, DONE)
    assert [choice.content for choice in (await task).answer.choices.values()] == ["a ", "b"]


async def test_a_slow_client_slows_its_backend_and_loses_nothing(proxy, backend):
    backend.script = None
    opening = asyncio.ensure_future(proxy.open(stream=True))
    request = await backend.next()
    count = await fill(request)
    request.writer.close()
    answer = read_stream(await (await opening).read(), body_of(stream=True))
    assert answer.content == "".join(
        BIG[number % 4]["choices"][0]["delta"]["content"] for number in range(1, count + 1)
    )
    assert answer.error["code"] == "backend_connection_lost"


async def test_a_client_that_takes_nothing_is_cancelled(start, backend):
    proxy = await start(timeouts={"slow_client": 0.6})
    backend.script = None
    _, writer = await raw_client(proxy, stream=True)
    request = await backend.next()
    await fill(request)
    await asyncio.wait_for(request.closed.wait(), 10)
    assert (await eventually(proxy.records))[0].outcome == "cancelled"
    writer.close()


async def test_http_1_0_gets_no_chunk_framing(proxy):
    reader, writer = await raw_client(proxy, "1.0", stream=True)
    assert read_stream((await reader.read()).partition(b"\r\n\r\n")[2], body_of(stream=True)).content == "Hello"
    writer.close()


async def test_headers_wait_for_output_until_the_keep_alive(start, backend):
    proxy = await start(timeouts={"keep_alive": 0.05})
    backend.script = None
    opening = asyncio.ensure_future(proxy.open(stream=True))
    request = await backend.next()
    assert await (await opening).content.readexactly(26) == b": keep-alive\n" * 2
    await request.reply({"detail": "Too late"}, 500)
    assert read_stream(await (await opening).read(), body_of()).error["message"] == "Too late"


@pytest.mark.parametrize(
    ("events", "status", "code"), [([chunk({"role": "assistant"})], 504, "first_output"), ([text("a")], 200, "silence")]
)
async def test_timeouts(start, backend, events, status, code):
    task, request = await asking(await start(timeouts={code: 0.2}), backend, stream=True)
    request.begin()
    await request.send(*events)
    assert ((await task).status, (await task).answer.error["code"]) == (status, f"{code}_timeout")
    await asyncio.wait_for(request.closed.wait(), 10)


async def test_a_reused_connection_times_each_request_from_its_own_start(start, backend):
    proxy = await start(timeouts={"first_output": 0.5})
    await proxy.ask()
    await asyncio.sleep(0.3)  # so that the first request's deadline falls within the second
    task, _ = await asking(proxy, backend)
    record = proxy.record(await task)
    assert record.error["code"] == "first_output_timeout" and record.timings["total"] >= 0.5


@pytest.mark.parametrize("limit", ["event", "answer"])
async def test_size_limits_name_themselves(start, backend, limit):
    backend.plays(*says("a", "x" * 5000))
    answer = (await (await start(limits={limit: "4KB"})).ask(stream=True)).answer
    assert answer.content.startswith("a") and f"limits.{limit} (4KB)" in answer.error["message"]


async def test_text_before_a_failure_reaches_a_client_that_does_not_stream(proxy, backend):
    backend.plays(text("Half"), {"error": "Out of memory"})
    reply = await proxy.ask()
    assert (reply.status, reply.json["partial"]["choices"][0]["message"]["content"]) == (502, "Half")
    assert proxy.record(reply).response == reply.json["partial"]


async def test_an_unreachable_backend_is_named_without_its_password(start, backend):
    proxy = await start(main={"url": backend.url.replace("//", "//me:hunter22@"), "dialect": "auto"})
    await backend.stop()  # only now, or the proxy could get its port
    reply = await proxy.ask()
    assert (reply.status, reply.answer.error["message"]) == (
        502,
        f"cannot reach the backend at {backend.url}: connection refused",
    )
    assert proxy.record(reply).outcome == "error"


async def test_connections_are_reused_and_a_stale_one_is_retried_once(proxy, backend):
    await eventually(lambda: proxy.server.app.gateway.backends["main"].models)
    await proxy.ask()
    await proxy.ask()
    assert backend.connections == 1
    task, request = await asking(proxy, backend)
    request.writer.close()
    await (await backend.next()).stream(*says("Again"))
    assert (await task).answer.content == "Again"
    task, request = await asking(proxy, backend)
    request.writer.close()
    (await backend.next()).writer.close()
    assert (await task).answer.error["code"] == "backend_connection_lost"


@pytest.mark.parametrize(
    ("written", "content", "error"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n" + sse(*says("Hi")), "Hi", None),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + sse(*says("Hi")), "Hi", None),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{", "", "backend_connection_lost"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\n<html>", "", "bad_backend_answer"),
        (b'HTTP/1.1 200 OK\r\ncontent-length: 14\r\n\r\n{"choices":[]}', "", "bad_backend_answer"),
        (b"HTTP/1.1 302 Found\r\nlocation: /x\r\ncontent-length: 0\r\n\r\n", "", "backend_redirect"),
        (b"SSH-2.0-OpenSSH\r\n", "", "backend_connection_lost"),
    ],
    ids=range(7),
)
async def test_kinds_of_http(proxy, backend, written, content, error):
    task, request = await asking(proxy, backend)
    request.writer.write(written)
    request.writer.close()
    answer = (await task).answer
    assert (answer.content, answer.error and answer.error["code"]) == (content, error)


async def test_retry_after_crosses(proxy, backend):
    backend.script = lambda request: request.reply({"detail": "Loading"}, 503, headers="retry-after: 30\r\n")
    reply = await proxy.ask(stream=True)
    assert (reply.status, reply.headers["retry-after"]) == (503, "30")


async def test_llama_cpp_python_gets_one_request_at_a_time(start, backend):
    proxy = await start(main={"dialect": "llama-cpp-python", "max_queue": 1})
    main = proxy.server.app.gateway.backends["main"]
    pool = main.pool
    await eventually(lambda: main.models)  # or asking for them would take the queue's one place
    first, request = await asking(proxy, backend)
    second = asyncio.create_task(proxy.ask())
    await eventually(lambda: pool.waiting)
    refused = await proxy.ask()
    assert (refused.status, refused.headers["retry-after"], len(backend.posts)) == (429, "1", 1)
    await request.stream(*says("One"))
    await (await backend.next()).stream(*says("Two"))
    assert [(await task).answer.content for task in (first, second)] == ["One", "Two"]


async def test_a_fault_of_our_own_is_never_a_success(proxy, monkeypatch):
    monkeypatch.setattr(
        "samestream.apis.openai._fields", lambda delta, streamed: 1 / 0 if streamed and delta.content else {}
    )
    assert (await proxy.ask(stream=True)).answer.error["code"] == "internal_error"


@pytest.mark.parametrize(("login", "key"), [("me:hunter22@", ""), ("", "sk/hunter22")])
async def test_a_key_that_a_backend_quotes_is_hidden_in_any_spelling(start, backend, login, key):
    def quote(request):
        given = request.headers["authorization"]
        return request.reply(
            json.dumps({"error": {"message": given, "param": given}}).replace("/", "\\/").encode(), 401
        )

    backend.script = quote
    proxy = await start(main={"url": backend.url.replace("//", f"//{login}"), "api_key": key})
    reply = await proxy.ask()
    assert (
        backend.posts[0].headers["authorization"][-8:] not in str(proxy.record(reply).to_json()) + reply.data.decode()
    )
