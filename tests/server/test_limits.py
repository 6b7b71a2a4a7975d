import asyncio
import contextlib
import gzip
import io
import json
import random
import re
import resource
import sys
import zlib
from pathlib import Path

import pytest

from tests.exchange.test_lifecycle import asking, raw_client
from tests.support.backend import says, sse, text
from tests.support.offline import body_of

CHAT = "/v1/chat/completions"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def megabytes(proxy, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) / 1000


@on_linux
async def test_bodies_past_each_limit_are_refused_in_bounded_memory(spawn, configure):
    proxy, packer = await spawn("serve", "--config", configure()), zlib.compressobj(1, wbits=31)
    bomb = b"".join(packer.compress(b" " * 1_000_000) for _ in range(500)) + packer.flush()
    for data, headers, code in (
        (b" " * (65 << 20), {}, "request_too_large"),
        (bomb, {"content-encoding": "gzip"}, "request_too_large"),
        (b"[" * (60 << 20), {}, "json_too_deep"),
    ):

        async def body(data=data):
            yield data

        assert (await proxy.call("POST", CHAT, data=body(), headers=headers)).answer.error["code"] == code
    assert megabytes(proxy, "VmHWM") < 300 and (await proxy.ask()).status == 200


@on_linux
async def test_a_client_that_stops_reading_costs_little_and_delays_nobody(spawn, configure, backend):
    proxy = await spawn("serve", "--config", configure())
    await proxy.ask(stream=True)
    before, backend.script = megabytes(proxy, "VmRSS"), None
    _, writer = await raw_client(proxy, stream=True)
    writer.transport.pause_reading()
    request = await backend.next()
    request.begin()
    tokens = sse(*(text(f" word{number}") for number in range(500)))
    with pytest.raises(TimeoutError):
        for _ in range(3000):
            await asyncio.wait_for(request.write(tokens), 1)
    backend.plays(*says("Meanwhile"))
    assert (await proxy.ask()).answer.content == "Meanwhile" and megabytes(proxy, "VmRSS") - before < 20
    writer.close()


@pytest.mark.parametrize(("limit", "value"), [("requests_in_flight", 1), ("bodies_in_flight", 100)])
async def test_limits_on_what_is_in_flight(start, backend, limit, value):
    proxy = await start(limits={limit: value})
    task, request = await asking(proxy, backend)
    reply = await proxy.ask()
    assert reply.status == 503 and f"limits.{limit}" in reply.answer.error["message"]
    assert (await proxy.call("GET", "/healthz")).status == 200
    await request.stream(*says("One"))
    await task
    backend.plays(*says("Two"))
    assert (await proxy.ask()).status == 200


async def test_a_compressed_body_is_in_flight_once(start):
    proxy = await start(limits={"bodies_in_flight": 12_000})
    for size, status in ((5000, 200), (7000, 503), (5000, 200)):
        data = gzip.compress(json.dumps(body_of(user=random.Random(1).randbytes(size).hex())).encode())
        assert (await proxy.call("POST", CHAT, data=data, headers={"content-encoding": "gzip"})).status == status


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"POST /v1/chat/completions HTTP/1.1\r\nhost: loc", b""),
        (b"POST /v1/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: 900\r\n\r\n{", b"timeouts.request"),
    ],
    ids=["nothing", "half the headers", "half the body"],
)
async def test_a_request_that_drips_cannot_hold_a_connection(start, sent, answer):
    proxy = await start(timeouts={"request": 0.2})
    reader, writer = await proxy.connect()
    writer.write(sent)

    async def drip():
        while sent:
            await asyncio.sleep(0.05)
            writer.write(b"a")

    dripping, got = asyncio.create_task(drip()), b""
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        while data := await asyncio.wait_for(reader.read(9999), 15):
            got += data
    dripping.cancel()
    assert answer in got and bool(got) == bool(answer)


async def test_the_request_timeout_spares_a_slow_answer(start, backend):
    task, request = await asking(await start(timeouts={"request": 0.05}), backend)
    await asyncio.sleep(0.3)
    await request.stream(*says("Slow " * 20_000))
    assert (await task).answer.content == "Slow " * 20_000


@on_linux
async def test_a_wide_request_fits_in_two_gigabytes(spawn, configure, backend):
    proxy = await spawn("serve", "--config", configure())
    resource.prlimit(proxy.process.pid, resource.RLIMIT_AS, (2 << 30, 2 << 30))
    assert (await proxy.ask(logit_bias=dict.fromkeys(map(str, range(500_000)), 1))).status == 200
    assert len(backend.posts[-1].json["logit_bias"]) == 500_000 and megabytes(proxy, "VmHWM") < 500


async def test_a_flood_of_empty_objects_is_refused_before_it_is_parsed(proxy, backend):
    flood = b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}], "x": [%b{}]}' % (b"{}," * 1_000_000)
    reply = await proxy.call("POST", CHAT, data=io.BytesIO(flood))
    assert (reply.status, backend.posts) == (413, []) and "limits.json_objects" in reply.json["error"]["message"]
    assert (await proxy.ask(messages=[{"role": "user", "content": "{}," * 1_000_000}])).status == 200
