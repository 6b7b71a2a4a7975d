import asyncio
import contextlib
import json
import signal
from pathlib import Path

import aiohttp
import pytest

from samestream.config.load import load_setup
from samestream.journal.reading.reader import Reader
from tests.exchange.test_lifecycle import asking
from tests.support.backend import says, text
from tests.support.proxy import eventually


async def reloads(proxy, result, count):
    async def counted():
        return await proxy.metric("config_reloads_total", result=result) >= count

    await eventually(counted)


async def test_a_swapped_link_reloads_and_requests_under_way_keep_their_rules(spawn, configure, backend, tmp_path):
    link = tmp_path / "config.yaml"
    link.symlink_to(configure(rules=[{"trim": True}]))
    proxy = await spawn("serve", "--config", link)
    task, request = await asking(proxy, backend)
    (tmp_path / "new").symlink_to(configure(rules=[{"stop": "b"}], port=1))
    (tmp_path / "new").replace(link)
    await reloads(proxy, "error", 1)  # because the port stays
    await request.stream(*says(" a b "))
    backend.plays(*says(" a b "))
    assert [(await task).answer.content, (await proxy.ask()).answer.content] == ["a b", " a "]
    assert '"needs_restart":["port"]' in proxy.log.read_text()


async def test_a_bad_file_is_logged_and_counted_and_the_old_one_stays(spawn, configure):
    path = Path(configure(rules=[{"stop": "lo"}]))
    proxy = await spawn("serve", "--config", path)
    for count, bad in enumerate(("rulez: []", ""), 1):
        path.write_text(bad)
        await reloads(proxy, "error", count)
        assert (await proxy.ask()).answer.content == "Hel"
    assert "did you mean `rules`" in proxy.log.read_text()


async def test_a_rotated_secret_takes_effect(spawn, configure, tmp_path):
    (tmp_path / "key").write_text("old-key")
    proxy = await spawn("serve", "--config", configure(auth={"keys": {"app": {"file": "key"}}}))
    (tmp_path / "key").write_text("newer-key")
    await reloads(proxy, "ok", 1)
    assert [(await proxy.ask({"x-api-key": key})).status for key in ("old-key", "newer-key")] == [401, 200]


async def test_reloads_and_sigterm_under_load_fail_no_request(spawn, configure, backend):
    async def slowly(request):
        request.begin()
        await request.send(text("Hel"))
        await asyncio.sleep(0.02)
        await request.send(*says("lo")[1:])
        request.end()

    backend.script = slowly
    path = Path(configure(main={"max_concurrency": 4}))
    proxy, answers = await spawn("serve", "--config", path), []

    async def keep_asking():
        for _ in range(2000):
            try:
                response = await proxy.open(stream=True)
            except aiohttp.ClientConnectionError:  # it has gone, without taking this one on
                return
            if response.status == 503:
                return
            answers.append(await response.read())

    load = asyncio.gather(*(keep_asking() for _ in range(12)))
    for count in range(1, 5):
        config = json.loads(path.read_text())
        config["backends"]["main"]["max_queue"] = 100 + count // 2
        path.write_text(json.dumps(config))
        proxy.process.send_signal(signal.SIGHUP)
        await reloads(proxy, "ok", count)
        await eventually(lambda count=count: len(answers) > 20 * count)
    with contextlib.suppress(ProcessLookupError):
        proxy.process.terminate()
    await load
    assert await proxy.process.wait() == 0 and all(answer.endswith(b"[DONE]\n\n") for answer in answers)
    assert [record.outcome for record in proxy.records()] == ["ok"] * len(answers) == ["ok"] * len(backend.posts)


async def test_a_drain_delay_keeps_serving_while_readiness_fails(spawn, configure):
    proxy = await spawn("serve", "--config", configure(timeouts={"drain_delay": 60}))
    proxy.process.terminate()
    await eventually(lambda: "stopping" in proxy.log.read_text())
    assert [(await proxy.call("GET", "/readyz")).status, (await proxy.ask()).status] == [503, 200]
    proxy.process.terminate()
    assert await proxy.process.wait() == 0


async def test_removing_the_last_key_lets_no_one_in(spawn, configure):
    path = Path(configure(auth={"keys": {"app": "the-only-key"}}))
    proxy = await spawn("serve", "--config", path)
    changes = [({"auth": {"keys": {}}}, 401), ({}, 401), ({"auth": {"open": True}}, 200)]
    for count, (config, status) in enumerate(changes, 1):
        path.write_text(Path(configure(**config)).read_text())
        await eventually(lambda count=count: proxy.log.read_text().count("configuration reloaded") == count)
        assert [(await proxy.ask(headers)).status for headers in ({}, {"x-api-key": "the-only-key"})] == [status] * 2
    assert "no one is let in" in proxy.log.read_text()


@pytest.mark.parametrize("bad", [{"packs": ["~packs/x.yaml"]}, {"packs": ["a\0b"]}, {"main": {"ca_file": "~x/y"}}])
async def test_a_key_can_be_revoked_after_a_bad_reload(spawn, configure, bad):
    path = Path(configure(auth={"keys": {"app": "old-key"}}))
    proxy = await spawn("serve", "--config", path)
    for config, result in ((bad, "error"), ({"auth": {"keys": {"app": "new-key"}}}, "ok")):
        path.write_text(Path(configure(**config)).read_text())
        await reloads(proxy, result, 1)
    assert (await proxy.ask({"x-api-key": "old-key"})).status == 401


async def test_redaction_begins_with_a_reload_and_covers_relayed_answers(spawn, configure, backend):
    path = Path(configure())
    proxy = await spawn("serve", "--config", path)
    path.write_text(Path(configure(journal={"redact": ["sesame"]})).read_text())
    await reloads(proxy, "ok", 1)
    backend.plays(*says("open ses", "ame"))
    await proxy.ask(messages=[{"role": "user", "content": "sesame"}])
    backend.script = lambda request: request.reply({"prompt": "open sesame"})
    assert b"sesame" in (await proxy.call("POST", "/detokenize", json={"tokens": [1]})).data
    assert len(records := proxy.records()) == 2 and not any("sesame" in repr(record) for record in records)


async def test_a_reloaded_timeout_limits_the_wait_for_a_pin(start, configure, monkeypatch):
    proxy = await start(mode="pin", timeouts={"connect": "1h"})
    monkeypatch.setattr(Reader, "read", lambda *_: asyncio.Event().wait())
    proxy.server.app.reconfigure(load_setup({"config": configure(mode="pin", timeouts={"connect": "200ms"})}))
    assert (await proxy.ask()).headers["x-samestream-source"] == "live"
