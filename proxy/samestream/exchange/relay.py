"""Routes whose answers pass through as they are: embeddings, rerank, audio, images and tokenizers."""

import asyncio
import re
import time
from collections.abc import Awaitable, Mapping
from urllib.parse import quote

from samestream.apis.base import read_body
from samestream.core import jsonio
from samestream.core.bell import Bell
from samestream.core.errors import ApiError
from samestream.core.record import Raw, Record
from samestream.dialects.errors import read_http_error
from samestream.exchange.client import Incoming, Outlet
from samestream.exchange.gateway import Gateway
from samestream.exchange.offline import Offline, Wanted
from samestream.exchange.routes import RECORDED
from samestream.journal.writer import at_once
from samestream.policy.fingerprint import fingerprint, masked, relay_form
from samestream.upstream.backend import Backend
from samestream.upstream.call import Call, Message
from samestream.upstream.connection import Origin
from samestream.upstream.credentials import hide_credentials
from samestream.upstream.pool import Wish

_MODEL_FIELD = re.compile(
    rb'(?im)^content-disposition: *form-data; *name="?model"?\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,1024})\r\n'
)
_RETURNED = ("content-disposition", "retry-after")
_LONGEST_ERROR = 1 << 20


class Relay:
    def __init__(self, gateway: Gateway, incoming: Incoming, outlet: Outlet) -> None:
        self._arrived = time.monotonic()
        self._gateway = gateway
        self._incoming = incoming
        self._outlet = outlet
        self._record = gateway.open_record(incoming)
        self._keep = (incoming.method, incoming.path) in RECORDED
        target = quote(incoming.path) + f"?{incoming.query}" * bool(incoming.query)
        kind = incoming.headers.get("content-type", "application/json")
        self._message = Message(incoming.method, target, {}, incoming.body, kind)
        self._route()
        self._raw = Raw()
        self._size = 0
        self._unsent: list[bytes] = []
        self._bell = Bell()
        self._call: Call | None = None
        self._ended = False
        self._error: ApiError | None = None

    def _route(self) -> None:
        """Finds the model, and puts the backend's name for it in its place."""
        incoming, message, record = self._incoming, self._message, self._record
        body, field = None, None
        if message.content_type.lower().startswith("multipart/"):
            field = _MODEL_FIELD.search(message.body)
            record.model = field[1].decode(errors="replace") if field else ""
        elif message.body and (
            self._keep or ("json" in message.content_type.lower() and message.body.lstrip()[:1] == b"{")
        ):
            record.request = body = read_body(message.body, self._gateway.config.limits.json_depth)
            record.model = body["model"][:1024] if isinstance(body.get("model"), str) else ""
            message.content_type = "application/json"
        rulebook = self._gateway.policy.rulebook
        rules = rulebook.matching(record.model, incoming.path, incoming.headers)
        record.rules, self._settings = list(rules), rulebook.settings(rules)
        self._model = record.model and (self._settings.model or record.model)
        if self._model != record.model and field:
            message.body = message.body[: field.start(1)] + self._model.encode() + message.body[field.end(1) :]
        elif self._model != record.model and body:
            body = body | {"model": self._model}
            message.body = jsonio.dumps(body)
        record.sent = body
        if self._keep:
            self._form, _ = self._form_of(record)
            record.fingerprint = fingerprint(self._form)

    def _form_of(self, record: Record) -> tuple[jsonio.Object, bool]:
        return masked(relay_form(self._message.path, record.sent, self._gateway.common), self._settings.ignore), False

    async def run(self) -> None:
        gateway, record = self._gateway, self._record
        if self._keep:
            record.source = "journal" if gateway.offline else "live"
            self._outlet.headers |= {"x-samestream-id": record.id, "x-samestream-source": record.source}
        try:
            await (self._repeat(gateway.offline) if gateway.offline else self._forward())
        except (asyncio.CancelledError, ConnectionError):
            record.outcome, record.status = "cancelled", 499
            self._close_record()
            raise
        except ApiError as error:
            self._error = error
        if self._raw.status >= 300:
            self._error = read_http_error(self._raw.status, b"".join(self._raw.pieces), gateway.common)
        if self._error:
            hide_credentials(self._message.headers, self._error, self._raw)
            record.outcome, record.status, record.error = "error", self._error.status, self._error.to_json()
        await self._close_record()
        await (self._outlet.refuse(self._error) if self._error else self._outlet.end(b""))

    async def _repeat(self, offline: Offline) -> None:
        record = self._record
        if not self._keep:
            raise ApiError(404, f"{record.path} is never recorded, so it cannot be answered offline", "replay_miss")
        played = await offline.next_outcome(
            Wanted(record.path, record.fingerprint, self._form, self._form_of, None, record.key_name)
        )
        record.recording = played.id
        if played.error or not played.raw:
            raise ApiError.from_json(played.error or {"status": 502, "message": "the recording has no answer"})
        self._raw = played.raw
        self._outlet.begin(200, "application/json")
        self._outlet.write(b"".join(played.raw.pieces) or b" ")

    async def _forward(self) -> None:
        client = self._incoming.headers
        backend = await self._gateway.backend_for(self._settings, self._model or None, client)
        self._record.backend = backend.name
        self._message.headers = backend.headers(client) | {"accept": client.get("accept", "*/*")}
        failed: set[Origin] = set()
        for retry in range(backend.retries + 1):
            self._record.retries, self._ended = retry, False
            await self._attempt(backend, failed)
            # Only where no server answered: these routes may not be safe to repeat.
            if self._raw.status or not self._error or self._error.code != "backend_unreachable":
                return

    async def _attempt(self, backend: Backend, failed: set[Origin]) -> None:
        outlet = self._outlet
        turn = backend.pool.enter(self._dispatch, Wish(self._record.key_name, avoid=failed))
        try:
            while self._unsent or not self._ended:
                if not self._unsent:
                    await self._bell.wait()
                    continue
                if not outlet.begun:
                    outlet.begin(self._raw.status, self._raw.content_type or "application/octet-stream")
                data, self._unsent = b"".join(self._unsent), []
                if data and not outlet.write(data) and self._call:
                    self._call.pause()
                    await outlet.drain()
                    self._call.resume()
            if turn.origin:
                failed.add(turn.origin)
                backend.report(turn.origin, self._error)
        finally:
            if self._call:
                self._call.cancel()
            turn.leave()

    def _close_record(self) -> Awaitable[None]:
        record = self._record
        record.raw = self._raw if self._raw.status else None
        record.timings["total"] = round(time.monotonic() - self._arrived, 6)
        self._gateway.report(record, self._model)
        return self._gateway.keep(record, 3 * len(self._message.body) + self._size) if self._keep else at_once()

    def _dispatch(self, origin: Origin) -> None:
        self._call = Call(origin, self._message, self, self._gateway.config.timeouts)

    @property
    def producing(self) -> bool:
        return self._size > 0

    def on_head(self, status: int, headers: Mapping[str, str]) -> None:
        self._raw.status, self._raw.content_type = status, headers.get("content-type", "")
        self._outlet.headers |= {name: headers[name] for name in _RETURNED if name in headers}

    def on_data(self, data: bytes, now: float) -> None:
        failed = self._raw.status >= 300
        self._size += len(data)
        if self._keep or failed:
            self._raw.pieces.append(data)
            self._raw.times.append(int((now - self._arrived) * 1000))
        if not failed:
            self._unsent.append(data)
        if self._call and self._size > (_LONGEST_ERROR if failed else self._gateway.config.limits.answer):
            self._call.cancel()
            self.on_end(ApiError(502, "the backend's answer is larger than limits.answer", "answer_too_large"))
        self._bell.ring()

    def on_end(self, error: ApiError | None) -> None:
        self._ended, self._error, self._raw.complete = True, error, error is None
        if not error and self._raw.status < 300:
            self._unsent.append(b"")  # an empty answer has to begin too
        self._bell.ring()
