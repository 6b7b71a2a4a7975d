"""How every exchange begins and ends, whatever its route. This is the only code that builds a `Record`."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from samestream.apis import openai, responses
from samestream.config.schema import Settings
from samestream.core.clock import monotonic
from samestream.core.conversation import title_of
from samestream.core.errors import ApiError
from samestream.core.estimate import tokens_in_json
from samestream.core.events import Delta
from samestream.core.jsonio import Object, listed
from samestream.core.record import Outcome, Record, new_id
from samestream.core.repair import Fit, Flag
from samestream.core.tasks import LARGE, offload
from samestream.core.values import value
from samestream.exchange.answer import Answer, Provenance
from samestream.exchange.client import Incoming, Responder
from samestream.exchange.gateway import Gateway
from samestream.exchange.reporting import report
from samestream.exchange.sinks import Sink
from samestream.journal.privacy import storable
from samestream.repairs.loops import NAN_ADVICE

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_PREVIEW = 80
_LONGEST_HEADER = 2000
_RECORD_OVERHEAD = 4096  # bytes of memory, roughly


@value
class Asked:
    """A well-formed request. `Record` explains the fields that it shares."""

    body: Any
    model: str
    backend_model: str  # the name that the backend gets
    rules: tuple[int, ...]
    settings: Settings
    resolved: Any = None
    sent: Any = None
    caller: str = ""
    sampling: str = ""
    thinking: bool | None = None
    ruled: Object | None = None
    text_rules: Object | None = None
    ignored: Sequence[str] = ()
    streamed: bool = False
    recorded: bool = True
    reported: bool = True  # the request appears in the metrics and in the request log


class Exchange(NamedTuple):
    gateway: Gateway
    incoming: Incoming
    client: Responder
    asked: Asked
    id: str
    started: float
    span: "Span | None"
    fingerprint: str = ""
    unmasked: str = ""
    seed: int | None = None


@value
class Conclusion:
    """The final form of an answer, for one client and its record."""

    error: ApiError | None
    data: bytes = b""  # the closing events of a stream, or the whole response
    deltas: Sequence[Delta] | None = None
    response: Any = None
    answer_hash: str = ""  # only for a complete answer that the same request should get again
    relayed_error: bool = False  # the backend's own error event has already passed to the client

    @property
    def ends_a_stream(self) -> bool:
        return bool(self.data) or self.relayed_error


def open_exchange(gateway: Gateway, incoming: Incoming, client: Responder, asked: Asked) -> Exchange:
    """From here on, the request is recorded whatever happens to it."""
    span = None
    if gateway.traces and asked.reported:
        span, onward = gateway.traces.begin(incoming.headers)
        incoming.headers.update(onward)
    incoming.model = asked.resolved["model"] if asked.resolved else asked.model
    return Exchange(gateway, incoming, client, asked, new_id(), gateway.wall_clock(), span)


async def begin_events(exchange: Exchange, provenance: Provenance) -> None:
    exchange.client.headers |= headers_of(exchange, provenance)
    await exchange.client.begin(200, "text/event-stream")


def headers_of(exchange: Exchange, provenance: Provenance) -> dict[str, str]:
    if not exchange.asked.recorded:
        return {}
    headers = {"x-samestream-id": exchange.id, "x-samestream-source": provenance.source}
    if exchange.fingerprint:
        headers["x-samestream-fingerprint"] = exchange.fingerprint
    if provenance.recording:
        headers["x-samestream-recording"] = _header_safe(provenance.recording)
    if provenance.backend:
        headers["x-samestream-backend"] = _header_safe(provenance.backend)
    if provenance.fallback_from:
        headers["x-samestream-fallback"] = _header_safe(provenance.backend)
    if provenance.dialect:
        headers["x-samestream-dialect"] = _header_safe(provenance.dialect)
    if provenance.injected:
        headers["x-samestream-injected"] = _header_safe(",".join(provenance.injected))
    if provenance.fitted:
        headers["x-samestream-fitted"] = _header_safe(",".join(provenance.fitted))
    if ignored := _ignored(exchange, provenance):
        headers["x-samestream-ignored"] = _header_safe(",".join(ignored))
    if provenance.truncated:
        counts = ",".join(f"{key}={one}" for key, one in provenance.truncated.items())
        headers["x-samestream-truncated"] = _header_safe(counts)
    return headers


def _header_safe(text: str) -> str:
    """Clients and imported recordings choose some of the names that headers carry."""
    if text.isascii() and text.isprintable() and len(text) < _LONGEST_HEADER:
        return text
    return quote(text, ",")[:_LONGEST_HEADER]


def _ignored(exchange: Exchange, provenance: Provenance) -> list[str]:
    return list(dict.fromkeys([*exchange.asked.ignored, *provenance.ignored]))


def close_record(exchange: Exchange, answer: Answer, sink: Sink, end: Conclusion) -> Record:
    incoming = exchange.incoming
    asked = exchange.asked
    provenance = answer.provenance
    is_live = provenance.source == "live"
    backend = exchange.gateway.backends.get(provenance.backend)
    revision = backend.config.revision if backend else ""
    outcome, status = _outcome(end, exchange.client.begun)
    digest = ""
    may_vary = answer.resumed == "continued" or Fit.withhold_seed in provenance.fitted
    if end.answer_hash and is_live and not may_vary:
        weights = zlib.crc32(f"{provenance.backend}\0{revision}".encode())
        digest = f"{weights:x}:{end.answer_hash}"
    return Record(
        exchange.id,
        exchange.started,
        incoming.path,
        exchange.fingerprint,
        exchange.unmasked,
        outcome=outcome,
        status=status,
        source=provenance.source,
        recording=provenance.recording,
        replay_of=incoming.original.id if incoming.original else "",
        pinned=answer.pinned and not end.error,
        caller=exchange.asked.caller,
        key_name=incoming.key_name,
        request_id=incoming.request_id,
        address=incoming.address,
        run=incoming.headers.get("x-samestream-run", "")[:200],
        session=incoming.session,
        model=asked.model,
        replica=answer.replica,
        backend=provenance.backend,
        fallback_from=provenance.fallback_from,
        retries=answer.retries,
        attempts=list(answer.attempts),
        revision=revision,
        dialect=provenance.dialect,
        sampling=asked.sampling,
        seed=_drawn_seed(exchange, provenance),
        thinking=asked.thinking,
        rules=list(asked.rules),
        ruled=asked.ruled or {},
        text_rules=asked.text_rules or {},
        injected=dict(provenance.injected),
        ignored=_ignored(exchange, provenance),
        truncated=provenance.truncated,
        fitted=list(provenance.fitted),
        template=provenance.template,
        repairs=list(answer.repairs),
        flags=list(answer.flags),
        advice=NAN_ADVICE if Flag.nan_logits in answer.flags else "",
        answer_hash=digest,
        usage=answer.ending.usage,
        spent=answer.spent,
        timings=_timings(incoming.arrived, answer.dispatched, sink.first_output),
        error=end.error.to_json() if end.error and outcome == "error" else None,
        preview=_preview(incoming.path, asked, end.response) if asked.sampling else "",
        request=asked.body,
        resolved=asked.resolved,
        sent=asked.sent if answer.sent is None else answer.sent,
        raw=answer.raw,
        deltas=end.deltas if is_live else None,  # otherwise the recording has them
        response=end.response,
    )


def _drawn_seed(exchange: Exchange, provenance: Provenance) -> int | None:
    """The random seed that the answer was made with."""
    if provenance.recording:
        return provenance.seed
    return None if Fit.withhold_seed in provenance.fitted else exchange.seed


def _preview(path: str, asked: Asked, response: Object | None) -> str:
    body = asked.resolved or asked.body
    if path == openai.COMPLETIONS.path:
        prompt = body["prompt"][0] if isinstance(body["prompt"], list) else body["prompt"]
        return prompt[:_PREVIEW] if isinstance(prompt, str) else ""
    answer = response["choices"][0].get("message", {}) if response else {}
    return title_of(listed(body.get("messages"), dict), answer)[:_PREVIEW]


def _outcome(end: Conclusion, begun: bool) -> tuple[Outcome, int]:
    if not end.error:
        return "ok", 200
    if end.error.cancelled:
        return "cancelled", end.error.status
    return "error", 200 if end.ends_a_stream and begun else end.error.status


def _timings(arrived: float, dispatched: float | None, first_output: float | None) -> dict[str, float]:
    """A caller who joins a shared answer finds that some moments have already passed."""
    timings = {"total": round(monotonic() - arrived, 6)}
    if first_output:
        timings["first_output"] = round(max(first_output - arrived, 0), 6)
    if dispatched:
        timings["queued"] = round(max(dispatched - arrived, 0), 6)
    return timings


async def finish(
    exchange: Exchange,
    record: Record,
    answer: Answer,
    sink: Sink,
    end: Conclusion,
    begin: Callable[[Provenance], Awaitable[None]] | None = None,
) -> None:
    """Counts the exchange, commits it, and only then sends the ending. `begin` sends the headers of a stream."""
    gateway = exchange.gateway
    client = exchange.client
    if exchange.asked.reported:
        _charge(gateway, record, len(sink.output))
        report(
            gateway, exchange.incoming, record, exchange.asked.backend_model, exchange.asked.streamed, end.error, answer
        )
    if exchange.span and (traces := gateway.traces):
        traces.end(exchange.span, record, storable(record, gateway.config.journal) if traces.with_content else None)
    size = 3 * len(exchange.incoming.body) + 4 * sink.size + _RECORD_OVERHEAD
    committed = await _submit(exchange, record, size, answer.settled)
    if record.outcome == "cancelled":
        raise asyncio.CancelledError
    if committed:
        await committed

    if end.error and not (client.begun and end.ends_a_stream):
        client.headers |= headers_of(exchange, answer.provenance)
        await client.send_error(end.error)
    elif not exchange.asked.streamed:
        client.headers |= headers_of(exchange, answer.provenance)
        await client.send(200, "application/json", end.data)
    else:
        if not client.begun:
            await (begin(answer.provenance) if begin else begin_events(exchange, answer.provenance))
        await client.end(end.data)


def _charge(gateway: Gateway, record: Record, chunks: int) -> None:
    """Charges the key's quota. If a client hangs up before the usage arrives, its tokens are estimated."""
    quota = gateway.quotas.get(record.key_name)
    if not quota or record.source != "live":
        return
    if work := record.work:
        quota.charge(work["total_tokens"])
    elif chunks or (record.outcome == "cancelled" and "queued" in record.timings):
        quota.charge(tokens_in_json(record.asked) + chunks)


async def _submit(
    exchange: Exchange, record: Record, size: int, settled: Callable[[], None] | None
) -> "asyncio.Future[None] | None":
    """Hands the record to the journal. The returned future is done once a client can find the record there."""
    gateway = exchange.gateway
    if gateway.writer and exchange.asked.recorded:
        # A large record is packed here, so that it does not hold up other answers' commits.
        packed = await offload(size, gateway.writer.pack, record, size) if size >= 16 * LARGE else None
        return gateway.writer.submit(record, size, settled, packed)
    gateway.thoughts.remember(record)
    if gateway.history and record.path == responses.API.path:
        gateway.history.remember(record)
    return None
