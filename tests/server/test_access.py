import asyncio
import contextlib
import ssl

import pytest
import trustme
from yarl import URL

from samestream.config.load import load_setup
from samestream.core.errors import UsageError
from tests.support.backend import says

KEYS = {"alice": "alice-secret", "bob": "bob-secret"}
ALICE, BOB = {"authorization": "bearer alice-secret"}, {"x-api-key": "bob-secret"}


async def test_keys_are_checked_named_and_never_passed_on(start, backend):
    proxy = await start(auth={"keys": KEYS})
    for wrong in ({}, {"authorization": "Bearer alice-secre"}, {"authorization": "alice-secret"}, {"x-api-key": "é"}):
        assert (await proxy.ask(wrong)).answer.error["code"] == "invalid_api_key"
    assert [proxy.record(await proxy.ask(key)).key_name for key in (ALICE, BOB)] == ["alice", "bob"]
    assert await proxy.metric("key_requests_total", key="alice") == 1 and len(backend.posts) == 2
    assert not any({"authorization", "x-api-key"} & request.headers.keys() for request in backend.posts + backend.gets)
    paths = ("/healthz", "/readyz", "/metrics", "/v1/cluster/auth", "/v1/models", "/nothing")
    assert [(await proxy.call("GET", path)).status for path in paths] == [200] * 4 + [401] * 2


def test_keys_come_from_the_file_the_environment_or_a_mounted_secret(configure, tmp_path, monkeypatch):
    (tmp_path / "mounted").write_text("three\n")
    monkeypatch.setenv("KEY", "two")
    keys = ["one", {"name": "b", "key": "${KEY}"}, {"name": "c", "file": "mounted"}]
    teams = load_setup({"config": configure(auth={"keys": keys})}).config.auth.keys
    assert {name: team.key for name, team in teams.items()} == {"key-1": ["one"], "b": ["two"], "c": ["three"]}
    for wrong, message in (
        ({"a": "${NONE:-}"}, "cannot be empty"),
        ({"a": {"file": "no"}}, "cannot be read"),
        (["x", "x"], "same key"),
    ):
        with pytest.raises(UsageError, match=message):
            load_setup({"config": configure(auth={"keys": wrong})})


async def test_with_keys_offline_mode_shows_callers_only_their_own(start):
    await (await start(auth={"keys": KEYS})).ask(ALICE)
    offline = await start(mode="offline", auth={"keys": KEYS})
    assert (await offline.ask(ALICE)).status == 200
    assert "has no recording" in (await offline.ask(BOB)).answer.error["message"]


async def test_passthrough_takes_only_listed_methods_and_normalized_paths(start, backend):
    proxy = await start(passthrough=["GET /stats/*", {"method": "delete", "path": "/cache"}, "POST /v1/*"])
    backend.pages["/stats/a%20b?x=1"] = {"ok": 1}
    backend.script = lambda request: request.reply({})

    async def status(method, path):
        async with proxy.session.request(method, URL(proxy.url + path, encoded=True)) as response:
            return response.status

    assert [await status("GET", "//stats/./c/../a%20b?x=1"), await status("DELETE", "/cache")] == [200, 200]
    asked = len(backend.gets + backend.posts)
    for path in (
        "/stats/../admin",
        "/stats/%2e%2e/admin",
        "/stats/%252e%252e/admin",
        "/stats/..;/admin",
        "/stats/..%5cadmin",
        "/cache",
    ):
        assert await status("GET", path) == 404
    assert await status("POST", "/v1/./chat/completions") == 404 and len(backend.gets + backend.posts) == asked
    assert await proxy.metric("requests_total", route="passthrough") == 2


@pytest.fixture
async def secure(new_backend, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return await new_backend(tls=context)


async def test_tls_with_a_private_authority_and_extra_headers(start, secure):
    assert "certificate verify failed" in (await (await start(main={"url": secure.url})).ask()).answer.error["message"]
    secure.plays(*says("Safe"))
    proxy = await start(main={"url": secure.url, "ca_file": "ca.pem", "headers": {"X-Team": "red"}})
    assert ((await proxy.ask(stream=True)).answer.content, secure.posts[0].headers["x-team"]) == ("Safe", "red")


async def test_https_proxy_and_no_proxy(start, secure, stack, monkeypatch):
    heads = []

    async def copy(reader, writer):
        with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    stack.callback(server.close)
    monkeypatch.setenv("https_proxy", f"http://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}")
    for exempt in ("127.0.0.1", "elsewhere.test"):
        monkeypatch.setenv("no_proxy", exempt)
        assert (await (await start(main={"url": secure.url, "ca_file": "ca.pem"})).ask()).answer.content == "Hello"
        assert bool(heads) == (exempt != "127.0.0.1")
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{secure.port} ") and "Basic bWU6cHc=" in heads[0]
