"""The one way by which every exchange leaves, whatever its route and whatever happens to it.

Two records are not exchanges, and are made elsewhere: a changed model list, and the mark of a deleted response.
"""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from samestream.apis import APIS
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, as_api_error
from samestream.core.estimate import tokens_in_json
from samestream.core.events import Delta
from samestream.core.record import Outcome, Provenance, Record, Result
from samestream.core.repair import Fit
from samestream.core.tasks import LARGE, offload
from samestream.exchange.answer import Answer, failure
from samestream.exchange.gateway import Gateway
from samestream.exchange.headers import all_ignored, begin_events, headers_of
from samestream.exchange.opening import Exchange
from samestream.exchange.reporting import report
from samestream.exchange.sinks import Sink, flushed
from samestream.journal.privacy import storable

_RECORD_OVERHEAD = 4096  # bytes of memory, roughly

Begin = Callable[[Exchange, Provenance], Awaitable[None]]


class Started(NamedTuple):
    """An exchange that has its fingerprint, and an answer on the way."""

    exchange: Exchange
    sink: Sink
    answer: Awaitable[Answer]
    afterwards: Callable[[Record], None] | None = None


class Conclusion(NamedTuple):
    """The final form of an answer, for one client and its record."""

    error: ApiError | None
    data: bytes = b""  # the closing events of a stream, or the whole response
    deltas: Sequence[Delta] | None = None
    response: Any = None
    answer_hash: str = ""  # only for a complete answer that the same request should get again
    preview: str = ""
    repairs: Sequence[str] = ()  # made on the way to the client
    relayed_error: bool = False  # the backend's own error event has already passed to the client

    @property
    def ends_a_stream(self) -> bool:
        return bool(self.data) or self.relayed_error


Conclude = Callable[[Exchange, Answer, Sink], Conclusion]


async def carry_out(
    exchange: Exchange, start: Callable[[Exchange], Awaitable[Started]], conclude: Conclude, begin: Begin = begin_events
) -> Record:
    """Gets the answer, records it, and only then sends its ending. `begin` sends the headers of a stream."""
    sink = Sink()
    afterwards = None
    try:
        exchange.incoming.check_access(exchange.incoming.model)
        exchange, sink, answering, afterwards = await start(exchange)
        answer = await answering
    except (Exception, asyncio.CancelledError) as error:
        answer = failure(error, sink.provenance)
    answer = await flushed(answer, sink)
    try:
        end = await offload(sink.size, conclude, exchange, answer, sink)
    except (Exception, asyncio.CancelledError) as error:
        end = Conclusion(as_api_error(error))
    record = _record(exchange, answer, sink, end)
    try:
        await _commit(exchange, record, answer, sink, end)
        await _send_ending(exchange, answer.provenance, end, begin)
    finally:  # a client may hang up as soon as it has read the ending
        if afterwards:
            afterwards(record)
    return record


def _record(exchange: Exchange, answer: Answer, sink: Sink, end: Conclusion) -> Record:
    accepted = exchange.accepted
    provenance = answer.provenance
    work = answer.work
    if accepted.ignored:
        provenance = replace(provenance, ignored=all_ignored(exchange, provenance))
    if exchange.seed is not None and not provenance.recording and Fit.withhold_seed not in provenance.fitted:
        provenance = replace(provenance, seed=exchange.seed)
    if accepted.sent is not None or end.repairs:
        work = replace(work, sent=accepted.sent, repairs=list(end.repairs))
    outcome, status = _outcome(end, exchange.client.begun)
    result = Result(
        outcome=outcome,
        status=status,
        error=end.error.to_json() if end.error and outcome == "error" else None,
        pinned=answer.pinned and not end.error,
        answer_hash=_answer_hash(answer, end),
        usage=answer.ending.usage,
        timings=_timings(exchange.incoming.arrived, answer, sink.first_output),
        preview=end.preview,
        deltas=end.deltas if provenance.source == "live" else None,  # otherwise the recording has them
        response=end.response,
    )
    return Record.of(exchange.id, exchange.arrival, accepted.question, exchange.identity, provenance, work, result)


def _answer_hash(answer: Answer, end: Conclusion) -> str:
    provenance = answer.provenance
    may_vary = answer.resumed == "continued" or Fit.withhold_seed in provenance.fitted
    if not end.answer_hash or provenance.source != "live" or may_vary:
        return ""
    weights = zlib.crc32(f"{provenance.backend}\0{provenance.revision}".encode())
    return f"{weights:x}:{end.answer_hash}"


def _outcome(end: Conclusion, begun: bool) -> tuple[Outcome, int]:
    if not end.error:
        return "ok", 200
    if end.error.cancelled:
        return "cancelled", end.error.status
    return "error", 200 if end.ends_a_stream and begun else end.error.status


def _timings(arrived: float, answer: Answer, first_output: float | None) -> dict[str, float]:
    """A caller who joins a shared answer finds that some moments have already passed."""
    timings = {"total": round(monotonic() - arrived, 6)}
    if first_output:
        timings["first_output"] = round(max(first_output - arrived, 0), 6)
    if answer.dispatched:
        timings["queued"] = round(max(answer.dispatched - arrived, 0), 6)
    if answer.held:
        timings["held"] = round(answer.held, 6)
    return timings


async def _commit(exchange: Exchange, record: Record, answer: Answer, sink: Sink, end: Conclusion) -> None:
    gateway = exchange.gateway
    if exchange.accepted.reported:
        _charge(gateway, record, len(sink.output))
        report(
            gateway,
            exchange.incoming,
            record,
            exchange.accepted.backend_model,
            exchange.accepted.streamed,
            end.error,
            answer,
        )
    if exchange.span and (traces := gateway.traces):
        traces.end(exchange.span, record, storable(record, gateway.config.journal) if traces.with_content else None)
    size = 3 * len(exchange.incoming.body) + 4 * sink.size + _RECORD_OVERHEAD
    committed = await _submit(exchange, record, size, answer.settled)
    if record.outcome == "cancelled":
        raise asyncio.CancelledError
    if committed:
        await committed


async def _send_ending(exchange: Exchange, provenance: Provenance, end: Conclusion, begin: Begin) -> None:
    client = exchange.client
    if end.error and not (client.begun and end.ends_a_stream):
        client.headers |= headers_of(exchange, provenance)
        await client.send_error(end.error)
    elif not exchange.accepted.streamed:
        client.headers |= headers_of(exchange, provenance)
        await client.send(200, "application/json", end.data)
    else:
        if not client.begun:
            await begin(exchange, provenance)
        await client.end(end.data)


def _charge(gateway: Gateway, record: Record, chunks: int) -> None:
    """Charges the key's quota. If a client hangs up before the usage arrives, its tokens are estimated."""
    quota = gateway.quotas.get(record.key_name)
    if not quota or record.source != "live":
        return
    if work := record.tokens:
        quota.charge(work["total_tokens"])
    elif chunks or (record.outcome == "cancelled" and "queued" in record.timings):
        quota.charge(tokens_in_json(record.translated) + chunks)


async def _submit(
    exchange: Exchange, record: Record, size: int, settled: Callable[[], None] | None
) -> "asyncio.Future[None] | None":
    """Hands the record to the journal. The returned future is done once a client can find the record there."""
    gateway = exchange.gateway
    if gateway.writer and exchange.accepted.recorded:
        # A large record is packed here, so that it does not hold up other answers' commits.
        packed = await offload(size, gateway.writer.pack, record, size) if size >= 16 * LARGE else None
        return gateway.writer.submit(record, size, settled, packed)
    gateway.thoughts.remember(record)
    if gateway.history and (api := APIS.get(record.path)) and api.refers_to:
        gateway.history.remember(record)
    return None
