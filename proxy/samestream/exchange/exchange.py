"""Handles one request in four phases: prepare, find the answer, deliver, finish.

Generation, relayed routes and the tools all run through it. What differs between routes is in their `Operation`.
This is the only code that fills in a `Record`; the other parts return values.
"""

import asyncio
import zlib
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import quote

from samestream.core.clock import monotonic
from samestream.core.errors import as_api_error
from samestream.core.events import Ending
from samestream.core.record import Record
from samestream.core.tasks import LARGE, offload
from samestream.core.written import written_in
from samestream.exchange.answer import Answer
from samestream.exchange.client import Responder
from samestream.exchange.delivery import Delivery
from samestream.exchange.operation import Conclusion, Operation
from samestream.exchange.quota import Quota
from samestream.exchange.reporting import report, report_refusal
from samestream.journal.privacy import storable
from samestream.upstream.attempts import Attempts
from samestream.upstream.backend import Backend

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_RECORD_OVERHEAD = 4096  # bytes of memory, roughly


class Exchange:
    def __init__(self, operation: Operation, client: Responder) -> None:
        self._operation = operation
        self._gateway = operation.gateway
        self._incoming = incoming = operation.incoming
        self._client = client
        self._accepted = False  # the request is well-formed, so it will be recorded
        self._quota: Quota | None = None  # set while the request holds a slot in its key's quota
        self._span: Span | None = None
        self._answer: Answer | None = None
        self._joined = False  # this request shares an answer that another request began
        self.record = Record(operation.id, operation.started, incoming.path, request_id=incoming.request_id)
        self.record.address = incoming.address

    async def run(self) -> None:
        try:
            await self._prepare()
            self._answer = await self._find_answer()
            ending = await self._deliver(self._answer)
        except (asyncio.CancelledError, ConnectionError):
            await self._finish(None)
            raise
        except Exception as error:
            ending = Ending(error=as_api_error(error))
        await self._finish(ending)

    # 1. Prepare: parse the request, apply rules and defaults, and take the fingerprint.

    async def _prepare(self) -> None:
        gateway, record, incoming = self._gateway, self.record, self._incoming
        gateway.require_journal()
        if self._operation.reported and (quota := gateway.quotas.get(incoming.key_name)):
            await quota.enter(self._client.headers)
            self._quota = quota
        parsed = await self._operation.parse()
        self._accepted = True
        if gateway.traces and self._operation.reported:
            self._span, onward = gateway.traces.begin(incoming.headers)
            incoming.headers.update(onward)
        record.run = incoming.headers.get("x-samestream-run", "")[:200]
        record.key_name, record.caller, record.replay_of = incoming.key_name, parsed.caller, incoming.replay_of
        record.request, record.resolved, record.sent = parsed.body, parsed.resolved, parsed.sent
        record.model, record.preview, record.sampling = parsed.model, parsed.preview, parsed.sampling
        record.rules, record.ruled, record.text_rules = list(parsed.rules), parsed.ruled, parsed.text_rules
        record.ignored = parsed.ignored
        incoming.model = parsed.resolved["model"] if parsed.resolved else parsed.model
        incoming.check_access(incoming.model)
        record.fingerprint, record.unmasked = await self._operation.fingerprints()
        record.seed = parsed.seed

    # 2. Find the answer: in the journal, in an equal request under way, or at a backend.

    async def _find_answer(self) -> Answer:
        gateway, operation, record, parsed = self._gateway, self._operation, self.record, self._operation.parsed
        if gateway.offline:
            record.source = "journal"
            return Answer(self._from_recording)
        backend = await gateway.router.backend_for(
            parsed.settings.backend, parsed.backend_model, self._incoming.headers
        )
        record.backend, record.revision = backend.name, backend.config.revision
        if not (gateway.pins and operation.repeatable):
            return Answer(lambda answer: self._from_backend(answer, backend), keeps_output=operation.keeps_output)
        record.caller = gateway.caller(self._incoming.headers)
        if (shared := gateway.shared_answers.get(key := record.pin_key)) and shared.joinable:
            self._joined, record.source = True, "journal"
            return shared.join()
        return Answer(lambda answer: self._from_pin(answer, backend, key)).share(gateway.shared_answers, key)

    async def _from_recording(self, answer: Answer) -> Ending:
        gateway = self._gateway
        assert gateway.offline
        query = self._operation.recording_query(self.record.fingerprint)
        recording = await gateway.offline.next_outcome(
            replace(query, former=await self._operation.former_fingerprint())
        )
        return await answer.play(recording, self._operation.replay, paced=gateway.config.offline.pace == "recorded")

    async def _from_pin(self, answer: Answer, backend: Backend, key: str) -> Ending:
        pins = self._gateway.pins
        assert pins
        pinned = await pins.find(key)
        if not pinned and (former := await self._operation.former_fingerprint()):
            older = await pins.find(self.record.pin_key_for(former))
            pinned = older if older and not older.template else None
        if pinned:
            return await answer.play(pinned, self._operation.replay, paced=False)
        return await self._from_backend(answer, backend)

    def _from_backend(self, answer: Answer, backend: Backend) -> Awaitable[Ending]:
        """`Attempts` decides on reconnecting, waiting for a model to wake, retrying, resuming and falling back."""
        gateway, operation, parsed = self._gateway, self._operation, self._operation.parsed
        named = backend.config.fallback if operation.falls_back else None
        fallback = gateway.backends[named.backend] if named else None
        relocate = gateway.router.relocator(parsed.settings.backend, parsed.backend_model, self._incoming.headers)
        answer.attempts, answer.job = Attempts(backend, backend.retries, fallback, relocate), operation.job(answer)
        return answer.attempts.run(answer.job)

    # 3. Deliver: stream the answer, or wait for all of it. Its ending is left to the next phase.

    async def _deliver(self, answer: Answer) -> Ending:
        if self._operation.streamed:
            await Delivery(answer, self._operation, self._client, self._begin_stream).run()
        return answer.ending or await answer.wait()

    async def _begin_stream(self) -> None:
        self._note_origin()
        self._set_headers()
        status, content_type, more = self._operation.head(self._answer.job if self._answer else None)
        self._client.headers |= more
        await self._client.begin(status, content_type)

    def _note_origin(self) -> None:
        """Records where the answer comes from. This runs late, because a retry can change the backend."""
        record, answer = self.record, self._answer
        if answer and (played := answer.recording):
            record.source, record.recording = "journal", played.id
            record.backend, record.dialect, record.truncated = played.backend, played.dialect, played.truncated
            record.injected, ignored = played.injected, played.ignored
            record.seed = played.seed
            record.fitted, record.template = played.fitted, played.template
        elif answer and (job := answer.job) and (attempts := answer.attempts):
            record.backend, record.revision = attempts.backend.name, attempts.backend.config.revision
            record.retries = attempts.retries
            record.fallback_from = attempts.fallback_from.name if attempts.fallback_from else ""
            record.dialect, record.truncated = job.dialect, job.truncated
            record.injected, ignored = job.injected, job.ignored
            record.fitted, record.template = job.fitted, job.template
        else:
            return
        record.ignored = list(dict.fromkeys(self._operation.parsed.ignored + ignored))

    def _set_headers(self) -> None:
        record = self.record
        if not self._operation.recorded:
            return
        values = {
            "x-samestream-id": record.id,
            "x-samestream-source": record.source,
            "x-samestream-fingerprint": record.fingerprint,
            "x-samestream-recording": record.recording,
            "x-samestream-backend": (backend := _header_list([record.backend])),
            "x-samestream-fallback": record.fallback_from and backend,
            "x-samestream-dialect": _header_list([record.dialect]),
            "x-samestream-injected": _header_list(record.injected),
            "x-samestream-fitted": _header_list(record.fitted),
            "x-samestream-ignored": _header_list(record.ignored),
        }
        if record.truncated:
            values["x-samestream-truncated"] = _header_list(f"{key}={one}" for key, one in record.truncated.items())
        self._client.headers |= {name: value for name, value in values.items() if value}

    # 4. Finish: close the record, count it, commit it, and only then send the ending.

    async def _finish(self, ending: Ending | None) -> None:
        """Runs for every request. `ending` is None if the client has left."""
        gateway, operation, client, answer = self._gateway, self._operation, self._client, self._answer
        if not self._accepted:
            self._leave_quota(0)
            if ending and ending.error:
                report_refusal(gateway, self._incoming, ending.error)
                await client.send_error(ending.error)
            return
        if answer and not answer.ending:
            await answer.cancel_unless_shared()  # first, so that the text that repairs held back is recorded too
        self._note_origin()
        self._set_headers()
        size = 3 * len(self._incoming.body) + 4 * (answer.size if answer else 0) + _RECORD_OVERHEAD
        # Copied, because the output still grows if callers share the answer.
        output = answer.output[:] if answer else []
        end = await offload(answer.size if answer else 0, operation.conclude, output, ending, client.begun)
        self._close_record(ending, end)
        self._leave_quota(len(output))
        if self._span and (traces := gateway.traces):
            traces.end(
                self._span, self.record, storable(self.record, gateway.config.journal) if traces.with_content else None
            )
        if operation.reported:
            report(self.record, operation, end.error, answer.job.resumed if answer and answer.job else "")
        committed = await self._commit(size)
        if not ending:
            return
        if committed:
            await committed
        if end.error and not (client.begun and end.data):
            end.error.partial = end.partial
            await client.send_error(end.error)
        elif not operation.streamed:
            await client.send(200, "application/json", end.data)
        else:
            if not client.begun:
                await self._begin_stream()
            await client.end(end.data)

    def _leave_quota(self, chunks: int) -> None:
        """Charges the key's quota. If a client hangs up before the usage arrives, its tokens are estimated."""
        if self._quota:
            record = self.record
            worked = chunks or (record.outcome == "cancelled" and "queued" in record.timings)
            estimate = 0 if record.usage or not worked else sum(map(len, written_in(record.request))) // 4 + chunks
            tokens = record.usage["total_tokens"] if record.usage else estimate
            self._quota.leave(tokens if record.source == "live" else 0)

    def _close_record(self, ending: Ending | None, end: Conclusion) -> None:
        record, answer, arrived = self.record, self._answer, self._incoming.arrived
        record.deltas, record.response, record.usage = end.deltas, end.response, ending.usage if ending else None
        record.timings["total"] = round(monotonic() - arrived, 6)
        if answer and answer.first_output:  # a caller that joins a shared answer gets the output so far at once
            record.timings["first_output"] = round(max(answer.first_output - arrived, 0), 6)
        if not ending:
            record.outcome, record.status = "cancelled", 499
        elif end.error:
            record.outcome, record.error = "error", end.error.to_json()
            record.status = 200 if end.data and self._client.begun else end.error.status
        if answer and answer.job:
            self._note_backend_answer(answer, saw_ending=ending is not None and ending is answer.ending, end=end)
        if record.source == "journal":
            record.deltas = None  # the recording has them

    def _note_backend_answer(self, answer: Answer, saw_ending: bool, end: Conclusion) -> None:
        """Records the backend's side.

        If callers share an answer, the first to see its ending records it as live and pins it.
        """
        record, job = self.record, answer.job
        assert job
        claims = saw_ending and not answer.claimed and end.error is (answer.ending and answer.ending.error)
        record.source = "live" if claims or not (self._joined or answer.claimed) else "journal"
        answer.claimed |= claims
        record.pinned = claims and answer.shared and answer.pinnable
        record.sent = record.sent if job.sent is None else job.sent
        record.flags, record.advice = job.flags()
        if job.dispatched:
            record.timings["queued"] = round(max(job.dispatched - self._incoming.arrived, 0), 6)
        if record.source == "live":  # the raw answer is kept once, and its repairs are counted once
            record.raw, record.repairs, record.attempts = job.raw_so_far(), job.repairs(), job.attempts()
            # A continuation may change the tokens, which is not drift.
            if end.answer_hash and job.resumed != "continued":
                weights = zlib.crc32(f"{record.backend}\0{record.revision}".encode())
                record.answer_hash = f"{weights:x}:{end.answer_hash}"

    async def _commit(self, size: int) -> "asyncio.Future[None] | None":
        """Submits the record to the journal. The returned future is done once a client can find the record there."""
        record, answer, gateway, committed = self.record, self._answer, self._gateway, None
        # Equal requests keep sharing a pinned answer in memory until the journal has it.
        holds_answer = answer.leave if answer and record.pinned else None
        if gateway.writer and self._operation.recorded:
            # A large record is packed here, so that it does not hold up other answers' commits.
            conversation, writer = self._operation.conversation, gateway.writer
            packed = await offload(size, writer.pack, record, size, conversation) if size >= 16 * LARGE else None
            committed = writer.submit(record, size, holds_answer, packed, conversation)
        elif gateway.history and self._operation.referable:
            gateway.history.remember(record)
        if answer and not holds_answer:
            answer.leave()
        return committed


def _header_list(names: Iterable[str]) -> str:
    """Clients choose these names, so they are made safe for a header."""
    listed = ",".join(names)
    return listed if listed.isascii() and listed.isprintable() and len(listed) < 2000 else quote(listed, ",")[:2000]
