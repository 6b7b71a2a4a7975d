"""What all exchanges share: the rules, the backends, the journal and the metrics."""

import asyncio
import copy
import functools
import hmac
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from samestream.config.load import Setup
from samestream.core.errors import ApiError, UsageError, unavailable
from samestream.core.log import log
from samestream.core.tasks import Tasks
from samestream.core.text import one_line
from samestream.dialects.registry import dialect_named
from samestream.exchange.quota import Quota
from samestream.exchange.sharing import SharedAnswer
from samestream.journal.database import IfOlder
from samestream.journal.opening import is_export, open_store
from samestream.journal.reading.history import PastExchanges
from samestream.journal.reading.offline import Offline
from samestream.journal.reading.reader import OptionalReads, Pins, Reader
from samestream.journal.reading.runs import Run
from samestream.journal.reading.thoughts import Thoughts
from samestream.journal.storage.migrations import update_fingerprints
from samestream.journal.storage.store import Store
from samestream.journal.writer import Writer
from samestream.policy.files import FileReader
from samestream.policy.plan import Plan, Policy
from samestream.policy.rulebook import KEY_NAME
from samestream.telemetry.metrics import Metrics
from samestream.upstream.backend import Backend
from samestream.upstream.places import Places
from samestream.upstream.pool import Lineage
from samestream.upstream.router import Router

if TYPE_CHECKING:
    from samestream.telemetry.traces import Traces

_ABORT_SECONDS = 0.25  # at shutdown, the time for abort requests to reach their servers


@functools.lru_cache(1)
def _keyed_hash(secret: bytes) -> hmac.HMAC:
    """Setting one up costs several times as much as copying it."""
    return hmac.new(secret, digestmod="sha256")


class Gateway:
    def __init__(self, setup: Setup, if_older: IfOlder = "upgrade") -> None:
        """`if_older` is for a journal of an older format."""
        self.metrics = Metrics()
        self.tasks = Tasks()
        self.backends: dict[str, Backend] = {}
        self.places = Places()
        self.shared_answers: dict[str, SharedAnswer] = {}  # in pin mode, by pin key
        self.logs_exchanges = True
        self.wall_clock: Callable[[], float] = time.time
        self.quotas: dict[str, Quota] = {}  # by key name; every reload keeps them
        self.traces: Traces | None = None
        self.writer: Writer | None = None
        self.pins: Pins | None = None
        self.offline: Offline | None = None
        self.history: PastExchanges | None = None
        self.recorded_models: list[str] | None = None  # the model list that was recorded last
        self.new_reader: Callable[[], Reader] | None = None  # on a connection of its own
        self.run: Run | None = None  # set by the commands that resume a run
        self.parent_reads: OptionalReads | None = None
        self._reader: Reader | None = None
        # Only two threads, because each may hold a picture of hundreds of megabytes.
        self._image_threads = ThreadPoolExecutor(2, "images")
        self._configure(setup)
        if setup.config.journal.url:
            self._open_journal(setup.config.journal.url, if_older)
        self.thoughts = Thoughts(self._reader)
        self.files = FileReader()

    def _configure(self, setup: Setup) -> None:
        self.setup = setup
        self.config = config = setup.config
        if not config.backends and config.mode != "offline":
            raise UsageError("there is no backend: give --upstream URL, or `backends` in a --config file")
        self.common = setup.packs.common
        self.policy = Policy(setup)
        forwarded = {name for own in config.backends.values() for name in own.forward_headers}
        self._answer_headers = sorted(forwarded - self.common.bookkeeping_headers)
        dialects = {name: dialect_named(name, setup.packs) for name in setup.packs.dialects}
        # An unchanged backend keeps its connections, its queue, and its detected dialect and models.
        before = self.backends
        self.backends = {}
        for name, own in ({} if config.mode == "offline" else config.backends).items():
            unchanged = name in before and before[name].config == own
            lineage = before[name].pool.lineage if name in before else Lineage(self.places)
            self.backends[name] = before[name] if unchanged else Backend(name, own, self.tasks, lineage)
        self.router = Router(self.backends, config.shadow_only())
        # Nothing can fail from here on, so a refused reload changes nothing.
        for name, backend in self.backends.items():
            backend.configure(setup, dialects)
            has_twin = any(
                one is not backend and {*one.config.url} & {*backend.config.url} for one in self.backends.values()
            )
            backend.pool.lineage.suffix = f" as {name}" if has_twin else ""
            self.metrics.expect(name, shadow=any(rule.shadow and rule.shadow.backend == name for rule in config.rules))
        for name, backend in before.items():
            if self.backends.get(name) is not backend:
                backend.stop_checks()
            if name not in self.backends:
                backend.pool.stop_holding()
        for name in config.auth.keys.keys() - self.quotas.keys():
            self.quotas[name] = Quota(name, self.places)
            self.metrics.expect_key(name)
        for name, quota in self.quotas.items():
            quota.configure(config.auth.keys.get(name))
        if self.writer:
            self.writer.configure(config)
        if self.history:
            self.history.config = config
        if self.pins:
            self.pins.config = config

    def reconfigured(self, setup: Setup) -> "Gateway":
        """A new gateway on the same journal and metrics. Running requests keep the old gateway and its rules."""
        successor = copy.copy(self)
        successor._configure(setup)
        successor.start_backends()
        return successor

    def _open_journal(self, where: str, if_older: IfOlder) -> None:
        config = self.config
        metrics = self.metrics
        mode = config.mode
        may_be_down = mode == "live" and config.journal.on_error == "continue" and if_older == "upgrade"
        store = open_store(where, mode != "offline", if_older, may_be_down)
        if not store.database.is_open:
            log(
                logging.ERROR,
                "the journal's database does not answer; exchanges wait for it, up to journal.max_backlog",
            )
        elif not is_export(where):
            store.check_writable()
        if mode != "live":
            update_fingerprints(store, self.policy, self.common)
        if is_export(where):
            self._reader = Reader(store)
        else:
            self._reader = Reader(Store(store.database.another()))
            self.new_reader = lambda: Reader(Store(store.database.another(may_create=False)))
            self.parent_reads = OptionalReads(self._reader, "the journal cannot be read, so sessions may move", pause=5)
            self.pins = Pins(self._reader, config) if mode == "pin" else None
            self.writer = writer = Writer(store, config, metrics.journal_dropped.inc, metrics.committed)
            metrics.watch("journal_healthy", "Whether commits succeed in time.", lambda: writer.healthy)
            metrics.watch("journal_backlog_bytes", "What waits to be written.", lambda: writer.backlog)
            metrics.watch("journal_lag_seconds", "The age of the oldest exchange that waits.", lambda: writer.lag)
            metrics.watch("journal_size_bytes", "The journal's size, at the last pruning.", lambda: writer.stored)
            metrics.watch(
                "journal_filled_by_pins", "Whether pins and imports fill it.", lambda: writer.filled_by_spared
            )
        self.history = PastExchanges(self._reader, config)
        self.offline = Offline(self._reader) if mode == "offline" else None

    async def resume(self, labels: Sequence[str], checks_backend: bool = True) -> Run:
        """From now on, these runs get their recorded answers first. Exchanges without a label get the first one."""
        if not (self._reader and self.writer and self.config.journal.bodies):
            raise UsageError("a run keeps its answers in the journal, so that has to be on, with its bodies")
        backends = self.config.backends if checks_backend else None
        self.run = await Run.open(self._reader, labels, backends)
        return self.run

    def start_backends(self) -> None:
        for backend in self.backends.values():
            backend.start()

    async def close(self) -> None:
        self._image_threads.shutdown(wait=False, cancel_futures=True)
        await self.tasks.stop(_ABORT_SECONDS)
        for backend in self.backends.values():
            backend.pool.close()
        if self.writer:
            await self.writer.close()
        if self._reader:
            await self._reader.close()
        if self.traces:
            await self.traces.close()

    async def with_equal_images(self, plan: Plan) -> Plan:
        rule = plan.settings.images
        if not rule or plan.request.kind != "chat":
            return plan
        messages = plan.request.input
        if not any(type(message.get("content")) is list for message in messages):
            return plan
        from samestream.policy.images import equalize_images  # Pillow is an extra

        work = self._image_threads.submit(equalize_images, messages, rule, self.config.limits.request_body)
        return plan.with_input(await asyncio.wrap_future(work))

    def caller(self, headers: Mapping[str, str]) -> str:
        """A keyed hash of the credential, or nothing without one."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        keys = {token.strip() if scheme.lower() == "bearer" else scheme + token, headers.get("x-api-key", "")} - {""}
        if not keys:
            return ""
        keyed = _keyed_hash(self.writer.secret if self.writer else b"").copy()
        keyed.update("\n".join(sorted(keys)).encode(errors="surrogateescape"))
        return keyed.digest()[:16].hex()

    def answer_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """The forwarded headers that may change an answer, such as one that chooses an adapter."""
        return {name: headers[name] for name in self._answer_headers if name in headers}

    def is_live(self, backend: str) -> bool:
        return backend not in self.config.shadow_only()

    def allows(self, client: Mapping[str, str], model: str) -> bool:
        team = self.config.auth.keys.get(client.get(KEY_NAME, ""))
        return not team or team.allows(model)

    def require_model(self, client: Mapping[str, str], model: str) -> None:
        if not self.allows(client, model):
            which = f"the model `{one_line(model)}`" if model else "a route without naming a `model`"
            raise ApiError(403, f"the key `{client[KEY_NAME]}` may not use {which}", "model_not_allowed", param="model")

    @property
    def refuses_for_journal(self) -> bool:
        return bool(self.writer and not self.writer.healthy and self.config.journal.on_error == "refuse")

    def require_journal(self) -> None:
        if self.refuses_for_journal:
            raise unavailable("the journal cannot be written, and journal.on_error is `refuse`", "journal_unavailable")
