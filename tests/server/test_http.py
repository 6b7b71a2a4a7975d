"""HTTP itself, on a raw socket."""

import asyncio
import contextlib
import gzip
import itertools
import json
import re
import socket

import aiohttp
import pytest
import zstandard

from tests.support.backend import says, sse
from tests.support.offline import body_of


def post(version="1.1", headers="", **fields):
    body = json.dumps(body_of(**fields))
    head = f"POST /v1/chat/completions HTTP/{version}\r\nhost: localhost\r\n{headers}"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}"


async def until_closed(proxy, sent):
    reader, writer = await proxy.connect()
    writer.write(sent.encode())
    try:
        received = (await asyncio.wait_for(reader.read(), 10)).decode()
        return re.sub(r"\r\n[\w-]+:", lambda name: name[0].lower(), received)
    finally:
        writer.close()


async def test_one_connection_carries_every_kind_of_answer_in_order(proxy):
    head = "HEAD /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"
    sent = post(stream=True) + head + post(temperature="hot") + post(headers="connection: close\r\n")
    _, stream, probe, refusal, whole = (await until_closed(proxy, sent)).split("HTTP/1.1 ")
    assert stream.startswith("200 OK") and stream.endswith("data: [DONE]\n\n\r\n0\r\n\r\n")
    assert "content-length: 15\r\n" in probe and probe.endswith("\r\n\r\n")
    assert refusal.startswith("400 Bad Request") and "connection: close" not in refusal
    head, _, body = whole.partition("\r\n\r\n")
    assert "connection: close" in head and "\r\ndate: " in head and f"content-length: {len(body)}\r\n" in head


@pytest.mark.parametrize("headers", ["", "connection: keep-alive\r\n"])
async def test_http_1_0_gets_a_stream_without_chunks(proxy, headers):
    head, _, body = (await until_closed(proxy, post("1.0", headers, stream=True))).partition("\r\n\r\n")
    assert "transfer-encoding" not in head and body.startswith("data: {") and body.endswith("data: [DONE]\n\n")


async def test_an_offer_to_upgrade_is_passed_over(proxy):
    offer = "connection: Upgrade, HTTP2-Settings, close\r\nupgrade: h2c\r\nhttp2-settings: AA\r\n"  # as Java makes it
    assert '"content":"Hello"' in await until_closed(proxy, post(headers=offer))


async def test_http_1_0_may_keep_a_connection_for_whole_answers(proxy):
    answers = await until_closed(proxy, post("1.0", "connection: keep-alive\r\n") + post("1.0"))
    assert re.findall("connection: (.*)\r", answers) == ["keep-alive"] and answers.count('"content":"Hello"') == 2


async def test_a_client_that_hangs_up_at_once_is_no_error(start, caplog):
    proxy = await start(admin_listen="127.0.0.1:0")
    for url, path in itertools.product((proxy.url, proxy.server.admin_url), ("/nope", "/healthz")):
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
            client.sendall(f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    assert (await proxy.ask()).status == 200 and caplog.records == []


async def test_a_client_that_expects_leave_to_continue_gets_it(proxy):
    head, _, body = post(headers="expect: 100-Continue\r\nconnection: close\r\n").partition("\r\n\r\n")
    reader, writer = await proxy.connect()
    with contextlib.closing(writer):
        writer.write(f"{head}\r\n\r\n".encode())
        assert await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10) == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(body.encode())
        assert b'"content":"Hello"' in await asyncio.wait_for(reader.read(), 10)


async def test_a_client_that_sends_all_before_it_reads_sees_an_early_refusal(start):
    proxy = await start(limits={"request_body": "1KB"})
    reader, writer = await proxy.connect()
    with contextlib.closing(writer):
        writer.write(post(user="a" * 20_000_000).encode())
        await asyncio.wait_for(writer.drain(), 10)
        assert b"limits.request_body" in await asyncio.wait_for(reader.read(), 10)


@pytest.mark.parametrize("target", ["http://localhost/v1/models", "/v1/%6Dodels/?a=1", "/v1/models#top"])
async def test_other_spellings_of_a_path(proxy, target):
    sent = f"GET {target} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
    assert '"object":"list"' in await until_closed(proxy, sent)


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        ("\x16\x03\x01 a TLS greeting", 400, "not valid HTTP"),
        (post(headers="transfer-encoding: chunked\r\n"), 400, "not valid HTTP"),
        (post(headers="content-length: 1\r\n"), 400, "not valid HTTP"),
        ("POST /v1/completions HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n", 400, "valid"),
        (post().replace("host: localhost\r\n", ""), 400, "Host"),
        (post(headers="host: other\r\n"), 400, "Host"),
        (post(headers=f"cookie: {'a' * 70_000}\r\n"), 431, "longer than 65536 bytes"),
    ],
    ids=["TLS", "two framings", "two lengths", "a bad chunk", "no host", "two hosts", "a long head"],
)
async def test_broken_http_is_refused_in_json(proxy, backend, sent, status, cause):
    bad = await until_closed(proxy, sent)
    assert bad.split()[1] == str(status) and not backend.posts
    assert cause in json.loads(bad.partition("\r\n\r\n")[2])["error"]["message"]


@pytest.mark.parametrize(("encoding", "cause"), [("ZSTD", None), ("gzip", "not in its"), ("br", "use gzip")])
async def test_a_compressed_body(proxy, encoding, cause):
    data = zstandard.compress(json.dumps(body_of()).encode())
    reply = await proxy.call("POST", "/v1/chat/completions", data=data, headers={"content-encoding": encoding})
    assert cause in reply.json["error"]["message"] if cause else reply.status == 200


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
async def test_a_compressed_body_is_limited_by_its_full_size(start, encoding, pack):
    proxy = await start(limits={"request_body": "1MB"})
    for size, status in ((900_000, 200), (50_000_000, 413)):
        data = pack(json.dumps(body_of(user="a" * size)).encode())
        reply = await proxy.call("POST", "/v1/chat/completions", data=data, headers={"content-encoding": encoding})
        assert reply.status == status


@pytest.mark.parametrize("path", ["/v1/models", "/v1/models/m"])
async def test_head_answers_as_get_does(proxy, path):
    head, got = await proxy.call("HEAD", path), await proxy.call("GET", path)
    assert (head.status, head.data, head.headers["content-length"]) == (200, b"", str(len(got.data)))


async def test_a_websocket_is_told_to_use_http(proxy):
    with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
        await proxy.session.ws_connect(f"{proxy.url}/v1/responses")
    assert refusal.value.status == 426


async def test_a_relayed_header_keeps_its_bytes(start, backend):
    header = 'content-disposition: attachment; filename="café 潮.mp3"\r\n'
    backend.script = lambda request: request.reply(b"sound", kind="audio/mpeg", headers=header)
    proxy = await start(passthrough=["POST /v1/audio/speech"])
    sent = post(headers="connection: close\r\n").replace("chat/completions", "audio/speech")
    assert header in await until_closed(proxy, sent)


async def test_unknown_fields_of_an_event_are_ignored(proxy, backend):
    events = b"".join(b"x-trace: 1\nretry: 5\nid: 7\n" + sse(event) for event in says("Hel", "lo"))
    backend.script = lambda request: request.reply(b"note: first\n\n" + events, kind="text/event-stream")
    answer = (await proxy.ask(stream=True)).answer
    assert (answer.content, answer.error) == ("Hello", None)


async def test_a_path_that_is_no_utf_8_stays_as_it_was_spelled(proxy):
    sent = "GET /v1/%ff HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
    assert "no route GET /v1/%ff" in await until_closed(proxy, sent)
