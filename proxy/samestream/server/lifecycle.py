"""Starting and stopping the proxy."""

import asyncio
import contextlib
import functools
import logging
import os
import resource
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, NamedTuple

from samestream.config.load import Setup
from samestream.config.schema import JournalConfig
from samestream.config.units import show_seconds, show_size
from samestream.core.errors import UsageError
from samestream.core.log import log
from samestream.exchange.peers import in_step
from samestream.journal.database import describe
from samestream.journal.opening import is_export
from samestream.server.access import refuse_open_relay
from samestream.server.app import App
from samestream.server.listener import listening, server_context
from samestream.server.reload import Reloader
from samestream.server.worker import LOOPBACK, Worker
from samestream.verify.replicas import watch_baselines

if TYPE_CHECKING:
    from samestream.telemetry.traces import Traces


class Running(NamedTuple):
    app: App
    url: str
    admin_url: str | None
    tls: ssl.SSLContext | None


@contextlib.asynccontextmanager
async def running(setup: Setup, worker: Worker | None = None) -> AsyncIterator[Running]:
    config = setup.config
    refuse_open_relay(config)
    tls = server_context(config.tls) if config.tls else None
    async with contextlib.AsyncExitStack() as stack:
        app = App(setup, worker)
        admin_url = None
        stack.push_async_callback(lambda: app.gateway.close())  # a lambda, because a reload replaces the gateway
        await stack.enter_async_context(in_step(lambda: app.gateway))
        stack.push_async_callback(app.traffic.until_idle)  # so that cancelled exchanges are recorded too
        listen = functools.partial(listening, timeouts=lambda: app.gateway.config.timeouts)
        if config.admin_listen:
            admin = listen(
                app.admin_traffic.server,
                *config.admin_listen,
                inherited=_socket(worker.admin_listener if worker else None),
            )
            admin_url = await stack.enter_async_context(admin)
        main = listen(
            app.traffic.server,
            config.host,
            config.port,
            tls=tls,
            inherited=_socket(worker.listener if worker else None),
        )
        url = await stack.enter_async_context(main)
        if worker:
            own = listen(app.worker_traffic.server, LOOPBACK, 0, inherited=_socket(worker.own_listener))
            await stack.enter_async_context(own)
        app.gateway.tasks.keep_running(app.gateway.metrics.sample_loop_lag)
        app.gateway.start_backends()
        app.gateway.tasks.keep_running(lambda: watch_baselines(lambda: app.gateway, lambda: app.baselines))
        yield Running(app, url, admin_url, tls)


def _socket(descriptor: int | None) -> socket.socket | None:
    return None if descriptor is None else socket.socket(fileno=descriptor)


async def interrupted() -> None:
    """Waits for SIGTERM or Ctrl-C."""
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    await stop.wait()


async def serve(setup: Setup, load: Callable[[], Setup], worker: Worker | None = None) -> None:
    traces = _traces()
    _allow_many_sockets()
    stop = asyncio.create_task(interrupted())
    async with running(setup, worker) as proxy:
        app = proxy.app
        tasks = proxy.app.gateway.tasks
        app.gateway.traces = traces
        tasks.keep_running(Reloader(app, setup, load, proxy.tls).watch)
        await asyncio.sleep(0)  # installs the SIGTERM handler before the log says that the proxy is up
        if not (worker and worker.number):
            for backend in app.gateway.backends.values():
                urls = [replica.url for replica in backend.pool.replicas]
                log(logging.INFO, "backend", name=backend.name, url=urls, dialect=backend.config.dialect)
            log(logging.INFO, describe_journal(setup.config.journal))
        if worker:
            worker.end_with_parent()
        else:
            message = f"listening: set your client's base_url to {proxy.url}/v1"
            log(logging.INFO, message, mode=setup.config.mode, admin=proxy.admin_url)
        await stop
        for backend in app.gateway.backends.values():
            backend.pool.stop_holding()
        app.traffic.draining = True
        timeouts = app.gateway.config.timeouts
        log(logging.INFO, "stopping once the running requests have finished; signal again to stop at once")
        again = tasks.start(interrupted())
        if timeouts.drain_delay:
            await asyncio.wait([again], timeout=timeouts.drain_delay)
        app.traffic.closed = True
        idle = tasks.start(app.traffic.until_quiet())
        await asyncio.wait([idle, again], timeout=timeouts.drain, return_when=asyncio.FIRST_COMPLETED)
        again.cancel()


def _traces() -> "Traces | None":
    """Traces are on if OpenTelemetry's standard variables name an exporter or an endpoint."""
    names = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    given = next(filter(None, map(os.environ.get, names)), "none")
    if given == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        from samestream.telemetry.traces import Traces

        return Traces()
    except (ImportError, UsageError, ValueError) as error:  # the variables may be meant for other programs
        reason = "install samestream with its `otel` extra" if isinstance(error, ImportError) else str(error)
        log(logging.WARNING, "OTEL_* variables are set, but no traces are sent", reason=reason)
        return None


def describe_journal(journal: JournalConfig) -> str:
    if not journal.url:
        return "journal: off"
    if is_export(journal.url):
        return f"journal: {journal.url} is an export, which is only read"
    age = f"for {show_seconds(journal.max_age)}" if journal.max_age else "for ever"
    size = f"up to {show_size(journal.max_size)}" if journal.max_size else "at any size"
    return (
        f"journal: {describe(journal.url)} keeps {'prompts and answers' if journal.bodies else 'figures'} {age}, {size}"
    )


def _allow_many_sockets() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard == resource.RLIM_INFINITY else hard, hard))
