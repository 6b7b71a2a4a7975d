"""Routes whose answers pass through: embeddings, rerank, audio, images, tokenizers and a server's own."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from samestream.apis.embeddings import Rewriter, rewriter_for
from samestream.apis.relayed import TokenCounts
from samestream.config.packs import Common
from samestream.config.schema import Settings
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.paths import EMBEDDINGS
from samestream.core.record import Identity, Provenance, Record
from samestream.core.tasks import offload
from samestream.dialects.errors import read_closing_error, read_http_error
from samestream.exchange.answer import Answer, answer_of, failure, provenance_of
from samestream.exchange.attempts.live import run_steps
from samestream.exchange.attempts.placement import turn_of
from samestream.exchange.attempts.sending import Hop, send
from samestream.exchange.attempts.targets import first_target
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.finish import Conclusion, Started, carry_out
from samestream.exchange.gateway import Gateway
from samestream.exchange.headers import headers_of
from samestream.exchange.modes.playing import from_recording, from_run
from samestream.exchange.opening import Exchange, open_exchange
from samestream.exchange.routes.relayed_request import read_relayed
from samestream.exchange.routes.server_routes import backend_name_for, require_route
from samestream.exchange.sinks import ClientStream, Sink
from samestream.exchange.steps import FOR_RELAY, FOR_SIZED_EMBEDDINGS, Attempt, Step, Way
from samestream.journal.reading.offline import RecordingQuery
from samestream.policy.fingerprint import fingerprint, masked, relay_form, with_headers
from samestream.upstream.call import Message

_TOKENIZERS = ["tokenize", "detokenize", "v1/tokenize", "v1/detokenize", "chat_tokenize", "apply-template"]
_TOKENIZERS += ["extras/tokenize", "extras/tokenize/count", "extras/detokenize", "v1/convert_ids_to_tokens"]
_FREE = {("POST", f"/{path}") for path in _TOKENIZERS} | {("GET", "/tokenizer_info")}  # no model runs for them
_RECORDED = _FREE | {("POST", path) for path in (EMBEDDINGS, "/v1/rerank", "/v2/rerank", "/rerank")}
_MEDIA = [f"/v1/audio/{name}" for name in ("speech", "transcriptions", "translations")]
_MEDIA += [f"/v1/images/{name}" for name in ("generations", "edits", "variations", "inpainting", "ocr")]
RELAYED = sorted(_RECORDED | {("POST", path) for path in _MEDIA})  # for every backend

_PASSED_ON = ("anthropic-version", "anthropic-beta")
_COUNTING_HEADERS = ("x-prompt-tokens", "x-generated-tokens")  # TGI's
_RETURNED = ("content-disposition", "retry-after", *_COUNTING_HEADERS)
_LONGEST_ERROR = 1 << 20
_LONGEST_ERROR_EVENT = 1 << 14
_STREAMS = ("text/event-stream", "application/x-ndjson")


async def relay(gateway: Gateway, incoming: Incoming, client: Responder) -> Record:
    """The output is the backend's raw bytes."""
    route = incoming.server_route
    recorded = route.kind == "inference" if route else (incoming.method, incoming.path) in _RECORDED
    accepted, message = await read_relayed(gateway, incoming, recorded)
    rewriter = rewriter_for(incoming.path, accepted.sent)
    reader = _Passthrough(gateway.common)

    async def begin(exchange: Exchange, provenance: Provenance) -> None:
        client.headers |= headers_of(exchange, provenance) | reader.returned_headers
        await client.begin(reader.status, reader.content_type)

    async def start(exchange: Exchange) -> Started:
        form_of = functools.partial(_form_of, message.path, gateway.common, accepted.settings)
        if accepted.recorded:
            headers = gateway.answer_headers(incoming.headers)
            digest = await offload(
                len(incoming.body), lambda: fingerprint(with_headers(form_of(accepted.sent), headers))
            )
            exchange = exchange._replace(identity=Identity(fingerprint=digest))
        sink = ClientStream(client, functools.partial(begin, exchange), rewriter.encode, keeps_output=False)
        if gateway.offline:
            return Started(exchange, sink, _from_recording(exchange, form_of, reader, sink))
        return Started(exchange, sink, _live(exchange, message, reader, sink))

    exchange = open_exchange(gateway, incoming, client, accepted)
    return await carry_out(exchange, start, functools.partial(_conclude, rewriter, reader), begin)


async def _live(exchange: Exchange, message: Message, reader: "_Passthrough", sink: Sink) -> Answer:
    incoming = exchange.incoming
    accepted = exchange.accepted
    if accepted.recorded and (answer := await from_run(exchange, functools.partial(_recorded_bytes, reader), sink)):
        return answer
    named = await backend_name_for(exchange.gateway, incoming, accepted.settings, accepted.question.model)
    target = await first_target(exchange, named=named)
    is_sized = incoming.path == EMBEDDINGS and accepted.sent and "dimensions" in accepted.sent
    attempt = functools.partial(_attempt, exchange, message, reader, sink)
    attempts = await run_steps(exchange, target, attempt, FOR_SIZED_EMBEDDINGS if is_sized else FOR_RELAY, sink)
    return answer_of(attempts, 1, incoming.arrived)


def _conclude(rewriter: Rewriter, reader: "_Passthrough", exchange: Exchange, answer: Answer, sink: Sink) -> Conclusion:
    if error := answer.ending.error:
        return Conclusion(error, repairs=rewriter.repairs, relayed_error=reader.closing_error() is not None)
    return Conclusion(None, rewriter.end(), repairs=rewriter.repairs)


def _form_of(path: str, common: Common, settings: Settings, sent: Object | None) -> Object:
    return masked(relay_form(path, sent, common), settings.ignore)


async def _from_recording(
    exchange: Exchange, form_of: Callable[[Object | None], Object], reader: "_Passthrough", sink: Sink
) -> Answer:
    incoming = exchange.incoming
    if not exchange.accepted.recorded:
        miss = ApiError(404, f"{incoming.path} is never recorded, so it cannot be answered offline", "replay_miss")
        return failure(miss, Provenance(source="journal"))
    query = RecordingQuery(
        incoming.path,
        exchange.identity.fingerprint,
        lambda: form_of(exchange.accepted.sent),
        lambda recorded: (form_of(recorded.sent), False),
        key_name=incoming.key_name,
    )
    return await from_recording(exchange, query, functools.partial(_recorded_bytes, reader), sink)


def _recorded_bytes(reader: "_Passthrough", recording: Record) -> tuple[list[Any], Ending]:
    raw = recording.raw
    if not raw or raw.status >= 300:
        return [], Ending(error=recording.failure())
    reader.begin(200, {"content-type": raw.content_type or "application/json"})
    output = [data for piece in raw.pieces for data in reader.feed(piece, 0)]
    return output, Ending(error=recording.failure() if recording.error else None)


async def _attempt(exchange: Exchange, message: Message, reader: "_Passthrough", sink: Sink, step: Step) -> Attempt:
    incoming = exchange.incoming
    backend = exchange.gateway.backends[step.target.backend]
    await require_route(backend, incoming)
    sent = exchange.accepted.sent
    if changes := step.amendments.params:
        sent = {name: value for name, value in (sent | changes).items() if value is not None}
        message = replace(message, body=await offload(len(message.body), jsonio.dumps, sent))
    headers = {name: incoming.headers[name] for name in _PASSED_ON if name in incoming.headers}
    headers |= backend.credentials.headers(incoming.headers) | {"accept": incoming.headers.get("accept", "*/*")}
    # If a reused connection closes, nobody can tell whether the server acted on the request. A new one leaves no doubt.
    is_single_use = message.method not in ("GET", "HEAD")
    if is_single_use:
        headers["connection"] = "close"
    lease = await backend.pool.acquire(turn_of(incoming, step, sink))
    gave_up = False
    try:
        incoming.check_access(incoming.model)
        sink.expect(provenance_of(step.target, None))
        reader.reset()
        hop = Hop(incoming, backend, lease.replica, reader, sink, keeps_raw=exchange.accepted.recorded)
        reply = await send(replace(message, headers=headers), hop, is_single_use or step.way is Way.reconnect)
        gave_up = Attempt(step, reply).gave_up
    finally:
        lease.release(gave_up=gave_up)
    if reader.status < 300 and (incoming.method, incoming.path) not in _FREE:
        reply = reply._replace(ending=Ending(usage=reader.counts.usage(), error=reply.ending.error))
    has_answered = reply.raw and reply.raw.status < 300
    return Attempt(step, reply, sent=sent, answered_by=step.target.model if has_answered else "")


class _Passthrough:
    """Passes a successful answer on, and collects an error."""

    finished = False
    memory = 0

    def __init__(self, common: Common) -> None:
        self._common = common
        self.reset()

    def reset(self) -> None:
        self.status = 200
        self.content_type = "application/json"
        self.returned_headers: dict[str, str] = {}
        self.producing = False
        self.satisfied = False
        self.ended = False
        self.counts = TokenCounts()
        self._error = bytearray()
        self._tail = b""

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        self.content_type = headers.get("content-type") or "application/octet-stream"
        self.returned_headers = {name: headers[name] for name in _RETURNED if name in headers}
        for name in _COUNTING_HEADERS:
            if re.fullmatch(r"[0-9]{1,12}", headers.get(name, "")):
                self.counts.note(name.encode(), int(headers[name]))

    def feed(self, data: bytes, at: int) -> list[bytes]:
        self.producing = True
        if self.status < 300:
            if not self.content_type.startswith(("audio/", "image/", "video/")):
                self.counts.feed(data)
            if self.content_type.startswith(_STREAMS):
                self._tail = (self._tail + data)[-_LONGEST_ERROR_EVENT:]
            return [data]
        self._error += data
        self.ended = len(self._error) > _LONGEST_ERROR
        self.satisfied = self.ended
        return []

    def close(self, lost: ApiError | None, at: int) -> tuple[list[bytes], Ending]:
        if self.status >= 300:
            return [], Ending(error=read_http_error(self.status, bytes(self._error), self._common))
        return [], Ending(error=self.closing_error() or lost)

    def closing_error(self) -> ApiError | None:
        return read_closing_error(self._tail, self._common)
