"""The parent of several workers. It owns the ports, starts the workers again, and passes signals on."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence

from samestream.config.schema import Config
from samestream.core.errors import UsageError
from samestream.core.log import log
from samestream.server.access import refuse_open_relay
from samestream.server.listener import BACKLOG, cannot_listen, url_of
from samestream.server.worker import LOOPBACK, VARIABLE, Worker, ask

_RESTART_SECONDS = 1


class Supervisor:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._processes: dict[int, asyncio.subprocess.Process] = {}
        self._stopping = asyncio.Event()

    async def run(self, config: Config) -> int:
        """Returns the exit status."""
        refuse_open_relay(config)
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self._pass_on, number)
        with contextlib.ExitStack() as stack:
            own = [stack.enter_context(_bound(LOOPBACK, 0)) for _ in range(config.workers)]
            listener = stack.enter_context(_bound(config.host, config.port))
            admin = stack.enter_context(_bound(*config.admin_listen)) if config.admin_listen else None
            lifeline, _ = os.pipe()
            ports = [one.getsockname()[1] for one in own]
            shared = (listener.fileno(), admin.fileno() if admin else None, lifeline)
            workers = [Worker(number, ports, one.fileno(), *shared) for number, one in enumerate(own)]
            # The first one alone, so that a mistake in the configuration is reported once.
            if status := await self._start(workers[0]) or max(await asyncio.gather(*map(self._start, workers[1:]))):
                self._pass_on(signal.SIGTERM)
            else:
                url = url_of(config.host, listener, bool(config.tls))
                admin_url = url_of(config.admin_listen[0], admin, False) if admin and config.admin_listen else None
                message = f"listening: set your client's base_url to {url}/v1"
                log(logging.INFO, message, mode=config.mode, admin=admin_url, workers=config.workers)
            await asyncio.gather(*map(self._keep_running, workers))
        return status

    async def _start(self, worker: Worker) -> int:
        """Returns 0 once it serves, or else its exit status."""
        if self._stopping.is_set():
            return 0
        inherited = (worker.own_listener, worker.listener, worker.admin_listener, worker.lifeline)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "samestream", *self._arguments),
            env=os.environ | {VARIABLE: worker.to_variable()},
            pass_fds=[one for one in inherited if one is not None],
            start_new_session=True,  # or Ctrl-C would reach it twice
        )
        self._processes[worker.number] = process
        if self._stopping.is_set():
            process.terminate()
        signs = [
            asyncio.create_task(process.wait()),
            asyncio.create_task(ask(worker.ports[worker.number], "/readyz", None)),
        ]
        await asyncio.wait(signs, return_when=asyncio.FIRST_COMPLETED)
        for sign in signs:
            sign.cancel()
        return 0 if process.returncode is None or self._stopping.is_set() else abs(process.returncode) or 1

    async def _keep_running(self, worker: Worker) -> None:
        while process := self._processes.get(worker.number):
            status = await process.wait()
            del self._processes[worker.number]
            if not self._stopping.is_set():
                log(logging.ERROR, "a worker has ended, and is started again", worker=worker.number, status=status)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), _RESTART_SECONDS)
                await self._start(worker)

    def _pass_on(self, number: int) -> None:
        if number != signal.SIGHUP:
            self._stopping.set()
        for process in self._processes.values():
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(number)


def _bound(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise cannot_listen(host, port, error) from None


def check_workers(config: Config) -> None:
    """Raises UsageError if several workers would not act as one."""
    if config.workers == 1:
        return
    if config.mode == "offline":
        raise UsageError("offline mode gives a request's recordings in their order, so it needs `workers: 1`")
    limits = [one.max_concurrency for one in config.backends.values()]
    limits += [
        one.max_concurrency or one.requests_per_minute or one.tokens_per_minute for one in config.auth.keys.values()
    ]
    if any(limits) and not config.journal.url:
        raise UsageError("workers share their limits through the journal; turn it on, if need be with `bodies: false`")
