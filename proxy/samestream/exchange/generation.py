"""Chat, completions, Responses and Messages."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from samestream.apis import openai, responses
from samestream.apis.base import Api, Encoder, Translation
from samestream.apis.body import read_body
from samestream.core import jsonio
from samestream.core.answer import answer_hash, gather
from samestream.core.errors import as_api_error
from samestream.core.events import Deltas, Ending
from samestream.core.jsonio import Object
from samestream.core.pictures import names_outside_media
from samestream.core.record import Record
from samestream.core.request import THINKING, Request
from samestream.core.tasks import offload
from samestream.exchange.answer import Answer, AnswerJob
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.exchange.generation_job import GenerationJob
from samestream.exchange.models import PLACEHOLDER, only_model
from samestream.exchange.operation import Conclusion, Operation, Parsed
from samestream.policy.fingerprint import canonical, fingerprint, masked
from samestream.policy.plan import Plan
from samestream.policy.thinking import thinking_wanted
from samestream.stream.recorded import recorded_answer

_PREVIEW = 80


class Generation(Operation):
    falls_back = True
    plan: Plan

    def __init__(self, gateway: Gateway, incoming: Incoming, api: Api) -> None:
        super().__init__(gateway, incoming)
        self._api, self.referable = api, bool(api.refers_to)

    async def parse(self) -> Parsed:
        gateway, api, headers, size = self.gateway, self._api, self.incoming.headers, len(self.incoming.body)
        chat = body = await offload(size, self._read)
        caller, translation = gateway.caller(headers) if api.refers_to else "", None
        if api.translate:
            referred = {}
            if api.refers_to and gateway.history and (wanted := api.refers_to(body)):
                referred = await gateway.history.find(wanted, api.path, self.incoming.key_name, caller)
            translation = await offload(size, self._translate, body, referred)
            chat = translation.chat
        self._asked = meant = openai.parse(chat, api.kind)
        if meant.model == PLACEHOLDER and (model := await only_model(gateway, api.path, headers)):
            chat, meant = chat | {"model": model}, replace(meant, model=model)
        if translation:
            meant.reports_stop = translation.reports_stop
            if translation.thinking is not None and "chat_template_kwargs" not in meant.params:
                fields = gateway.policy.thinking_fields(meant.model, translation.thinking, api.path, headers)
                if THINKING not in fields or thinking_wanted(meant.params, "") != translation.thinking:
                    chat |= fields
                    meant.params |= fields
        self.plan = plan = await offload(size, self._plan, meant)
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

    def _read(self) -> Object:
        data, gateway = self.incoming.body, self.gateway
        body = read_body(data, gateway.config.limits)
        self.conversation = gateway.conversations.recall(body, len(data), self.incoming.key_name)
        return body

    def _translate(self, body: Object, referred: Mapping[str, Record]) -> Translation:
        assert self._api.translate
        translation = self._api.translate(body, referred)
        translation.chat["messages"] = self.conversation.reuse(Translation, translation.chat["messages"])
        return translation

    def _plan(self, asked: Request) -> Plan:
        plan = self.gateway.policy.plan(asked, self._api.path, self.incoming.headers)
        plan.request.conversation = self.conversation
        if plan.had_nonce:  # without its nonce, the first message repeats too
            first, *rest = plan.request.params["messages"]
            plan.request.params["messages"] = self.conversation.reuse(Plan, [first]) + rest
        return plan

    def _new_encoder(self, api: Api) -> Encoder:
        body = (
            responses.with_sampling(self.parsed.body, self.plan.request.params) if api.refers_to else self.parsed.body
        )
        return api.encoder(self._asked, self.id, int(self.started), body)

    async def fingerprints(self) -> tuple[str, str]:
        request = self.plan.request
        if self.plan.settings.images:  # first, so that one picture has one fingerprint however it was sent
            await self.gateway.equalize_images(request, self.plan.settings.images)
        self.repeatable = not (request.draws_seed or names_outside_media(request.params.get("messages", ())))
        fingerprints = await super().fingerprints()
        if request.draws_seed and not self.gateway.offline:
            self.plan = self.plan.with_drawn_seed()
            self.parsed.seed = self.plan.request.params["seed"]
        return fingerprints

    def _fingerprints(self) -> tuple[str, str]:
        settings = self.plan.settings
        form = canonical(self.plan.request, settings, self.gateway.common)
        self._form = masked(form, settings.ignore)
        unmasked = fingerprint(form, self.conversation)
        return (fingerprint(self._form), unmasked) if settings.ignore else (unmasked, "")

    def _form_of(self, recorded: Record) -> tuple[Object, bool]:
        asked = openai.parse(recorded.asked, recorded.kind)
        plan = self.gateway.policy.plan(asked, self.incoming.path, self.incoming.headers)
        form = canonical(plan.request, plan.settings, self.gateway.common)
        former = plan.former_request()
        forms = [form, canonical(former, plan.settings, self.gateway.common)] if former else [form]
        return masked(form, plan.settings.ignore), (recorded.unmasked or recorded.fingerprint) in map(
            fingerprint, forms
        )

    async def former_fingerprint(self) -> str:
        if not (former := self.plan.former_request()):
            return ""
        settings, common = self.plan.settings, self.gateway.common
        return await offload(
            len(self.incoming.body), lambda: fingerprint(masked(canonical(former, settings, common), settings.ignore))
        )

    def replay(self, recording: Record) -> tuple[list[Any], Ending]:
        return recorded_answer(recording, self.gateway.common)

    def job(self, answer: Answer) -> AnswerJob:
        return GenerationJob(answer, self.incoming, self.plan, self.gateway.config.limits.event)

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
            end.partial = whole  # the only way for a non-streaming client to get the text before the failure
        else:
            end.data = jsonio.dumps(whole)
        return end


def _preview(request: Request) -> str:
    last = request.params["messages"][-1].get("content") if request.kind == "chat" else request.prompts[0]
    if isinstance(last, list):
        last = next((part["text"] for part in last if isinstance(part, dict) and "text" in part), "")
    return last[:_PREVIEW] if isinstance(last, str) else ""
