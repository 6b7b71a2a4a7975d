"""Loads the configuration again on SIGHUP, and when one of its files changes."""

import asyncio
import contextlib
import logging
import signal
import ssl
from collections.abc import Callable
from pathlib import Path

from samestream.config.load import Setup
from samestream.config.schema import Auth, Config
from samestream.core.errors import UsageError, as_api_error
from samestream.core.log import log
from samestream.server.access import refuse_open_relay
from samestream.server.app import App
from samestream.server.listener import renew
from samestream.server.supervisor import check_workers

_POLL_SECONDS = 0.5
_NEEDS_RESTART = ("host", "port", "admin_listen", "workers", "mode", "pin")


class Reloader:
    def __init__(self, app: App, setup: Setup, load: Callable[[], Setup], tls: ssl.SSLContext | None) -> None:
        self._app = app
        self._setup = setup
        self._load = load
        self._tls = tls
        self._loaded = _state(setup)
        self._signalled = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._signalled.set)

    async def watch(self) -> None:
        seen = self._loaded
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._signalled.wait(), _POLL_SECONDS)
            # A file has to be the same at two checks in a row, because an editor may be halfway through writing it.
            before = seen
            seen = _state(self._setup)
            if self._signalled.is_set() or (seen != self._loaded and seen == before):
                self._signalled.clear()
                self._loaded, files = seen, self._setup.config.files()
                whole = await self._reload()
                self._app.gateway.metrics.reloaded(self._renew_certificate() and whole)
                if self._setup.config.files() != files:
                    self._loaded = seen = _state(self._setup)

    def _renew_certificate(self) -> bool:
        """Runs separately from the reload, so that a configuration mistake cannot block the renewal."""
        try:
            if self._tls and self._setup.config.tls:
                renew(self._tls, self._setup.config.tls)
        except UsageError as error:
            log(logging.ERROR, "the new certificate is refused, and the old one stays", reason=str(error))
            return False
        return True

    async def _reload(self) -> bool:
        """Returns whether every change was applied."""
        try:
            wanted = await asyncio.to_thread(self._load)
            config, needs_restart = _applicable(self._setup.config, wanted.config)
            refuse_open_relay(config)
            check_workers(config)
            self._app.reconfigure(setup := wanted._replace(config=config))
        except Exception as error:
            reason = str(error) if isinstance(error, UsageError) else as_api_error(error).message
            log(logging.ERROR, "the new configuration is refused, and the old one stays", reason=reason)
            return False
        self._setup = setup
        log(logging.WARNING if needs_restart else logging.INFO, "configuration reloaded", needs_restart=needs_restart)
        if config.auth.required != wanted.config.auth.required:
            log(logging.ERROR, "`auth.keys` is gone, so no one is let in; set `auth.open: true` to open the proxy")
        return not needs_restart and config.auth.required == wanted.config.auth.required


def _applicable(old: Config, new: Config) -> tuple[Config, list[str]]:
    """Returns the configuration that can apply now, and the changed keys that need a restart."""
    kept = {name: getattr(old, name) for name in _NEEDS_RESTART}
    if bool(old.tls) != bool(new.tls):
        kept |= {"tls": old.tls}
    needs_restart = [name for name, value in kept.items() if getattr(new, name) != value]
    if new.journal.url != old.journal.url:
        needs_restart.append("journal.url")
    kept["journal"] = new.journal.model_copy(update={"url": old.journal.url})
    if old.auth.required and not (new.auth.required or new.auth.open):  # deleting the last key must not open the proxy
        kept["auth"] = Auth(keys={})
    return new.model_copy(update=kept), needs_restart


def _state(setup: Setup) -> list[object]:
    """The state of the watched files.

    Follows symlinks, because Kubernetes updates a ConfigMap or a Secret by swapping a symlink.
    """
    return [_path_state(path) for path in (*filter(None, [setup.path]), *setup.config.files())]


def _path_state(path: Path) -> object:
    try:
        if path.is_dir():
            return [_path_state(file) for file in sorted(path.glob("*.y*ml"))]
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
