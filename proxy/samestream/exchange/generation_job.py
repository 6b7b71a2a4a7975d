"""Gets a generated answer from a backend: it fits the request, sends it, and reads the answer through the repairs."""

import contextlib
import itertools
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, Retry
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Raw
from samestream.core.repair import Fit, Flag, Repair
from samestream.core.request import Request
from samestream.core.tasks import offload
from samestream.dialects.dialect import Outgoing
from samestream.exchange.answer import Answer
from samestream.exchange.client import Incoming
from samestream.exchange.forwarding import Forwarding
from samestream.exchange.resumption import Resumption, continuation_of
from samestream.policy.fitting.ceiling import with_lower_ceiling, without_needless_ceiling
from samestream.policy.fitting.choices import count_requests, single_choice
from samestream.policy.plan import Plan
from samestream.repairs.loops import NAN_ADVICE
from samestream.stream.overlap import DIVERGED
from samestream.stream.pipeline import Pipeline, encode
from samestream.stream.series import Series
from samestream.upstream.attempts import Attempts
from samestream.upstream.call import Message
from samestream.upstream.origin import Origin
from samestream.upstream.pool import Placement
from samestream.upstream.tokenizer import RemoteTokenizer
from samestream.upstream.truncation import Truncation


class GenerationJob(Forwarding):
    _outgoing: Outgoing
    _pipeline: Pipeline | None = None
    _resumption: Resumption | None = None  # once an attempt has failed after output
    _conversation: int | None = None

    def __init__(self, answer: Answer, incoming: Incoming, plan: Plan, longest_event: int) -> None:
        super().__init__(answer, incoming)
        self._asked = plan
        self._size = len(incoming.body)
        self._longest_event = longest_event
        self._series = Series(1)

    async def _prepare(self, attempts: Attempts, placement: Placement) -> None:
        if self._resumption:
            # The request has already been through the queue, so a full queue must not reject it.
            placement.own, placement.conversation = True, self._conversation
            return await self._prepare_resuming(self._resumption)
        backend, client, plan = attempts.backend, self._incoming.headers, self._asked
        self._resumable = backend.config.resume and backend.retries > 0
        self._pipeline, self._working, self.sent = None, False, None
        fallback = attempts.fallback_from and attempts.fallback_from.config.fallback
        request, model = plan.request, fallback and fallback.model
        if model or plan.settings.truncate:  # a copy, because each backend counts and cuts for itself
            request = replace(request, params=dict(request.params), model=model or request.model)
            plan = replace(plan, request=request)
        dialect = await backend.identify(client)
        self._headers, self.dialect = backend.credentials.headers(client), dialect.name
        dialect = await backend.surveyed(dialect, self._headers)
        backend.hosting.check_model(request.model)
        entry = await backend.model_entry(request.model, dialect, client)
        self._dialect = dialect = dialect.variant(request.kind, entry)
        fitted = await backend.templates.fit(plan, dialect, client, self._size)
        self._plan, self._unfitted = fitted.plan, fitted.ignored
        self.fitted, self.template = fitted.changes, fitted.template
        if plan.settings.truncate:
            await self._truncate(self._plan)
        if plan.settings.fit and dialect.pack.reserves_within:
            unlimited = await offload(self._size, without_needless_ceiling, self._plan.request, dialect.pack, entry)
            self._plan.request = unlimited or self._plan.request
            self.fitted += [Fit.lower_max_tokens] if unlimited else []
        self._series = Series(request.n)
        self._count = count_requests(request, dialect.pack) if plan.settings.fit else 1
        self.fitted += [Fit.split_choices] if self._count > 1 else []
        await self._encode(single_choice(self._plan.request, 0) if self._count > 1 else self._plan.request)
        if backend.balances and request.kind == "chat":
            # Every later turn repeats the messages before the first answer.
            messages = request.params["messages"]
            opening = list(itertools.takewhile(lambda message: message["role"] != "assistant", messages))
            placement.conversation = self._conversation = hash(await offload(self._size, jsonio.dumps, opening))
            placement.continues = len(opening) < len(messages)
        return None

    async def _prepare_resuming(self, resumption: Resumption) -> None:
        pipeline, continuation = self._pipeline, None
        resumption.result = "cancelled"  # overwritten if the attempt ends
        lifted = pipeline and pipeline.notes.repairs & {Repair.lift_reasoning, Repair.lift_tool_calls}
        if pipeline and pipeline.received and resumption.may_continue and not lifted:
            so_far = pipeline.received.plain_content(), len(self.answer.output)
            plan, client = replace(self._plan, request=self._request), self._incoming.headers
            continuation = await continuation_of(plan, *so_far, self._backend, self._dialect, client)
        resumption.continuation, self._working = continuation, False
        self._outgoing = await self._outgoing_for(continuation.request if continuation else self._request)

    async def _truncate(self, plan: Plan) -> None:
        assert plan.settings.truncate
        client, model = self._incoming.headers, plan.request.model
        tokenizer = RemoteTokenizer(self._backend, self._dialect, client, model, "`truncate`")
        self.truncated = await Truncation(plan.settings.truncate, tokenizer).apply(plan.request)
        if plan.text.echoed:
            plan.text = replace(plan.text, echoed=plan.request.prompts)

    async def _outgoing_for(self, request: Request) -> Outgoing:
        plan = self._plan if request is self._plan.request else replace(self._plan, request=request)
        return await offload(self._size, encode, plan, self._dialect)

    async def _encode(self, request: Request) -> None:
        self._request, self._outgoing = request, await self._outgoing_for(request)
        if not self._series.endings:  # if choices are split, the record keeps the first request
            self.sent, self.injected = self._outgoing.body, self._outgoing.injected
            self.ignored = self._outgoing.ignored + self._unfitted

    def _new_reader(self) -> Pipeline:
        expected, first_index = self._outgoing.expected, len(self._series.endings)
        if self._resumption and self._pipeline:
            self._pipeline.resume(expected, *self._given())
        else:
            rules, longest = self._plan.text, self._longest_event
            self._pipeline = Pipeline(self._dialect, expected, rules, longest, first_index, self._resumable)
        return self._pipeline

    def _given(self) -> tuple[int, int]:
        """The characters and tokens of the answer that the current attempt has in its prompt."""
        continuation = self._resumption and self._resumption.continuation
        return (continuation.characters, continuation.tokens) if continuation else (0, 0)

    async def _message(self) -> Message:
        outgoing = self._outgoing
        body = await offload(self._size, jsonio.dumps, outgoing.body) if outgoing.method == "POST" else b""
        return Message(outgoing.method, outgoing.path, self._headers, body)

    async def send(self, new_connection: bool) -> Ending:
        """If each choice is a separate request, the requests run in sequence on the same replica."""
        series = self._series
        while True:
            ending = await self._send_one(new_connection)
            assert self._pipeline
            complete = len(ending.finishes) >= self._outgoing.expected.choices or self._pipeline.decoder.done
            if len(series.endings) + 1 == self._count:
                self._note_attempt(None)
                flagged = self._pipeline.notes.flags or series.notes.flags
                self.flawless = complete and not flagged and self.resumed != "continued"
                if series.endings:
                    self.answer.size += series.size
                    ending = series.ending(ending)
                    self.usage = ending.usage
                return ending
            series.add(ending, self._raw_of_request() or self.raw, self._pipeline.notes)
            if resumption := self._resumption:
                resumption.continued |= resumption.continuation is not None
                resumption.raws, resumption.continuation = [], None
            self.raw, self._pipeline = Raw(), None
            if self.replica and (follow_up := self._follow_up(self.replica)):
                await follow_up
            await self._encode(single_choice(self._plan.request, len(series.endings)))

    async def _send_one(self, new_connection: bool) -> Ending:
        outgoing = self._outgoing
        try:
            if before := outgoing.before:
                self._working, outgoing.before = True, None
                await self._backend.run(before, self._headers, self.replica)
            return await super().send(new_connection)
        except ApiError as error:
            if self.raw.status in (404, 405) and outgoing.other_path:
                outgoing.path, outgoing.other_path, error.retry = outgoing.other_path, None, Retry.now
            elif lowered := self._lowered(error):
                await self._encode(lowered)
                self.fitted, error.retry = list(dict.fromkeys([*self.fitted, Fit.lower_max_tokens])), Retry.now
            elif self._resumable and self.answer.first_output and error.retry is not Retry.now:
                await self._note_break(error)
            raise

    async def _note_break(self, error: ApiError) -> None:
        resumption = self._resumption = self._resumption or Resumption(error)
        self._note_attempt(error)
        if self.raw.status == 200 and self.raw.pieces:
            resumption.raws.append(self._marked(self.raw))
            self.raw = Raw()
        if resumption.continuation and (error.code == DIVERGED or error.fault == "client"):
            resumption.may_continue, error.retry = False, Retry.now
            await self._prepare_resuming(resumption)

    def _note_attempt(self, error: ApiError | None) -> None:
        if (resumption := self._resumption) and self.replica:
            passed_on = self._pipeline and self._pipeline.producing and not (error and error.code == DIVERGED)
            resumption.continued |= bool(resumption.continuation and (passed_on or not error))
            resumption.note(self.replica.url, monotonic() - self._arrived, error)

    def may_repeat(self, error: ApiError) -> bool:
        is_open = not (self._pipeline and self._pipeline.closed)
        return self.answer.first_output is None or (self._resumption is not None and is_open)

    def may_switch(self) -> bool:
        return self.answer.first_output is None

    def give_up(self, error: BaseException) -> BaseException:
        if self._pipeline and not self._pipeline.closed:
            now = monotonic()
            if held := self._pipeline.abandon(int((now - self._arrived) * 1000)):
                self.answer.publish(held, now)
        return self._resumption.failure(error) if self._resumption and isinstance(error, ApiError) else error

    def _lowered(self, error: ApiError) -> Request | None:
        refused = self._plan.settings.fit and self._pipeline and not (self._pipeline.producing or any(self._given()))
        return with_lower_ceiling(self._request, error, self._dialect.common) if refused else None

    def _follow_up(self, replica: Origin) -> Coroutine[Any, Any, None] | None:
        abort, after = self._outgoing.abort if self._working else None, self._outgoing.after
        backend, headers = self._backend, self._headers

        async def follow_up() -> None:
            if abort:
                with contextlib.suppress(ApiError):
                    await backend.fetch(Message("POST", abort[0], headers, jsonio.dumps(abort[1])), replica, False)
            if after:
                await backend.run(after, headers, replica)

        return follow_up() if abort or after else None

    def raw_so_far(self) -> Raw | None:
        return self._series.raw(self._raw_of_request())

    def _raw_of_request(self) -> Raw | None:
        """The joined raw bytes of every attempt that produced a part of the current request's answer."""
        latest = super().raw_so_far()
        if not (broken := self._resumption and self._resumption.raws):
            return latest
        return Raw.joined([*broken, self._marked(latest)] if latest and latest.status == 200 else broken)

    def _marked(self, raw: Raw) -> Raw:
        return replace(raw, resumes=[[0, *self._given()]]) if self._resumption and self._resumption.raws else raw

    @property
    def resumed(self) -> str:
        return self._resumption.result if self._resumption else ""

    def attempts(self) -> list[Object]:
        return self._resumption.attempts[:] if self._resumption and self.resumed else []

    def repairs(self) -> list[str]:
        return sorted(self._series.notes.repairs.union(self._pipeline.notes.repairs if self._pipeline else ()))

    def flags(self) -> tuple[list[str], str]:
        flags = self._series.notes.flags.union(self._pipeline.notes.flags if self._pipeline else ())
        advice = NAN_ADVICE if Flag.nan_logits in flags else ""
        flags.update([Flag.truncated_prompt] * bool(self.truncated), [Flag.resumed] * bool(self.resumed))
        return sorted(flags), advice
