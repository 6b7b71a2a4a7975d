"""What all exchanges share: the rules, the backends, the journal and the metrics."""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from samestream.config.load import Setup
from samestream.config.schema import Settings
from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.dialects.dialect import Dialect
from samestream.exchange.client import Incoming
from samestream.journal.store import Store
from samestream.journal.writer import Writer
from samestream.metrics import Metrics
from samestream.policy.plan import Policy
from samestream.upstream.backend import Backend

_RECORD_OVERHEAD = 4096  # bytes of memory, roughly


class Gateway:
    def __init__(self, setup: Setup) -> None:
        self.config = config = setup.config
        self.common = setup.packs.common
        self.policy = Policy(setup)
        self.metrics = Metrics()
        dialects = {name: Dialect(pack, self.common) for name, pack in setup.packs.dialects.items()}
        self.backends = {name: Backend(name, own, config, dialects) for name, own in config.backends.items()}
        # Two, since each may hold a picture of hundreds of megabytes.
        self.image_threads = ThreadPoolExecutor(2, "images")
        self.writer: Writer | None = None
        if config.journal.url:
            store = Store.open(config.journal.url, create=True)
            store.check_writable()
            self.writer = writer = Writer(store, config.journal, self.metrics.journal_dropped.inc)
            self.metrics.watch("journal_healthy", "Whether commits succeed in time.", lambda: writer.healthy)
            self.metrics.watch("journal_backlog_bytes", "What waits to be written.", lambda: writer.backlog)

    def greet_backends(self) -> None:
        """Looks at each backend early, so that the first request need not."""
        for backend in self.backends.values():
            backend.in_background(backend.list_models({}) if backend.dialect else backend.identify({}))

    async def close(self) -> None:
        self.image_threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.gather(*(backend.close() for backend in self.backends.values()))
        if self.writer:
            await self.writer.close()

    async def backend_for(self, settings: Settings, model: str | None, client: Mapping[str, str]) -> Backend:
        backends = list(self.backends.values())
        if settings.backend or len(backends) == 1:
            return self.backends[settings.backend] if settings.backend else backends[0]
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

    def open_record(self, incoming: Incoming) -> Record:
        if self.writer and not self.writer.healthy and self.config.journal.on_error == "refuse":
            message = "the journal cannot be written, and journal.on_error is `refuse`"
            raise ApiError(503, message, "journal_unavailable", retry_after="1")
        run = incoming.headers.get("x-samestream-run", "")[:200]
        return Record(secrets.token_hex(12), time.time(), incoming.path, request_id=incoming.request_id, run=run)

    def close_record(self, record: Record, model: str, size: int, keep: bool = True) -> bool:
        """Reports an exchange that has ended, and hands it to the journal. Returns whether that took it."""
        backend = self.backends.get(record.backend)
        self.metrics.observe(record, model if backend and model in backend.cards else "other")
        log(
            logging.WARNING if record.error or record.flags else logging.INFO,
            "exchange",
            id=record.id,
            request_id=record.request_id,
            path=record.path,
            model=record.model[:200],
            backend=record.backend,
            outcome=record.outcome,
            status=record.status,
            code=record.error and record.error["code"],
            seconds=record.timings["total"],
            repairs=record.repairs,
            flags=record.flags,
            advice=record.advice,
        )
        return bool(keep and self.writer and self.writer.submit(record, size + _RECORD_OVERHEAD))
