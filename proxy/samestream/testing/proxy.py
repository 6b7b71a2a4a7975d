"""The proxy that serves a whole pytest run, on a thread of its own so that sync and async clients can both call it."""

import asyncio
import contextlib
import os
import re
import threading
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from samestream.config.load import Setup, load_setup
from samestream.config.schema import Auth, Rule
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, UsageError
from samestream.journal.opening import open_store
from samestream.journal.privacy import REDACTED
from samestream.journal.selection import Selection
from samestream.server.lifecycle import running
from samestream.testing.playback import Playback
from samestream.testing.recordings import read_recordings, save_recordings

Value = TypeVar("Value")
_KEEP_ALL = {"bodies": True, "commit_timeout": 60, "max_age": None, "max_size": None}
_LAST_SECONDS = 5  # for requests that a test has left running


def _setup(config: str | None, upstream: str | None, journal: Path) -> Setup:
    """Only the settings that affect requests and answers are taken from the user's configuration."""
    setup = load_setup({"config": config, "upstream": upstream, "mode": "live", "journal": str(journal)})
    key = os.environ.get("SAMESTREAM_API_KEY", "")
    backends = {
        name: own.model_copy(update={"api_key": own.api_key or key, "baseline": None})
        for name, own in setup.config.backends.items()
    }
    # A recording holds a picture as the client sent it.
    unwanted: dict[str, Any] = {"shadow": None} if upstream else {"shadow": None, "backend": None, "images": None}
    rules = [rule.model_copy(update=unwanted) for rule in setup.config.rules]
    # Else no request would match its redacted recording.
    if redacted := [pattern.pattern for pattern in setup.config.journal.redact]:
        rules.append(Rule.model_validate({"ignore": [*redacted, re.escape(REDACTED)]}))
    changes = {
        "mode": "live" if upstream else "offline",
        "backends": backends,
        "rules": rules,
        "journal": setup.config.journal.model_copy(update=_KEEP_ALL),
    }
    listening = {"host": "127.0.0.1", "port": 0, "admin_listen": None, "tls": None, "auth": Auth()}
    return setup._replace(
        config=setup.config.model_copy(update=changes | listening), baselines={}, repeats_answers=True
    )


class TestProxy:
    __test__ = False

    def __init__(self, config: str | None, upstream: str | None, folder: Path) -> None:
        self.recording = bool(upstream)
        # For playback the journal is an empty export, which is never written.
        self._journal = folder / ("journal.db" if upstream else "none.jsonl")
        self._journal.touch()
        self._playback = Playback(Path(), [])
        self._loop = uvloop.new_event_loop()
        self._stack = contextlib.AsyncExitStack()
        self._stack.push_async_callback(lambda: self._playback.close())
        self._thread = threading.Thread(target=self._loop.run_forever, name="samestream", daemon=True)
        self._thread.start()
        try:
            self._run(self._start(_setup(config, upstream, self._journal)))
        except BaseException:
            self.close()
            raise

    def _run(self, work: Coroutine[Any, Any, Value]) -> Value:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, setup: Setup) -> None:
        proxy = await self._stack.enter_async_context(running(setup))
        self.url = proxy.url
        self._app = proxy.app
        self._app.gateway.logs_exchanges = False  # keeps log lines out of the user's `caplog`
        # Tests stop and move the wall clock, and a recording's requests are chosen and ordered by their times.
        offset = time.time() - monotonic()
        self._app.gateway.wall_clock = lambda: offset + monotonic()
        if not self.recording:
            self._app.gateway.offline = self._playback
            return
        self._store = self._stack.enter_context(contextlib.closing(open_store(str(self._journal))))
        for backend in self._app.gateway.backends.values():
            try:
                await backend.get("/v1/models", {})
            except ApiError as error:
                raise UsageError(f"{error.message}; no recording was changed") from None

    def begin(self, file: Path) -> str | None:
        """Starts a test. Returns the problem if its file cannot be read."""
        self._file, self._began = file, self._app.gateway.wall_clock()
        if self.recording:
            self._seen = self._store.last_seq()
            self._app.gateway.recorded_models = None
            return None
        try:
            recordings = read_recordings(file, self._app.gateway.policy)
        except UsageError as error:
            return str(error)
        finished = self._playback
        self._playback = self._app.gateway.offline = Playback(file, recordings)
        self._run(finished.close())
        return None

    def end(self) -> None:
        self._unfinished = False
        try:
            self._run(asyncio.wait_for(self._until_recorded(), _LAST_SECONDS))
        except TimeoutError:
            self._unfinished = True
        if self.recording:  # now, because the last test is saved after the proxy has closed
            own = self._store.select(Selection(since=self._began), True, after=self._seen)
            self._records = sorted(own, key=lambda one: one.started)

    async def _until_recorded(self) -> None:
        await self._app.traffic.until_idle()
        if writer := self._app.gateway.writer:  # a client that hung up has not waited for the commit
            await writer.until_written()

    def take_misses(self) -> list[str]:
        misses = self._playback.misses
        self._playback.misses = []
        return misses

    def save(self) -> list[str]:
        """Writes the recordings of a test that has passed. Returns the problem if that cannot be done."""
        if self.recording and self._unfinished:
            return [f"{self._file} was left as it is: a request was still running {_LAST_SECONDS} s after the test"]
        if self.recording:
            try:
                save_recordings(self._file, self._records, self._app.gateway.policy.rulebook, self._app.gateway.common)
            except (UsageError, OSError) as error:
                return [f"{self._file} was left as it is: {error}"]
        return []

    def close(self) -> None:
        self._run(self._stack.aclose())
        self._run(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
