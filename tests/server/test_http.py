"""The framing of answers, which the proxy writes itself."""

import asyncio
import itertools
import json
import re
import socket

import pytest

from tests.support.offline import body_of


def post(version="1.1", headers="", **fields):
    body = json.dumps(body_of(**fields))
    head = f"POST /v1/chat/completions HTTP/{version}\r\nhost: localhost\r\n{headers}"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}"


async def until_closed(proxy, sent):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(proxy.url.rpartition(":")[2]))
    writer.write(sent.encode())
    try:
        return (await asyncio.wait_for(reader.read(), 10)).decode()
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
    assert re.findall("connection: (.*)\r", answers) == ["keep-alive", "close"]


async def test_a_client_that_hangs_up_at_once_is_no_error(start, caplog):
    proxy = await start(admin_listen="127.0.0.1:0")
    for url, path in itertools.product((proxy.url, proxy.server.admin_url), ("/nope", "/healthz")):
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
            client.sendall(f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    assert (await proxy.ask()).status == 200 and caplog.records == []
