"""A Gradio app's endpoints, read from its config, and the chain of calls that produces an answer."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samestream.config.schema import MappedCall
from samestream.config.yamlfile import suggestion
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object

TEXT_BOXES = ("textbox", "multimodaltextbox")


def mismatch(problem: str) -> ApiError:
    return ApiError(
        502,
        f"{problem}; `samestream check` lists the app's endpoints, with a mapping to start from",
        "mapping_mismatch",
    )


def plain(name: object) -> str:
    """`Top-p (nucleus sampling)` and `top_p` are both `topp`."""
    return re.sub(r"\(.*|[\W_]", "", str(name or "").lower())


class Slot(NamedTuple):
    """An input or an output of an endpoint."""

    component: int
    kind: str
    props: Object
    name: str = ""  # the function's parameter name, if the app reports it

    @property
    def label(self) -> str:
        label = self.props.get("label") or ""
        return "" if not isinstance(label, str) or label.startswith("__i18n__") else label


class Endpoint(NamedTuple):
    number: int
    name: str
    inputs: list[Slot]
    outputs: list[Slot]
    public: bool
    queued: bool
    triggers: list[Any]
    after: int | None  # the endpoint that the page calls before this one


@dataclass
class Link:
    """One call of a chain."""

    endpoint: Endpoint
    mapped: dict[int, Any] = field(default_factory=dict)  # by position
    output: int | None = None  # the position of the answer; set only on the call that returns it


class GradioApp:
    def __init__(self, config: Object, info: Object) -> None:
        self.major = int(str(config["version"]).partition(".")[0])
        self.prefix: str = config.get("api_prefix") or ""
        self.diffs = config.get("protocol") != "sse_v1"
        components = {one["id"]: one for one in config["components"]}

        def slots(ids: list[int], parameters: list[Object]) -> list[Slot]:
            kinds = [components.get(one, {}).get("type", "") for one in ids]
            told = len(parameters) == sum(kind != "state" for kind in kinds)
            names = iter([one.get("parameter_name") or "" for one in parameters] if told else ())
            return [
                Slot(one, kind, components.get(one, {}).get("props") or {}, "" if kind == "state" else next(names, ""))
                for one, kind in zip(ids, kinds, strict=True)
            ]

        self.endpoints = []
        for position, one in enumerate(config["dependencies"]):
            name = one.get("api_name") or ""
            described = (info.get("named_endpoints") or {}).get(f"/{name}") or {}
            public = bool(name) and one.get("show_api", True) and one.get("api_visibility", "public") == "public"
            if one.get("backend_fn", True):
                inputs = slots(one["inputs"], described.get("parameters") or [])
                outputs = slots(one["outputs"], [])
                queued = one.get("queue") is not False
                self.endpoints.append(
                    Endpoint(
                        one.get("id", position),
                        name,
                        inputs,
                        outputs,
                        public,
                        queued,
                        one.get("targets") or [],
                        one.get("trigger_after"),
                    )
                )

    def chat_interface(self) -> Endpoint | None:
        """The endpoint that `gr.ChatInterface` adds for API clients. It writes the answer to a separate component."""
        for one in self.endpoints:
            shaped = len(one.inputs) > 1 and len(one.outputs) > 1 and one.inputs[0].kind in TEXT_BOXES
            if one.public and shaped and one.inputs[1].component == one.outputs[1].component:
                answer = one.outputs[0]
                if answer.label == "Response" and answer.component != one.inputs[0].component:
                    return one
        return None

    def guessed_chain(self, with_history: bool) -> list[Link]:
        if api := self.chat_interface():
            return self._chat_chain(api, with_history)
        starts = [
            one
            for one in self.endpoints
            if one.public and one.after is None and any(slot.kind in TEXT_BOXES for slot in one.inputs)
        ]
        chains = [chain for one in starts if (chain := self._following(one))]
        chats = [chain for chain in chains if chain[-1].endpoint.outputs[chain[-1].output or 0].kind == "chatbot"]
        if not chats and len(chains) != 1:
            raise mismatch("the app has no obvious chat endpoint, so the backend needs a `mapping`")
        return (chats or chains)[0]

    def _chat_chain(self, api: Endpoint, with_history: bool) -> list[Link]:
        message, history = api.inputs[:2]
        answering = Link(api, {0: "$message"} | ({1: "$history"} if history.kind == "chatbot" else {}), 0)
        if not with_history or history.kind == "chatbot":
            return [answering]
        # Gradio silently drops history that is passed as the state input. The page sets that state from its chatbot.
        for one in self.endpoints:
            if [slot.kind for slot in one.inputs] == ["chatbot"] and one.outputs[:1] == [history]:
                return [Link(one, {0: "$history"}), answering]
        # Gradio 4 has no endpoint that sets the state, but the endpoints that its page calls take the chatbot.
        for one in self.endpoints:
            chain = self._following(one) if [message.component, "submit"] in one.triggers else []
            if chain and [slot.kind for slot in chain[-1].endpoint.inputs[:2]] == ["state", "chatbot"]:
                chain[0].mapped[0] = "$message"
                chain[1].mapped[1] = "$history"
                return chain
        return [answering]

    def _following(self, first: Endpoint) -> list[Link]:
        """What the page calls after `first`, up to the last call that shows text."""
        chain = [first]
        while (
            later := next((one for one in self.endpoints if one.after == chain[-1].number), None)
        ) and later not in chain:
            chain.append(later)
        typed_in = {slot.component for slot in first.inputs}
        for kinds in (("chatbot",), ("textbox", "markdown", "json")):
            for length in range(len(chain), 0, -1):
                outputs = chain[length - 1].outputs
                shown = (
                    at
                    for at, slot in enumerate(outputs)
                    if slot.kind in kinds and (slot.kind == "chatbot" or slot.component not in typed_in)
                )
                if (output := next(shown, None)) is not None:
                    return [*map(Link, chain[: length - 1]), Link(chain[length - 1], output=output)]
        return []

    def mapped_chain(self, calls: list[MappedCall]) -> list[Link]:
        chain = []
        for call in calls:
            wanted = str(call.endpoint).removeprefix("/")
            if not (endpoint := next((one for one in self.endpoints if wanted in (one.name, str(one.number))), None)):
                raise mismatch(
                    f"the app has no endpoint `{wanted}`; "
                    f"{suggestion(wanted, (one.name for one in self.endpoints if one.name))}"
                )
            mapped = {
                _position(key, endpoint.inputs, f"input of `{wanted}`"): value for key, value in call.inputs.items()
            }
            output = (
                None if call.output is None else _position(str(call.output), endpoint.outputs, f"output of `{wanted}`")
            )
            chain.append(Link(endpoint, mapped, output))
        return chain


def _position(key: str, slots: list[Slot], what: str) -> int:
    for spelled in (lambda slot, at: slot.name, lambda slot, at: slot.label, lambda slot, at: str(at)):
        for at, slot in enumerate(slots):
            if key == spelled(slot, at):
                return at
    raise mismatch(
        f"`{key}` is not an {what}; "
        f"{suggestion(key, (slot.name or slot.label or str(at) for at, slot in enumerate(slots)))}"
    )
