"""Routes whose answers pass through as they are: embeddings, rerank, audio, images and tokenizers."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from aiohttp import BodyPartReader, MultipartReader, StreamReader
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import HttpProcessingError

from samestream.apis.body import read_body
from samestream.apis.relayed import Base64Vectors, usage_in
from samestream.config.packs import Common
from samestream.config.schema import Settings
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.tasks import LARGE, offload
from samestream.dialects.errors import read_http_error
from samestream.exchange.answer import Answer, Provenance, answer_of, failure, provenance_of
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.finish import Asked, Conclusion, Exchange, close_record, finish, headers_of, open_exchange
from samestream.exchange.gateway import Gateway
from samestream.exchange.playing import from_recording
from samestream.exchange.sending import Channel, send
from samestream.exchange.sinks import ClientStream, Sink, delivered
from samestream.exchange.steps import FOR_RELAY, Attempt, Step, Way
from samestream.exchange.targets import first_target, placement_of
from samestream.exchange.turn import run_steps
from samestream.journal.offline import RecordingQuery
from samestream.policy.fingerprint import fingerprint, masked, relay_form
from samestream.upstream.call import Message

_TOKENIZERS = ["tokenize", "detokenize", "v1/tokenize", "v1/detokenize", "chat_tokenize", "apply-template"]
_TOKENIZERS += ["extras/tokenize", "extras/tokenize/count", "extras/detokenize", "v1/convert_ids_to_tokens"]
_RECORDED = {("POST", f"/{path}") for path in ("v1/embeddings", "v1/rerank", "v2/rerank", "rerank", *_TOKENIZERS)}
_RECORDED.add(("GET", "/tokenizer_info"))
_MEDIA = [f"/v1/audio/{name}" for name in ("speech", "transcriptions", "translations")]
_MEDIA += [f"/v1/images/{name}" for name in ("generations", "edits", "variations", "inpainting", "ocr")]
RELAYED = sorted(_RECORDED | {("POST", path) for path in _MEDIA})

_RETURNED = ("content-disposition", "retry-after")
_LONGEST_ERROR = 1 << 20
_LONGEST_MODEL = 1024


async def relay(gateway: Gateway, incoming: Incoming, client: Responder) -> None:
    """The output is the backend's raw bytes."""
    asked, message = await _read(gateway, incoming)
    exchange = open_exchange(gateway, incoming, client, asked)
    wants_base64 = incoming.path == "/v1/embeddings" and asked.body and asked.body.get("encoding_format") == "base64"
    vectors = Base64Vectors() if wants_base64 else None
    reader = _Passthrough(gateway.common)

    async def begin(provenance: Provenance) -> None:
        client.headers |= headers_of(exchange, provenance) | reader.returned_headers
        await client.begin(reader.status, reader.content_type)

    sink = ClientStream(client, begin, vectors.encode if vectors else b"".join, keeps_output=False)
    try:
        incoming.check_access(incoming.model)
        form_of = functools.partial(_form_of, message.path, gateway.common, asked.settings)
        if asked.recorded:
            digest = await offload(len(incoming.body), lambda: fingerprint(form_of(asked.sent)))
            exchange = exchange._replace(fingerprint=digest)
        if gateway.offline:
            answer = await _from_recording(exchange, form_of, sink)
        else:
            attempt = functools.partial(_attempt, exchange, message, reader, sink)
            attempts = await run_steps(exchange, await first_target(exchange), attempt, FOR_RELAY, sink)
            answer = answer_of(attempts, 1, incoming.arrived)
    except (Exception, asyncio.CancelledError) as error:
        answer = failure(error, sink.provenance)
    answer = await delivered(answer, sink)
    end = Conclusion(answer.ending.error, vectors.held if vectors and not answer.ending.error else b"")
    await finish(exchange, close_record(exchange, answer, sink, end), answer, sink, end, begin)


async def _read(gateway: Gateway, incoming: Incoming) -> tuple[Asked, Message]:
    """Finds the model name in the body, and replaces it with the backend's name for that model."""
    recorded = (incoming.method, incoming.path) in _RECORDED
    kind = incoming.headers.get("content-type", "application/json")
    data = incoming.body
    body = None
    model = ""
    span = None
    if kind.lower().startswith("multipart/"):
        if span := await _model_field(data, kind):
            model = data[span].decode(errors="replace")
    elif data and (recorded or ("json" in kind.lower() and data.lstrip()[:1] == b"{")):
        body = await offload(len(data), read_body, data, gateway.config.limits)
        kind = "application/json"
        model = body["model"][:_LONGEST_MODEL] if isinstance(body.get("model"), str) else ""

    rules = gateway.policy.rulebook.matching(model, incoming.path, incoming.headers)
    settings = gateway.policy.rulebook.settings(rules)
    backend_model = model and (settings.model or model)
    sent = body
    if backend_model != model and span:
        data = b"".join([data[: span.start], backend_model.encode(), data[span.stop :]])
    elif backend_model != model and body:
        sent = body | {"model": backend_model}
        data = await offload(len(data), jsonio.dumps, sent)
    path = f"{quote(incoming.path)}?{incoming.query}" if incoming.query else quote(incoming.path)
    asked = Asked(body, model, backend_model, rules, settings, sent=sent, streamed=True, recorded=recorded)
    return asked, Message(incoming.method, path, {}, data, kind)


def _form_of(path: str, common: Common, settings: Settings, sent: Object | None) -> Object:
    return masked(relay_form(path, sent, common), settings.ignore)


async def _from_recording(exchange: Exchange, form_of: Callable[[Object | None], Object], sink: Sink) -> Answer:
    incoming = exchange.incoming
    if not exchange.asked.recorded:
        miss = ApiError(404, f"{incoming.path} is never recorded, so it cannot be answered offline", "replay_miss")
        return failure(miss, Provenance("journal"))
    query = RecordingQuery(
        incoming.path,
        exchange.fingerprint,
        lambda: form_of(exchange.asked.sent),
        lambda recorded: (form_of(recorded.sent), False),
        key_name=incoming.key_name,
    )
    return await from_recording(exchange, query, _recorded_bytes, sink)


def _recorded_bytes(recording: Record) -> tuple[list[Any], Ending]:
    if recording.error or not recording.raw:
        return [], Ending(error=recording.failure())
    return recording.raw.pieces, Ending()


async def _attempt(exchange: Exchange, message: Message, reader: "_Passthrough", sink: Sink, step: Step) -> Attempt:
    incoming = exchange.incoming
    backend = exchange.gateway.backends[step.target.backend]
    headers = backend.credentials.headers(incoming.headers) | {"accept": incoming.headers.get("accept", "*/*")}
    # If a reused connection closes, nobody can tell whether the server acted on the request. A new one leaves no doubt.
    is_single_use = message.method not in ("GET", "HEAD")
    if is_single_use:
        headers["connection"] = "close"
    lease = await backend.pool.acquire(await placement_of(incoming, step, backend))
    try:
        incoming.check_access(incoming.model)
        sink.expect(provenance_of(step.target, None))
        reader.reset()
        channel = Channel(incoming, backend, lease.replica, reader, sink, keeps_raw=exchange.asked.recorded)
        reply = await send(replace(message, headers=headers), channel, is_single_use or step.way is Way.reconnect)
    finally:
        lease.release()
    if reply.raw and not reply.ending.error:
        reply = reply._replace(ending=Ending(usage=usage_in(incoming.path, reply.raw)))
    return Attempt(step, reply)


async def _model_field(body: bytes, content_type: str) -> slice | None:
    """The position of the `model` value in a multipart form. A malformed form is left for the backend to refuse."""
    stream = StreamReader(BaseProtocol(asyncio.get_running_loop()), len(body) + 1)
    stream.feed_data(body)
    stream.feed_eof()
    with contextlib.suppress(ValueError, AssertionError, RuntimeError, HttpProcessingError):
        reader, position = MultipartReader({"Content-Type": content_type}, stream), 0
        while isinstance(part := await reader.next(), BodyPartReader):
            start = position = body.index(b"\r\n\r\n", position) + 4  # behind the part's headers
            while not part.at_eof():
                position += len(await part.read_chunk(LARGE))
                await asyncio.sleep(0)
            if part.name == "model" and position - start <= _LONGEST_MODEL:
                return slice(start, position)
    return None


class _Passthrough:
    """Passes a successful answer on, and collects an error."""

    finished = False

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
        self._error = bytearray()

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        self.content_type = headers.get("content-type") or "application/octet-stream"
        self.returned_headers = {name: headers[name] for name in _RETURNED if name in headers}

    def feed(self, data: bytes, at: int) -> list[bytes]:
        self.producing = True
        if self.status < 300:
            return [data]
        self._error += data
        self.ended = len(self._error) > _LONGEST_ERROR
        self.satisfied = self.ended
        return []

    def close(self, lost: ApiError | None, at: int) -> tuple[list[bytes], Ending]:
        if self.status >= 300:
            return [], Ending(error=read_http_error(self.status, bytes(self._error), self._common))
        return [], Ending(error=lost)
