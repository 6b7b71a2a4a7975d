"""Chat, completions, Responses and Messages."""

import contextlib
import itertools
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from samestream.apis import openai
from samestream.apis.base import Api, Encoder, read_body
from samestream.core import jsonio
from samestream.core.answer import answer_hash, gather
from samestream.core.errors import ApiError, Retry, as_api_error
from samestream.core.events import Deltas, Ending
from samestream.core.jsonio import Object
from samestream.core.pictures import names_outside_media
from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.core.request import Request
from samestream.core.tasks import offload
from samestream.dialects.dialect import Dialect, Outgoing
from samestream.exchange.answer import Answer, AnswerJob
from samestream.exchange.client import Incoming
from samestream.exchange.forwarding import Forwarding
from samestream.exchange.gateway import Gateway
from samestream.exchange.models import PLACEHOLDER, only_model
from samestream.exchange.operation import Conclusion, Operation, Parsed
from samestream.policy.fingerprint import canonical, fingerprint, masked
from samestream.policy.plan import Plan
from samestream.repairs.loops import NAN_ADVICE
from samestream.stream.pipeline import Pipeline, encode
from samestream.stream.recorded import recorded_answer
from samestream.upstream.attempts import Attempts
from samestream.upstream.call import Message
from samestream.upstream.connection import Origin
from samestream.upstream.pool import Placement
from samestream.upstream.tokenizer import RemoteTokenizer
from samestream.upstream.truncation import Truncation

_PREVIEW = 80


class Generation(Operation):
    falls_back = True
    plan: Plan

    def __init__(self, gateway: Gateway, incoming: Incoming, api: Api) -> None:
        super().__init__(gateway, incoming)
        self._api, self.referable = api, bool(api.refers_to)

    async def parse(self) -> Parsed:
        gateway, api, headers, size = self.gateway, self._api, self.incoming.headers, len(self.incoming.body)
        chat = body = await offload(size, read_body, self.incoming.body, gateway.config.limits.json_depth)
        caller, translation = gateway.caller(headers) if api.refers_to else "", None
        if api.translate:
            referred = {}
            if api.refers_to and gateway.history and (wanted := api.refers_to(body)):
                referred = await gateway.history.find(wanted, api.path, self.incoming.key_name, caller)
            translation = await offload(size, api.translate, body, referred)
            chat = translation.chat
        self._asked = meant = openai.parse(chat, api.kind)
        if meant.model == PLACEHOLDER and (model := await only_model(gateway, api.path, headers)):
            chat, meant = chat | {"model": model}, replace(meant, model=model)
        if translation:
            meant.reports_stop = translation.reports_stop
            wants_switch = translation.thinking is not None and "chat_template_kwargs" not in meant.params
            thinking = bool(translation.thinking)
            if wants_switch and (switch := gateway.policy.thinking_switch(meant.model, thinking, api.path, headers)):
                chat["chat_template_kwargs"] = meant.params["chat_template_kwargs"] = switch
        self.plan = plan = await offload(size, gateway.policy.plan, meant, api.path, headers)
        request = plan.request
        self.parsed = parsed = Parsed(body, self._asked.model, request.model, plan.rules, plan.settings)
        parsed.resolved, parsed.caller = None if chat is body else chat, caller
        parsed.preview, parsed.sampling = _preview(self._asked), request.sampling
        parsed.ignored = translation.ignored if translation else []
        if plan.rules:
            parsed.ruled, parsed.text_rules = plan.ruled_values(), plan.text_settings()
        self._encoder = self._new_encoder(api)
        self.streamed, self.encode, self.keep_alive = request.stream, self._encoder.encode, self._encoder.keep_alive
        return parsed

    def _new_encoder(self, api: Api) -> Encoder:
        return api.encoder(self._asked, self.id, int(self.started), self.parsed.body)

    async def fingerprints(self) -> tuple[str, str]:
        request = self.plan.request
        if self.plan.settings.images:  # first, so that one picture has one fingerprint however it was sent
            await self.gateway.equalize_images(request, self.plan.settings.images)
        self.repeatable = not (request.drew_seed or names_outside_media(request.params.get("messages", ())))
        return await super().fingerprints()

    def _fingerprints(self) -> tuple[str, str]:
        settings = self.plan.settings
        form = canonical(self.plan.request, settings, self.gateway.common)
        self._form = masked(form, settings.ignore)
        return fingerprint(self._form), fingerprint(form) if settings.ignore else ""

    def _form_of(self, recorded: Record) -> tuple[Object, bool]:
        asked = openai.parse(recorded.asked, recorded.kind)
        plan = self.gateway.policy.plan(asked, self.incoming.path, self.incoming.headers)
        form = canonical(plan.request, plan.settings, self.gateway.common)
        return masked(form, plan.settings.ignore), fingerprint(form) == (recorded.unmasked or recorded.fingerprint)

    def replay(self, recording: Record) -> tuple[list[Any], Ending]:
        return recorded_answer(recording, self.gateway.common)

    def job(self, answer: Answer) -> AnswerJob:
        return _GenerationJob(answer, self.incoming, self.plan, self.gateway.config.limits.event)

    def _conclude(self, output: list[Any], ending: Ending | None, begun: bool) -> Conclusion:
        deltas, encoder = Deltas(output).joined(), self._encoder
        choices = gather(deltas + ending.finishes if ending else deltas)
        if ending and ending.finishes and (error := encoder.check(choices)):
            ending, choices = Ending(usage=ending.usage, error=error), gather(deltas)
        end = Conclusion(
            ending.error if ending else None, deltas=Deltas(output + ending.finishes if ending else output)
        )
        whole, usage = None, ending.usage if ending else None
        if choices:  # the journal keeps every answer in OpenAI's protocol
            plain = self._new_encoder(openai.BY_KIND[self._api.kind]) if self._api.translate else encoder
            whole = end.response = plain.whole(choices, usage)
        if not ending:
            return end
        if self.repeatable and not end.error:
            end.answer_hash = answer_hash(choices)
        if self.streamed and (begun or not end.error):
            try:
                end.data = encoder.end(ending)
            except Exception as error:
                end.error, end.answer_hash = as_api_error(error), ""
                end.data = encoder.failure(end.error)
            return end
        if choices and self._api.translate:
            whole = encoder.whole(choices, usage)
        if end.error:
            end.partial = whole  # text that came before the failure has no other way to a client that does not stream
        else:
            end.data = jsonio.dumps(whole)
        return end


def _preview(request: Request) -> str:
    last = request.params["messages"][-1].get("content") if request.kind == "chat" else request.prompts[0]
    if isinstance(last, list):
        last = next((part["text"] for part in last if isinstance(part, dict) and "text" in part), "")
    return last[:_PREVIEW] if isinstance(last, str) else ""


class _GenerationJob(Forwarding):
    _outgoing: Outgoing
    _pipeline: Pipeline | None = None

    def __init__(self, answer: Answer, incoming: Incoming, plan: Plan, longest_event: int) -> None:
        super().__init__(answer, incoming)
        self._plan = plan
        self._longest_event = longest_event

    async def _prepare(self, attempts: Attempts, placement: Placement) -> None:
        backend, client, plan = attempts.backend, self._incoming.headers, self._plan
        self._pipeline, self._working, self.sent = None, False, None
        fallback = attempts.fallback_from and attempts.fallback_from.config.fallback
        request, model = plan.request, fallback and fallback.model
        if model or plan.settings.truncate:  # a copy, because each backend counts and cuts for itself
            request = replace(request, params=dict(request.params), model=model or request.model)
            plan = replace(plan, request=request)
        dialect = await backend.identify(client)
        self._headers, self.dialect = backend.credentials.headers(client), dialect.name
        self._dialect = dialect = await backend.surveyed(dialect, self._headers)
        backend.hosting.check_model(request.model)
        entry = await backend.model_entry(request.model, dialect, client)
        if plan.settings.truncate:
            await self._truncate(plan, dialect)
        self._text_rules = plan.text
        self._outgoing = outgoing = await offload(len(self._incoming.body), encode, plan, dialect, entry)
        self.sent, self.injected, self.ignored = outgoing.body, outgoing.injected, outgoing.ignored
        if len(backend.pool.replicas) > 1 and request.kind == "chat":
            # Every later turn repeats the messages before the first answer.
            messages = request.params["messages"]
            opening = list(itertools.takewhile(lambda message: message["role"] != "assistant", messages))
            placement.conversation = hash(await offload(len(self._incoming.body), jsonio.dumps, opening))
            placement.continues = len(opening) < len(messages)

    async def _truncate(self, plan: Plan, dialect: Dialect) -> None:
        assert plan.settings.truncate
        tokenizer = RemoteTokenizer(self._backend, dialect, self._incoming.headers, plan.request.model, "`truncate`")
        self.truncated = await Truncation(plan.settings.truncate, tokenizer).apply(plan.request)
        if plan.text.echoed:
            plan.text = replace(plan.text, echoed=plan.request.prompts)

    async def begin(self, attempts: Attempts) -> None:
        await super().begin(attempts)
        if self._outgoing.before:
            self._working = True
            await self._backend.run(self._outgoing.before, self._headers, self.replica)

    def _new_reader(self) -> Pipeline:
        self._pipeline = Pipeline(self._dialect, self._outgoing.expected, self._text_rules, self._longest_event)
        return self._pipeline

    async def _message(self) -> Message:
        outgoing = self._outgoing
        body = (
            await offload(len(self._incoming.body), jsonio.dumps, outgoing.body) if outgoing.method == "POST" else b""
        )
        return Message(outgoing.method, outgoing.path, self._headers, body)

    async def send(self, new_connection: bool) -> Ending:
        outgoing = self._outgoing
        try:
            ending = await super().send(new_connection)
        except ApiError as error:
            if self.raw.status in (404, 405) and outgoing.other_path:
                outgoing.path, outgoing.other_path, error.retry = outgoing.other_path, None, Retry.now
            raise
        assert self._pipeline
        all_choices = len(ending.finishes) >= outgoing.expected.choices or self._pipeline.decoder.done
        self.flawless = all_choices and not self._pipeline.notes.flags
        return ending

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

    def repairs(self) -> list[str]:
        return sorted(self._pipeline.notes.repairs) if self._pipeline else []

    def flags(self) -> tuple[list[str], str]:
        flags = self._pipeline.notes.flags if self._pipeline else set()
        advice = NAN_ADVICE if Flag.nan_logits in flags else ""
        return sorted(flags | {Flag.truncated_prompt} if self.truncated else flags), advice
