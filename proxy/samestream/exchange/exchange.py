"""One generation request, from its body to its record."""

import asyncio
import time
import zlib
from collections.abc import Iterable
from urllib.parse import quote

from samestream.apis.base import Api, read_body
from samestream.core import jsonio
from samestream.core.answer import answer_hash, gather
from samestream.core.errors import ApiError, internal_error
from samestream.core.events import Ending
from samestream.core.request import Request
from samestream.exchange.client import Incoming, Outlet
from samestream.exchange.delivery import EVENT_STREAM, Delivery
from samestream.exchange.gateway import Gateway
from samestream.exchange.sourcing import Sourcing

_PREVIEW = 80


class Exchange:
    def __init__(self, gateway: Gateway, api: Api, incoming: Incoming, outlet: Outlet) -> None:
        """Raises ApiError for a request that is too malformed to become an exchange."""
        self._arrived = time.monotonic()
        self._gateway = gateway
        self._api = api
        self._incoming = incoming
        self._outlet = outlet
        body = read_body(incoming.body, gateway.config.limits.json_depth)
        asked = api.parse(body)
        self._plan = plan = gateway.policy.plan(asked, incoming.path, incoming.headers)
        self.record = record = gateway.open_record(incoming)
        record.request, record.model, record.preview = body, asked.model, _preview(asked)
        record.rules, record.sampling = list(plan.rules), plan.request.sampling
        if plan.rules:
            record.ruled, record.text_rules = plan.ruled_values(), plan.text_settings()
        self._encoder = api.encoder(asked, record.id, int(record.started))
        self._sourcing = Sourcing(gateway, plan, incoming, record, self._arrived)

    async def run(self) -> None:
        try:
            await self._sourcing.open()
            source, keep_alive = self._sourcing.source, self._gateway.config.timeouts.keep_alive
            delivery = Delivery(
                source, self._encoder, self._outlet, self._plan.request.stream, keep_alive, self._set_headers
            )
            await delivery.run()
            ending = source.ending or Ending()
        except (asyncio.CancelledError, ConnectionError):
            self._close_record(None)
            raise
        except Exception as error:
            ending = Ending(error=error if isinstance(error, ApiError) else internal_error())
        if not self._outlet.begun:
            self._set_headers()
        # A client that sees an answer end can rely on finding it in the journal.
        if self._close_record(ending) and self._gateway.writer:
            await self._gateway.writer.committed(self.record)
        await self._send_ending(ending)

    def _set_headers(self) -> None:
        """As late as possible: a retry can change the backend."""
        record = self.record
        self._sourcing.source.introduce(record)
        headers = {
            "x-samestream-backend": _names([record.backend]),
            "x-samestream-fallback": _names([record.backend]) if record.fallback_from else "",
            "x-samestream-id": record.id,
            "x-samestream-source": record.source,
            "x-samestream-recording": record.recording,
            "x-samestream-dialect": _names([record.dialect]),
            "x-samestream-fingerprint": record.fingerprint,
            "x-samestream-injected": _names(record.injected),
            "x-samestream-ignored": _names(record.ignored),
            "x-samestream-truncated": _names(f"{key}={value}" for key, value in (record.truncated or {}).items()),
        }
        self._outlet.headers |= {name: value for name, value in headers.items() if value}

    def _close_record(self, ending: Ending | None) -> bool:
        """Without an ending, the client has left."""
        record, sourcing, source = self.record, self._sourcing, self._sourcing.source
        settled = sourcing.close(ended=ending is not None and ending is source.ending)
        record.timings["total"] = round(time.monotonic() - self._arrived, 6)
        if source.first_output:  # one who joins a shared answer gets what there is at once
            record.timings["first_output"] = round(max(source.first_output - self._arrived, 0), 6)
        record.deltas = source.deltas + (ending.finishes if ending else [])
        record.usage = ending.usage if ending else None
        choices = gather(record.deltas)
        record.response = self._encoder.whole(choices, record.usage) if choices else None
        if not ending:
            record.outcome, record.status = "cancelled", 499
        elif ending.error:
            record.outcome, record.error = "error", ending.error.to_json()
            record.status = 200 if self._outlet.begun else ending.error.status
        elif record.source == "live" and sourcing.repeatable:
            weights = zlib.crc32(f"{record.backend}\0{record.revision}".encode())
            record.answer_hash = f"{weights:x}:{answer_hash(choices)}"
        if record.source == "journal":
            record.deltas = None  # the recording has them
        self._gateway.report(record, self._plan.request.model)
        return self._gateway.keep(record, 3 * len(self._incoming.body) + 4 * source.size, settled)

    async def _send_ending(self, ending: Ending) -> None:
        outlet, answer = self._outlet, self.record.response
        if ending.error and not outlet.begun:
            # Text that came before the failure has no other way to a client that does not stream.
            ending.error.partial = answer
            await outlet.refuse(ending.error)
        elif self._plan.request.stream:
            if not outlet.begun:
                await outlet.begin(200, EVENT_STREAM)
            await outlet.end(self._encoder.end(ending))
        else:
            await outlet.reply(200, "application/json", jsonio.dumps(answer))


def _names(names: Iterable[str]) -> str:
    """Clients choose these names, so they are made safe for a header."""
    listed = ",".join(names)
    return listed if listed.isascii() and listed.isprintable() and len(listed) < 2000 else quote(listed, ",")[:2000]


def _preview(request: Request) -> str:
    last = request.params["messages"][-1].get("content") if request.kind == "chat" else request.prompts[0]
    if isinstance(last, list):
        last = next((part["text"] for part in last if isinstance(part, dict) and "text" in part), "")
    return last[:_PREVIEW] if isinstance(last, str) else ""
