"""One generation request, from its body to its record."""

import asyncio
import functools
import time
import zlib
from collections.abc import Awaitable, Iterable
from urllib.parse import quote

from samestream.apis.base import Api, Encoder
from samestream.apis.openai import BY_KIND
from samestream.core import jsonio
from samestream.core.answer import answer_hash, gather
from samestream.core.errors import ApiError, internal_error
from samestream.core.events import Delta, Ending
from samestream.exchange.client import Incoming, Outlet
from samestream.exchange.delivery import EVENT_STREAM, Delivery, Wait
from samestream.exchange.gateway import Gateway
from samestream.exchange.intake import Intake
from samestream.exchange.sourcing import Sourcing


class Exchange:
    def __init__(self, gateway: Gateway, api: Api, incoming: Incoming, intake: Intake, outlet: Outlet) -> None:
        self._arrived = incoming.arrived
        self._gateway = gateway
        self._api = api
        self._incoming = incoming
        self._intake = intake
        self._outlet = outlet
        self._plan = intake.plan
        self._record = record = intake.record
        record.sampling = intake.plan.request.sampling
        self._encoder = self._encoder_of(api)
        self._choices: list[Delta] = []
        self._sourcing = Sourcing(gateway, intake.plan, incoming, record)

    def _encoder_of(self, api: Api) -> Encoder:
        record = self._record
        return api.encoder(self._intake.asked, record.id, int(record.started), record.request)

    async def run(self) -> None:
        try:
            await self._sourcing.open()
            source = self._sourcing.source
            if self._plan.request.stream:
                keep_alive = self._gateway.config.timeouts.keep_alive
                await Delivery(source, self._encoder, self._outlet, keep_alive, self._introduce).run()
            else:
                await Wait(source, self._gateway.loop).run()
            ending = source.ending or Ending()
            if self._api.translate and ending.finishes:
                objection = self._encoder.objection(gather(source.deltas + ending.finishes))
                ending = Ending(usage=ending.usage, error=objection) if objection else ending
        except (asyncio.CancelledError, ConnectionError):
            self._introduce()
            self._close_record(None)
            raise
        except Exception as error:
            ending = Ending(error=error if isinstance(error, ApiError) else internal_error())
        self._introduce()
        await self._close_record(ending)
        await self._send_ending(ending)

    def _introduce(self) -> None:
        """Tells the record and the headers who answers. As late as possible: a retry can change the backend."""
        record, headers = self._record, self._outlet.headers
        self._sourcing.source.introduce(record)
        if self._intake.ignored:
            record.ignored = list(dict.fromkeys(self._intake.ignored + record.ignored))
        if self._outlet.begun:
            return
        headers["x-samestream-id"], headers["x-samestream-source"] = record.id, record.source
        if record.fingerprint:
            headers["x-samestream-fingerprint"] = record.fingerprint
        headers |= _naming(record.backend, record.dialect, tuple(record.injected))
        if record.ignored:
            headers["x-samestream-ignored"] = _names(record.ignored)
        if record.recording:
            headers["x-samestream-recording"] = record.recording
        if record.fallback_from:
            headers["x-samestream-fallback"] = _names([record.backend])
        if record.truncated:
            headers["x-samestream-truncated"] = _names(f"{key}={value}" for key, value in record.truncated.items())

    def _close_record(self, ending: Ending | None) -> Awaitable[None]:
        """Without an ending, the client has left."""
        record, sourcing, source = self._record, self._sourcing, self._sourcing.source
        settled = sourcing.close(ended=ending is not None and ending is source.ending)
        record.timings["total"] = round((time.monotonic() - self._arrived) * 1e6) / 1e6
        if source.first_output:  # one who joins a shared answer gets what there is at once
            record.timings["first_output"] = round(max(source.first_output - self._arrived, 0) * 1e6) / 1e6
        record.deltas = source.deltas + (ending.finishes if ending else [])
        record.usage = ending.usage if ending else None
        if choices := gather(record.deltas):
            plain = self._encoder_of(BY_KIND[self._api.kind]) if self._api.translate else self._encoder
            self._choices, record.response = choices, plain.whole(choices, record.usage)
        if not ending:
            record.outcome, record.status = "cancelled", 499
        elif ending.error:
            record.outcome, record.error = "error", ending.error.to_json()
            record.status = 200 if self._outlet.begun else ending.error.status
        elif record.source == "live" and sourcing.repeatable:
            record.answer_hash = f"{_weights(record.backend, record.revision)}:{answer_hash(choices)}"
        if record.source == "journal":
            record.deltas = None  # the recording has them
        self._gateway.report(record, self._plan.request.model)
        if self._api.refers_to and self._gateway.earlier and not self._gateway.writer:
            self._gateway.earlier.remember(record)
        return self._gateway.keep(record, 3 * len(self._incoming.body) + 4 * source.size, settled)

    def _send_ending(self, ending: Ending) -> Awaitable[None]:
        outlet = self._outlet
        if ending.error and not outlet.begun:
            # Text that came before the failure has no other way to a client that does not stream.
            ending.error.partial = self._whole()
            return outlet.refuse(ending.error)
        if not self._plan.request.stream:
            return outlet.reply(200, "application/json", jsonio.dumps(self._whole()))
        if not outlet.begun:
            outlet.begin(200, EVENT_STREAM)
        return outlet.end(self._encoder.end(ending))

    def _whole(self) -> jsonio.Object | None:
        if self._api.translate and self._choices:
            return self._encoder.whole(self._choices, self._record.usage)
        return self._record.response or None


@functools.lru_cache(256)
def _weights(backend: str, revision: str) -> str:
    return format(zlib.crc32(f"{backend}\0{revision}".encode()), "x")


@functools.lru_cache(256)
def _naming(backend: str, dialect: str, injected: tuple[str, ...]) -> dict[str, str]:
    named = {"backend": [backend], "dialect": [dialect], "injected": list(injected)}
    return {f"x-samestream-{kind}": value for kind, names in named.items() if (value := _names(names))}


def _names(names: Iterable[str]) -> str:
    """Clients choose these names, so they are made safe for a header."""
    listed = ",".join(names)
    return listed if listed.isascii() and listed.isprintable() and len(listed) < 2000 else quote(listed, ",")[:2000]
