import asyncio
import contextlib
import sqlite3
import time

from tests.support.backend import chunk, says, text
from tests.support.proxy import eventually


def reaches(proxy, name, value, **labels):
    async def reached():
        return await proxy.metric(name, **labels) == value

    return eventually(reached)


async def test_queue_metrics(start, backend):
    backend.script = None
    proxy = await start(main={"max_concurrency": 1, "max_queue": 1})
    asking = [asyncio.create_task(proxy.ask()) for _ in range(2)]
    await reaches(proxy, "queue_depth", 1, backend="main")
    assert (await proxy.ask()).status == 429
    for _ in asking:
        await (await backend.next()).stream(*says("Hi"))
    await asyncio.gather(*asking)
    assert await proxy.metric("queue_rejections_total", backend="main") == 1
    assert await proxy.metric("queue_wait_seconds_count") == 2
    assert await proxy.metric("queue_depth") == 0


async def test_injected_defaults_and_broken_streams(proxy, backend):
    await proxy.ask(seed=1)
    backend.plays(chunk({"role": "assistant"}), text("Hal"))
    await proxy.ask(stream=True)
    await proxy.ask(stream=False)
    assert await proxy.metric("injected_defaults_total", parameter="temperature") == 3
    assert await proxy.metric("injected_defaults_total", parameter="seed") == 2
    assert await proxy.metric("broken_streams_total") == 1


async def test_a_lone_replica_is_seen_to_go_and_come_back(start, backend, new_backend):
    proxy = await start(main={"health_interval": 0.02})
    assert await proxy.metric("replica_up", backend="main", replica=backend.url) == 1
    await backend.stop()
    await reaches(proxy, "replica_up", 0)
    await new_backend(backend.port)
    await reaches(proxy, "replica_up", 1)


async def test_a_backend_that_has_not_started_is_down(start, backend):
    await backend.stop()
    proxy = await start()
    await reaches(proxy, "replica_up", 0)
    assert (await proxy.call("GET", "/readyz")).status == 200


async def test_journal_lag_and_size(start, journal):
    proxy = await start(journal={"commit_timeout": 0.05})
    await eventually(lambda: proxy.metric("journal_size_bytes"))
    with contextlib.closing(sqlite3.connect(journal, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await proxy.ask()
        assert await proxy.metric("journal_lag_seconds") >= 0.04
    await reaches(proxy, "journal_lag_seconds", 0)


async def test_event_loop_lag(proxy):
    await eventually(lambda: proxy.metric("event_loop_lag_seconds_count"))
    time.sleep(0.4)  # the proxy shares this loop

    async def noticed():
        return await proxy.metric("event_loop_lag_seconds_sum") > 0.1

    assert await eventually(noticed)


async def test_idle_waits_for_requests_and_sheds_connections(start, backend, session):
    backend.script = None
    proxy = await start(admin_listen="127.0.0.1:0")
    reader, writer = await proxy.connect()
    asking = asyncio.create_task(proxy.ask())
    request = await backend.next()
    idle = asyncio.ensure_future(session.get(f"{proxy.server.admin_url}/idle"))
    await eventually(proxy.sheds)
    assert not idle.done()
    await request.stream(*says("Hi"))
    assert (await asking).answer.content == "Hi"
    assert (await idle).status == 200
    assert await reader.read() == b""
    writer.close()
    assert not await proxy.sheds()


async def test_idle_gives_up_and_refuses_nonsense(start, session):
    proxy = await start(admin_listen="127.0.0.1:0", timeouts={"drain": 0.05})
    for after, status in (("1m", 503), ("soon", 400), ("1ms", 200)):
        async with session.get(f"{proxy.server.admin_url}/idle?after={after}") as answer:
            assert answer.status == status
    assert (await proxy.call("GET", "/idle")).status == 404


async def test_a_models_own_status_routes_and_metrics_stay_available(start, backend, monkeypatch):
    monkeypatch.setenv("SAMESTREAM_STATUS_ROUTES", "/health, /version,/metrics")
    backend.pages |= {"/version": {"version": "1"}, "/health": 503, "/metrics": b"vllm:num_requests_waiting 3.0"}
    proxy = await start(
        main={"api_key": "sk-own", "max_concurrency": 1}, auth={"keys": ["k"]}, admin_listen="127.0.0.1:0"
    )
    assert (await proxy.call("GET", "/version")).json == {"version": "1"}
    assert [(await proxy.call(method, "/health")).status for method in ("GET", "HEAD", "POST")] == [503, 503, 401]
    scraped = (await proxy.call("GET", "/metrics")).data
    assert scraped.startswith(b"vllm:num_requests_waiting 3.0\n# HELP") and b"samestream_build_info" in scraped
    assert [one.path for one in backend.gets if "authorization" in one.headers] == ["/v1/models"]
    assert await proxy.metric("requests_total") == 1  # the refused POST
    await backend.stop()
    assert (await proxy.call("GET", "/metrics")).status == 502  # so that Prometheus still sees the model as down
    async with proxy.session.get(f"{proxy.server.admin_url}/metrics") as own:
        assert own.status == 200
