"""Loads the configuration again on SIGHUP, and when one of its files changes."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from samestream.config.load import Setup
from samestream.core.errors import UsageError
from samestream.core.log import log
from samestream.server.access import refuse_open_relay
from samestream.server.app import App

_POLL_SECONDS = 0.5
_NEEDS_RESTART = ("host", "port", "admin_listen", "mode", "pin", "journal")


def _state(setup: Setup) -> list[object]:
    """Follows links, since Kubernetes updates a ConfigMap or a Secret by swapping one."""
    places = [*filter(None, [setup.path]), *setup.config.files()]
    states: list[object] = []
    for path in (file for place in places for file in (sorted(place.glob("*.y*ml")) if place.is_dir() else [place])):
        states.append(_file_state(path))
    return states


def _file_state(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


async def keep_current(app: App, setup: Setup, load: Callable[[], Setup]) -> None:
    asked = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
    loaded = seen = _state(setup)
    while True:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asked.wait(), _POLL_SECONDS)
        # Only a file that has held still for one look: an editor may be halfway through writing it.
        before, seen = seen, _state(setup)
        if asked.is_set() or (seen != loaded and seen == before):
            asked.clear()
            loaded, earlier = seen, setup
            setup = await _reload(app, setup, load)
            if setup.config.files() != earlier.config.files():
                loaded = seen = _state(setup)


async def _reload(app: App, old: Setup, load: Callable[[], Setup]) -> Setup:
    try:
        new = await asyncio.to_thread(load)
        fixed = {name: getattr(old.config, name) for name in _NEEDS_RESTART}
        changed = [name for name, value in fixed.items() if getattr(new.config, name) != value]
        new = replace(new, config=new.config.model_copy(update=fixed))
        refuse_open_relay(new.config)
        app.reconfigure(new)
    except UsageError as error:
        app.gateway.metrics.reloaded(False)
        log(logging.ERROR, "the new configuration is refused, and the old one stays", reason=str(error))
        return old
    app.gateway.metrics.reloaded(True)
    log(logging.WARNING if changed else logging.INFO, "configuration reloaded", needs_restart=changed)
    return new
