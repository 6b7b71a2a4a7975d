"""Surveys an app, and plans the calls that make it answer a request."""

import contextlib

import yaml

from samestream.config.dialect_pack import DialectPack
from samestream.config.packs import Common
from samestream.config.schema import AppMapping
from samestream.core.errors import ApiError, bad_answer
from samestream.core.jsonio import Object
from samestream.core.request import Request
from samestream.dialects.decoder import Expected
from samestream.dialects.dialect import AnswerRules, Dialect, Outgoing
from samestream.dialects.gradio.app import GradioApp, Link, Slot
from samestream.dialects.gradio.decoder import GradioDecoder
from samestream.dialects.gradio.inputs import (
    CONVERSATION,
    ChatTurn,
    assign_roles,
    history_for,
    turns_of,
    unsupported,
    variable_in,
)
from samestream.dialects.gradio.sampler import SamplerInputs
from samestream.dialects.gradio.session import GradioSession
from samestream.dialects.script import Script, fetch_json


class Gradio(Dialect):
    """The dialect before the app's endpoints are known. `survey` returns the dialect for a specific app."""

    decoder_type = GradioDecoder

    def survey(self, mapping: AppMapping) -> Script[Dialect]:
        config = yield from fetch_json("/config")
        info = {}
        try:
            with contextlib.suppress(ApiError):  # an app may hide /info; inputs are then matched by label
                info = yield from fetch_json(f"{config.get('api_prefix') or ''}/info")
            app = GradioApp(config, info)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise bad_answer("the backend's /config does not describe a Gradio app") from None
        if not str(config.get("protocol")).startswith("sse_v"):
            raise bad_answer(f"the app's Gradio {app.major} queue protocol is too old; upgrade to 4.16 or newer")
        return _Surveyed(self.pack, self.common, app, mapping)

    def _encode(self, request: Request, answer_rules: AnswerRules) -> Outgoing:
        body = {"note": "the calls depend on the app, which is asked for them with each request"}
        return Outgoing("/queue/join", body, {}, [], Expected(True, True, request.model, 1))


class _Surveyed(Gradio):
    def __init__(self, pack: DialectPack, common: Common, app: GradioApp, mapping: AppMapping) -> None:
        super().__init__(pack, common)
        self._app = app
        self._mapping = mapping

    def _chain(self, with_history: bool) -> list[Link]:
        calls = self._mapping.calls
        chain = self._app.mapped_chain(calls) if calls else self._app.guessed_chain(with_history)
        assign_roles(chain, self.pack)
        return chain

    def _encode(self, request: Request, answer_rules: AnswerRules) -> Outgoing:
        turns = turns_of(request)
        *history, last = (turn for turn in turns if turn.role != "system")
        chain = self._chain(bool(history))
        slots = {
            self.common.aliases.get(name, name): link.endpoint.inputs[at]
            for link in chain
            for at, value in link.mapped.items()
            if (name := variable_in(value)) is not None
        }
        sampler = SamplerInputs(
            request, {name: slot for name, slot in slots.items() if name not in CONVERSATION}, self.common
        )
        values = sampler.values | self._conversation(turns, history, last, slots)
        values |= {alias: values[name] for alias, name in self.common.aliases.items() if name in values}
        output = next(link.output for link in chain if link.output is not None)
        # A chatbot's first update may still end with the previous answer.
        stale = [turn.text.strip() for turn in history[-1:] if turn.role == "assistant" and _answers_in_chatbot(chain)]
        reading = {
            "output": output,
            "diffs": self._app.diffs,
            "placeholders": [*self.pack.placeholders, *self._mapping.placeholders, *stale],
        }
        stream = request.stream or answer_rules.cuts_loops or bool(request.stops)
        body: Object = {"calls": [], "read": reading, "stream": stream}
        outgoing = Outgoing(
            "",
            body,
            sampler.injected,
            sampler.ignored,
            Expected(request.kind == "chat", stream, request.model, 1, sent=body),
        )
        session = GradioSession(self._app, values, outgoing)
        answering = next(at for at, link in enumerate(chain) if link.output is not None)
        outgoing.before = session.start(turns, chain[: answering + 1])
        outgoing.after = session.run(chain[answering + 1 :]) if chain[answering + 1 :] else None
        return outgoing

    def _conversation(
        self, turns: list[ChatTurn], history: list[ChatTurn], last: ChatTurn, slots: dict[str, Slot]
    ) -> Object:
        if "message" not in slots:
            raise unsupported("no input of the Gradio app is mapped to $message")
        if history and "history" not in slots:
            raise unsupported("this Gradio app offers no way to set its history, so it can answer only a first message")
        multimodal = slots["message"].kind == "multimodaltextbox"
        if len(last.files) > ("image" in slots) and not (multimodal or "images" in slots):
            raise unsupported(f"this Gradio app takes {'only one image' if 'image' in slots else 'no images'}")
        system = "\n\n".join(turn.text for turn in turns if turn.role == "system")
        text = f"{system}\n\n{last.text}" if system and "system" not in slots else last.text
        values: Object = {"message": {"text": text, "files": last.files} if multimodal else text, "images": last.files}
        values |= {"image": last.files[0] if last.files else None} | ({"system": system} if system else {})
        if history:
            values["history"] = history_for(history, slots["history"], self._app.major)
        return values

    def overview(self) -> str:
        lines = [f"Gradio {self._app.major}, with these endpoints:"]
        for one in self._app.endpoints:
            if one.public:
                inputs, outputs = (", ".join(map(_describe, side)) for side in (one.inputs, one.outputs))
                lines.append(f"  {one.name}({inputs}) -> {outputs}")
        try:
            chain = self._chain(with_history=True)
        except ApiError as error:
            if self._mapping.calls:
                raise
            return "\n".join([*lines, error.message.partition(";")[0].capitalize()])
        calls = [
            {
                "endpoint": link.endpoint.name or link.endpoint.number,
                "inputs": {link.endpoint.inputs[at].name or at: value for at, value in sorted(link.mapped.items())},
            }
            | ({} if link.output is None else {"output": link.output})
            for link in chain
        ]
        lead = (
            "The configured mapping, with the inputs that are matched by name:"
            if self._mapping.calls
            else "A mapping to start from; it applies when no mapping is configured:"
        )
        return "\n".join([*lines, lead, yaml.safe_dump({"mapping": {"calls": calls}}, sort_keys=False).rstrip()])


def _answers_in_chatbot(chain: list[Link]) -> bool:
    return any(link.output is not None and link.endpoint.outputs[link.output].kind == "chatbot" for link in chain)


def _describe(slot: Slot) -> str:
    span = f" {slot.props['minimum']} to {slot.props['maximum']}" if slot.kind == "slider" else ""
    return f"{name}: {slot.kind}{span}" if (name := slot.name or slot.label) else slot.kind + span
