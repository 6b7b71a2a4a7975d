"""What all exchanges share: the rules, the backends, the journal and the metrics."""

import asyncio
import copy
import hmac
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from samestream.config.load import Setup
from samestream.config.schema import Images, Settings
from samestream.core.errors import ApiError, UsageError
from samestream.core.log import Lines
from samestream.core.record import Record, new_id
from samestream.core.request import Request
from samestream.core.text import one_line
from samestream.dialects.protocols import dialect_named
from samestream.exchange.client import Incoming
from samestream.exchange.earlier import Earlier
from samestream.exchange.offline import Offline
from samestream.exchange.pins import Pins
from samestream.exchange.routes import NAMED_PATHS
from samestream.journal.places import is_export, open_store
from samestream.journal.reader import Reader
from samestream.journal.writer import Writer, at_once
from samestream.metrics import Metrics
from samestream.policy.plan import Policy
from samestream.upstream.backend import Backend

_RECORD_OVERHEAD = 4096  # bytes of memory, roughly


class Gateway:
    def __init__(self, setup: Setup) -> None:
        self.loop = asyncio.get_running_loop()  # asking costs a system call
        self.metrics = Metrics()
        self.backends: dict[str, Backend] = {}
        self._configure(setup)
        config = setup.config
        # Two, since each may hold a picture of hundreds of megabytes.
        self._image_threads = ThreadPoolExecutor(2, "images")
        self.writer: Writer | None = None
        self.pins: Pins | None = None
        self.offline: Offline | None = None
        self.earlier: Earlier | None = None
        self._secret = b""
        self._log = Lines(self.loop.call_soon)
        self.listed: list[str] | None = None  # the models in the list that was recorded last
        self._reader: Reader | None = None
        if config.journal.url:
            self._open_journal(config.journal.url)

    def _configure(self, setup: Setup) -> None:
        self.config = config = setup.config
        if not config.backends and config.mode != "offline":
            raise UsageError("there is no backend: give --upstream URL, or `backends` in a --config file")
        self.common = setup.packs.common
        self.policy = Policy(setup)
        dialects = {name: dialect_named(name, setup.packs) for name in setup.packs.dialects}
        earlier, self.backends = self.backends, {}
        for name, own in ({} if config.mode == "offline" else config.backends).items():
            self.metrics.expect(name)
            # An unchanged backend keeps its connections, its queue and what is known of it.
            if name in earlier and earlier[name].config == own:
                self.backends[name] = earlier[name]
                earlier[name].adopt(config, dialects)
            else:
                self.backends[name] = Backend(name, own, config, dialects)
        for name, backend in earlier.items():
            if self.backends.get(name) is not backend:
                backend.retire()

    def reconfigured(self, setup: Setup) -> "Gateway":
        """Another gateway on the same journal and metrics. Requests under way keep this one, and so their rules."""
        successor = copy.copy(self)
        successor._configure(setup)
        successor.greet_backends()
        return successor

    def _open_journal(self, where: str) -> None:
        config, metrics, mode = self.config, self.metrics, self.config.mode
        store = open_store(where, create=mode != "offline")
        if is_export(where):
            self._reader = Reader(store)
        else:
            store.check_writable()
            self._secret = store.secret()
            self._reader = Reader(open_store(where))
            self.pins = Pins(self._reader, config, self.common) if mode == "pin" else None
            self.writer = writer = Writer(store, config, metrics.journal_dropped, metrics.drift)
            metrics.watch("journal_healthy", "Whether commits succeed in time.", lambda: writer.healthy)
            metrics.watch("journal_backlog_bytes", "What waits to be written.", lambda: writer.backlog)
            metrics.watch("journal_lag_seconds", "The age of the oldest exchange that waits.", lambda: writer.lag)
            metrics.watch("journal_size_bytes", "The journal's size, measured each minute.", lambda: writer.stored)
        self.earlier = Earlier(self._reader, config)
        if mode == "offline":
            self.offline = Offline(self._reader)

    def greet_backends(self) -> None:
        for backend in self.backends.values():
            backend.start()

    async def close(self) -> None:
        self._image_threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.gather(*(backend.close() for backend in self.backends.values()))
        if self.writer:
            await self.writer.close()
        if self._reader:
            await self._reader.close()

    async def backend_for(self, settings: Settings, model: str | None, client: Mapping[str, str]) -> Backend:
        if settings.backend or len(self.backends) == 1:
            return self.backends[settings.backend or next(iter(self.backends))]
        backends = list(self.backends.values())
        if model is None:
            raise ApiError(400, "there are several backends, so the request must name a `model`", "invalid_request")
        failures: list[object] = []
        if not any(model in backend.cards for backend in backends):
            listings = [backend.in_background(backend.list_models(client)) for backend in backends]
            for listing in asyncio.as_completed(listings):
                try:
                    await listing
                except ApiError as error:
                    failures.append(error.message)
                if any(model in backend.cards for backend in backends):
                    break
        for backend in backends:
            if model in backend.cards:
                return backend
        message = f"no backend lists the model `{one_line(model)}`" + "".join(f"; {one}" for one in failures)
        raise ApiError(404, message, "model_not_found", param="model")

    async def equalize_images(self, request: Request, rule: Images) -> None:
        from samestream.policy.images import equalize_images  # Pillow is an extra

        messages, most = request.params["messages"] if request.kind == "chat" else [], self.config.limits.request_body
        if any(type(message.get("content")) is list for message in messages):
            work = self._image_threads.submit(equalize_images, messages, rule, most)
            request.params["messages"] = await asyncio.wrap_future(work)

    def caller(self, headers: Mapping[str, str]) -> str:
        """A keyed hash of the credential, or nothing without one."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        keys = {token.strip() if scheme.lower() == "bearer" else scheme + token, headers.get("x-api-key", "")} - {""}
        given = "\n".join(sorted(keys)).encode(errors="surrogateescape")
        return hmac.digest(self._secret, given, "sha256")[:16].hex() if keys else ""

    @property
    def refuses_for_journal(self) -> bool:
        return bool(self.writer and not self.writer.healthy and self.config.journal.on_error == "refuse")

    def open_record(self, incoming: Incoming) -> Record:
        if self.refuses_for_journal:
            message = "the journal cannot be written, and journal.on_error is `refuse`"
            raise ApiError(503, message, "journal_unavailable", retry_after="1")
        run = incoming.headers.get("x-samestream-run", "")[:200]
        return Record(
            new_id(), time.time(), incoming.path, request_id=incoming.request_id, run=run, key_name=incoming.key_name
        )

    def report(self, record: Record, model: str) -> None:
        """Counts and logs an exchange that has ended. `model` is the backend's name for it."""
        backend = self.backends.get(record.backend)
        confirmed = model if backend and model in backend.cards else "other"
        route = record.path if record.sampling or record.path in NAMED_PATHS else "passthrough"
        self.metrics.observe(record, route, confirmed, backend.name if backend else "none")
        if self.offline or (self.pins and record.sampling):
            self.metrics.looked_up(bool(record.recording) if self.offline else record.source == "journal")
        fields = {
            "id": record.id,
            "request_id": record.request_id,
            "key": record.key_name,
            "path": record.path,
            "model": record.model[:200],
            "backend": record.backend,
            "retries": record.retries,
            "source": record.source,
            "outcome": record.outcome,
            "status": record.status,
            "code": record.error and record.error["code"],
            "seconds": record.timings["total"],
            "repairs": record.repairs,
            "flags": record.flags,
            "advice": record.advice,
        }
        self._log.add(logging.WARNING if record.error or record.flags else logging.INFO, "exchange", fields)

    def keep(self, record: Record, size: int, settled: Callable[[bool], None] | None = None) -> Awaitable[None]:
        """Hands a record to the journal. Await the result before an answer ends, so that a client who sees the end
        can rely on finding it there.
        """
        return self.writer.submit(record, size + _RECORD_OVERHEAD, settled) if self.writer else at_once()
