"""Routes whose answers pass through as they are: embeddings, rerank, audio, images and tokenizers."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from aiohttp import BodyPartReader, MultipartReader, StreamReader
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import HttpProcessingError

from samestream.apis.body import read_body
from samestream.apis.embeddings import Base64Vectors
from samestream.apis.relayed_usage import usage_in
from samestream.config.packs import Common
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.record import Record
from samestream.core.tasks import LARGE, offload
from samestream.dialects.errors import read_http_error
from samestream.exchange.answer import Answer, AnswerJob
from samestream.exchange.client import Incoming
from samestream.exchange.forwarding import Forwarding
from samestream.exchange.operation import Conclusion, Operation, Parsed
from samestream.journal.offline import RecordingQuery
from samestream.policy.fingerprint import masked, relay_form
from samestream.upstream.attempts import Attempts
from samestream.upstream.call import Message
from samestream.upstream.pool import Placement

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


class Relay(Operation):
    """A relayed route. The output is the backend's raw bytes."""

    streamed = True
    keeps_output = False
    _vectors: Base64Vectors | None = None

    async def parse(self) -> Parsed:
        """Finds the model name in the body, and replaces it with the backend's name for that model."""
        incoming, gateway = self.incoming, self.gateway
        self.recorded = (incoming.method, incoming.path) in _RECORDED
        target = quote(incoming.path) + f"?{incoming.query}" * bool(incoming.query)
        kind, data = incoming.headers.get("content-type", "application/json"), incoming.body
        body, model, span = None, "", None
        if kind.lower().startswith("multipart/"):
            if span := await _model_field(data, kind):
                model = data[span].decode(errors="replace")
        elif data and (self.recorded or ("json" in kind.lower() and data.lstrip()[:1] == b"{")):
            body, kind = await offload(len(data), read_body, data, gateway.config.limits), "application/json"
            model = body["model"][:_LONGEST_MODEL] if isinstance(body.get("model"), str) else ""
        rules = gateway.policy.rulebook.matching(model, incoming.path, incoming.headers)
        settings = gateway.policy.rulebook.settings(rules)
        self.parsed = parsed = Parsed(body, model, model and (settings.model or model), rules, settings, sent=body)
        if parsed.backend_model != model and span:
            data = b"".join([data[: span.start], parsed.backend_model.encode(), data[span.stop :]])
        elif parsed.backend_model != model and body:
            parsed.sent = body | {"model": parsed.backend_model}
            data = await offload(len(data), jsonio.dumps, parsed.sent)
        self._message = Message(incoming.method, target, {}, data, kind)
        if incoming.path == "/v1/embeddings" and body and body.get("encoding_format") == "base64":
            self._vectors = Base64Vectors()
        self.encode = self._vectors.encode if self._vectors else b"".join
        return parsed

    def _form_of(self, recorded: Record) -> tuple[jsonio.Object, bool]:
        form = relay_form(self._message.path, recorded.sent, self.gateway.common)
        return masked(form, self.parsed.settings.ignore), False

    def recording_query(self, digest: str) -> RecordingQuery:
        if not self.recorded:
            message = f"{self.incoming.path} is never recorded, so it cannot be answered offline"
            raise ApiError(404, message, "replay_miss")
        return replace(super().recording_query(digest), backend=None)

    def replay(self, recording: Record) -> tuple[list[Any], Ending]:
        if recording.error or not recording.raw:
            return [], Ending(error=recording.failure())
        return recording.raw.pieces, Ending()

    def job(self, answer: Answer) -> AnswerJob:
        return _RelayJob(answer, self.incoming, self._message, self.gateway.common, self.recorded)

    def head(self, job: AnswerJob | None) -> tuple[int, str, dict[str, str]]:
        if not isinstance(job, Forwarding):
            return 200, "application/json", {}
        returned = {name: job.answer_headers[name] for name in _RETURNED if name in job.answer_headers}
        return job.raw.status, job.raw.content_type or "application/octet-stream", returned

    def _conclude(self, output: list[Any], ending: Ending | None, begun: bool) -> Conclusion:
        error = ending.error if ending else None
        return Conclusion(error, self._vectors.held if self._vectors and not error else b"")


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


class _RelayJob(Forwarding):
    def __init__(self, answer: Answer, incoming: Incoming, message: Message, common: Common, recorded: bool) -> None:
        super().__init__(answer, incoming)
        self._sending, self._common, self._keeps_raw = message, common, recorded

    async def _prepare(self, attempts: Attempts, placement: Placement) -> None:
        client = self._incoming.headers
        self._headers = attempts.backend.credentials.headers(client) | {"accept": client.get("accept", "*/*")}

    async def _message(self) -> Message:
        return replace(self._sending, headers=self._headers)

    def _new_reader(self) -> "_Passthrough":
        return _Passthrough(self._common)

    async def send(self, new_connection: bool) -> Ending:
        ending = await super().send(new_connection)
        return replace(ending, usage=usage_in(self._incoming.path, self.raw))

    def may_repeat(self, error: ApiError) -> bool:
        """Retries only if no server has acted on the request, because these routes may not be idempotent."""
        return error.code == "backend_unreachable" or self.raw.status == 404


class _Passthrough:
    producing = satisfied = ended = finished = False

    def __init__(self, common: Common) -> None:
        self._common = common
        self._status = 0
        self._error = bytearray()

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status

    def feed(self, data: bytes, at: int) -> list[bytes]:
        self.producing = True
        if self._status < 300:
            return [data]
        self._error += data
        self.satisfied = self.ended = len(self._error) > _LONGEST_ERROR
        return []

    def close(self, lost: ApiError | None, at: int) -> tuple[list[bytes], Ending]:
        failure = read_http_error(self._status, bytes(self._error), self._common) if self._status >= 300 else lost
        return [], Ending(error=failure)
