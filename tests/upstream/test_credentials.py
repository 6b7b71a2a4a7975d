"""Where keys, addresses and cookies go."""

import asyncio
import contextlib
import ssl
import subprocess

import pytest

from samestream.upstream.credentials import keep_cookies


async def test_a_refused_key_is_sent_once_and_with_its_callers_address(start, backend):
    backend.pages = dict.fromkeys(["/v1/models", "/v1/cluster/version", "/info"], 401)
    backend.script = lambda request: request.reply({"detail": "Could not validate credentials"}, 401)
    proxy = await start(main={"dialect": "auto"})
    for _ in range(5):
        assert (await proxy.ask({"authorization": "Bearer bad-key", "x-forwarded-for": "192.0.2.1"})).status == 401
    keyed = [request for request in backend.gets + backend.posts if "authorization" in request.headers]
    assert len(keyed) == 5 + 1  # the caller's own requests, and the probe that learnt of the refusal
    assert {request.headers["x-forwarded-for"] for request in keyed} == {"127.0.0.1"}


async def test_a_callers_address_stays_with_the_proxy_when_its_key_does(start, backend):
    await (await start(main={"api_key": "own-key"})).ask({"authorization": "Bearer callers-own"})
    assert "x-forwarded-for" not in backend.posts[0].headers


async def test_a_gradio_call_keeps_its_cookies_and_no_other_call_gets_them(start, backend):
    async def join(request):
        await request.reply({"event_id": "1"}, headers=f"set-cookie: server={len(backend.posts)}; Path=/\r\n")

    components = [{"id": 1, "type": "textbox", "props": {}}, {"id": 2, "type": "textbox", "props": {}}]
    endpoint = {"id": 0, "api_name": "chat", "inputs": [1], "outputs": [2], "backend_fn": True, "queue": True}
    config = {"version": "6.0", "protocol": "sse_v3", "components": components, "dependencies": [endpoint]}
    backend.pages, backend.script = {"/config": config}, join
    proxy = await start(main={"dialect": "gradio"})
    for _ in range(2):
        await proxy.ask()
    assert [request.headers.get("cookie") for request in backend.gets if "queue/data" in request.path] == [
        "server=1",
        f"server={len(backend.posts)}",
    ]
    assert not any("cookie" in request.headers for request in backend.posts if "queue/join" in request.path)


def test_a_later_cookie_replaces_one_of_its_name():
    headers = {"cookie": "a=1; b=2"}
    keep_cookies(headers, ["b=3; Path=/; HttpOnly", "c=x=="])
    assert headers == {"cookie": "a=1; b=3; c=x=="}


@pytest.fixture
def tls(tmp_path):
    """A server's context, and the file that makes a client trust it."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
    words = [*words.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, str(certificate)


async def pipe(reader, writer):
    with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_https_proxy_is_spoken_to_as_its_address_says(start, new_backend, stack, monkeypatch, tls, scheme):
    backend, heads = await new_backend(tls=tls[0]), []

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", backend.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    server = await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls[0] if scheme == "https" else None)
    stack.callback(server.close)
    for name in ("no_proxy", "NO_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", f"{scheme}://me:pass@127.0.0.1:{server.sockets[0].getsockname()[1]}")
    proxy = await start(main={"url": backend.url, "ca_file": tls[1]})
    assert [(await proxy.ask(stream=True)).answer.content for _ in range(2)] == ["Hello"] * 2
    assert heads[0].startswith(b"CONNECT 127.0.0.1:") and b"Basic bWU6cGFzcw==" in heads[0]
