"""One generation request, from its body to its record."""

import asyncio
import time
from collections.abc import Iterable
from urllib.parse import quote

from samestream.apis.base import Api, read_body
from samestream.config.schema import Images
from samestream.core import jsonio
from samestream.core.answer import gather
from samestream.core.errors import ApiError, internal_error
from samestream.core.events import Ending
from samestream.core.repair import Flag
from samestream.core.request import Request
from samestream.exchange.client import Incoming, Outlet
from samestream.exchange.delivery import EVENT_STREAM, Delivery
from samestream.exchange.gateway import Gateway
from samestream.exchange.generation import Generation
from samestream.exchange.source import Source
from samestream.exchange.truncation import Truncation
from samestream.policy.fingerprint import canonical, fingerprint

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
        self._record = record = gateway.open_record(incoming)
        record.request, record.model, record.preview = body, asked.model, _preview(asked)
        record.rules, record.sampling = list(plan.rules), plan.request.sampling
        self._encoder = api.encoder(asked, record.id, int(record.started))
        self._source = Source()
        self._delivery: Delivery | None = None

    async def run(self) -> None:
        stream = self._plan.request.stream
        try:
            await self._open_source()
            keep_alive = self._gateway.config.timeouts.keep_alive
            self._set_headers()
            self._delivery = Delivery(self._source, self._encoder, self._outlet, stream, keep_alive)
            await self._delivery.run()
            ending = self._source.ending or Ending()
        except (asyncio.CancelledError, ConnectionError):
            self._close_record(None)
            raise
        except Exception as error:
            self._set_headers()
            ending = Ending(error=error if isinstance(error, ApiError) else internal_error())
        # A client that sees an answer end can rely on finding it in the journal.
        if self._close_record(ending) and self._gateway.writer:
            await self._gateway.writer.committed(self._record)
        await self._send_ending(ending)

    async def _open_source(self) -> None:
        gateway, plan, record, client = self._gateway, self._plan, self._record, self._incoming.headers
        if plan.settings.images and plan.request.kind == "chat":
            await self._equalize_images(plan.settings.images)
        record.fingerprint = fingerprint(canonical(plan.request, plan.settings, gateway.common))
        backend = await gateway.backend_for(plan.settings, plan.request.model, client)
        record.backend = backend.name
        dialect = await backend.identify(client)
        record.dialect = dialect.name
        if plan.request.model not in backend.cards:
            backend.relist_soon(client)
        if plan.settings.truncate:
            await self._truncate(Truncation(plan.settings.truncate, backend, dialect, client))
        self._source = generation = Generation(plan, backend, dialect, client, gateway.config, self._arrived)
        record.injected, record.ignored = generation.outgoing.injected, generation.outgoing.ignored

    async def _equalize_images(self, rule: Images) -> None:
        from samestream.policy.images import equalize_images  # Pillow is an extra

        params, most = self._plan.request.params, self._gateway.config.limits.request_body
        if any(type(message.get("content")) is list for message in params["messages"]):
            work = self._gateway.image_threads.submit(equalize_images, params["messages"], rule, most)
            params["messages"] = await asyncio.wrap_future(work)

    async def _truncate(self, truncation: Truncation) -> None:
        plan, record = self._plan, self._record
        record.truncated = await truncation.apply(plan.request)
        if record.truncated:
            record.flags.append(Flag.truncated_prompt)
            plan.text.echoed = plan.text.echoed and plan.request.prompts

    def _set_headers(self) -> None:
        record = self._record
        headers = {
            "x-samestream-id": record.id,
            "x-samestream-source": record.source,
            "x-samestream-dialect": record.dialect,
            "x-samestream-fingerprint": record.fingerprint,
            "x-samestream-injected": _names(record.injected),
            "x-samestream-ignored": _names(record.ignored),
            "x-samestream-truncated": "from={from},to={to},cut={cut}".format(**record.truncated)
            if record.truncated
            else "",
        }
        self._outlet.headers |= {name: value for name, value in headers.items() if value}

    def _close_record(self, ending: Ending | None) -> bool:
        """Without an ending, the client has left."""
        record, source = self._record, self._source
        source.describe(record)
        record.timings["total"] = round(time.monotonic() - self._arrived, 6)
        if self._delivery and self._delivery.first_output:
            record.timings["first_output"] = round(self._delivery.first_output - self._arrived, 6)
        record.deltas = source.deltas + (ending.finishes if ending else [])
        record.usage = ending.usage if ending else None
        if record.deltas:
            record.response = self._encoder.whole(gather(record.deltas), record.usage)
        if not ending:
            record.outcome, record.status = "cancelled", 499
        elif ending.error:
            record.outcome, record.error = "error", ending.error.to_json()
            record.status = 200 if self._outlet.begun else ending.error.status
        size = 3 * len(self._incoming.body) + 4 * source.size
        return self._gateway.close_record(record, self._plan.request.model, size)

    async def _send_ending(self, ending: Ending) -> None:
        outlet, answer = self._outlet, self._record.response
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
