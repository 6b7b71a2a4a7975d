"""A dialect is a pack's data, joined with the code of the protocol that the pack names."""

import operator
import secrets
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from samestream.config.dialect_pack import DialectPack
from samestream.config.packs import Common
from samestream.config.schema import AppMapping
from samestream.core.errors import ApiError, bad_request
from samestream.core.jsonio import Object
from samestream.core.repair import Repair
from samestream.core.request import Request
from samestream.dialects.decoder import Decoder, Expected
from samestream.dialects.openai_decoder import OpenAIDecoder
from samestream.dialects.parameters import WireParameters, shape_response_format, wire_parameters
from samestream.dialects.script import Script

_PATHS = {"chat": "/v1/chat/completions", "completion": "/v1/completions"}
_ROLE = operator.itemgetter("role")


@dataclass(slots=True)
class Outgoing:
    """The request as a backend gets it."""

    path: str
    body: Object
    injected: Object
    ignored: list[str]
    expected: Expected
    abort: tuple[str, Object] | None = None  # what to POST where, to cancel it
    method: str = "POST"
    other_path: str | None = None  # to try if `path` does not exist
    before: Script[None] | None = None  # requests that come first; they may fill in this request's fields
    after: Script[None] | None = None  # requests that follow, whatever the outcome


class AnswerRules(NamedTuple):
    """What the proxy's own text rules mean for the request that the backend gets."""

    enforces_stops: bool = True
    thinks: bool = False  # the backend would apply stops to the model's reasoning
    cuts_loops: bool = False


def only_prompt(request: Request, server: str) -> str:
    if len(request.prompts) != 1 or not isinstance(request.prompts[0], str):
        raise bad_request(f"{server} takes one prompt, as text", "prompt")
    return request.prompts[0]


class Dialect:
    """OpenAI's protocol. Other protocols subclass this and reshape its request."""

    decoder_type: type[Decoder] = OpenAIDecoder

    def __init__(self, pack: DialectPack, common: Common) -> None:
        self.name = pack.dialect
        self.pack = pack
        self.common = common
        self.finish_reasons: dict[str, str] = {**common.finish_reasons, **pack.finish_reasons}
        self._variants = [(variant, type(self)(pack.varied(variant), common)) for variant in pack.variants]

    def decoder(self, expected: Expected, repairs: set[Repair], max_event: int) -> Decoder:
        return self.decoder_type(expected, self.common, repairs, max_event)

    def survey(self, mapping: AppMapping) -> "Script[Dialect] | None":
        """Queries a server that defines its own inputs, such as Gradio, and returns a dialect for those inputs."""
        return None

    def overview(self) -> str:
        """What a survey found, for `check`."""
        return ""

    def _in_own_protocol(self, outgoing: Outgoing, request: Request) -> None:
        """Reshapes a request after parameter renaming. The body's values are shared, so do not mutate them."""

    def variant(self, kind: str, entry: Object | None) -> "Dialect":
        """`entry` is the model's entry in the backend's model list, if there is one."""
        return next((dialect for variant, dialect in self._variants if variant.applies(kind, entry or {})), self)

    def render_body(self, model: str, params: Object) -> Object:
        """The request body for the route that renders a conversation as a prompt."""
        body = {"model": model} | params | {"messages": self.shape_messages(params["messages"])}
        if self.pack.render and self.pack.render.effort_in_kwargs and (effort := params.get("reasoning_effort")):
            derived = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
            body["chat_template_kwargs"] = derived | params.get("chat_template_kwargs", {})
        return body

    def encode(self, request: Request, answer_rules: AnswerRules) -> Outgoing:
        pack = self.pack
        params = request.params
        if params.get("echo") and params.get("logprobs", False) is not False and not pack.scores_prompts:
            message = f"`echo` with `logprobs` is refused: {self.name} gives wrong scores for a prompt, or none"
            raise ApiError(400, message, "unsupported_parameter", param="echo")
        return self._encode(request, answer_rules)

    def _encode(self, request: Request, answer_rules: AnswerRules) -> Outgoing:
        pack = self.pack
        chat = request.kind == "chat"
        per_prompt = 1 if "n" in pack.ignores else request.n
        choices = per_prompt if chat else per_prompt * len(request.prompts)
        counted_apart = pack.usage_per_choice and choices > 1
        reached = self._size_reached(request)
        wire = request.remembered(
            (self, answer_rules, reached, counted_apart),
            lambda: self._without_input(request.with_input(None), answer_rules, reached, counted_apart),
        )
        body = {"model": request.model} | wire.body
        if chat:
            body["messages"] = self.shape_messages(request.params["messages"])
        else:
            prompts = request.prompts
            body["prompt"] = prompts[0] if pack.single_prompt and len(prompts) == 1 else request.params["prompt"]
        expected = Expected(chat, "stream" in body, request.model, choices, pack.done_needs_finish)
        expected.usages_per_prompt = per_prompt if counted_apart else 0
        outgoing = Outgoing(_PATHS[request.kind], body, wire.injected, wire.ignored, expected)
        if pack.abort:
            request_id = body.setdefault(pack.abort.id_field, secrets.token_hex(16))
            path = pack.abort.path.replace("{model}", quote(request.model, safe=""))
            outgoing.abort = path.replace("{id}", quote(str(request_id), safe="")), {pack.abort.id_field: request_id}
        self._in_own_protocol(outgoing, request)
        return outgoing

    def _size_reached(self, request: Request) -> int:
        """The largest `neutral_below` that the request reaches. Only a one-off request can stay below any."""
        sizes = self.pack.prompt_sizes
        if sizes and request.one_off:
            size = request.prompt_bytes()
            sizes = [one for one in sizes if size >= one]
        return max(sizes, default=0)

    def _without_input(
        self, request: Request, answer_rules: AnswerRules, prompt_size: int, counted_apart: bool
    ) -> WireParameters:
        pack = self.pack
        wire = wire_parameters(request, self.pack, self.common, prompt_size)
        body = wire.body
        if type(body.get("stop_token_ids")) is int:
            body["stop_token_ids"] = [body["stop_token_ids"]]
        if pack.response_format != "openai" and "response_format" in body:
            if shaped := shape_response_format(body["response_format"], pack.response_format):
                body["response_format"] = shaped
            else:
                del body["response_format"]

        # The backend would apply stops to the reasoning, or would not report which stop string matched.
        own_stops = answer_rules.thinks or (request.reports_stop and not pack.names_stop)
        # The proxy can end a stream early, but it must wait for all of a non-streaming answer.
        stream = request.stream or (
            request.kind == "chat" and (answer_rules.cuts_loops or (own_stops and "stop" in body))
        )
        stream |= counted_apart  # only a stream has every choice's usage
        stream &= pack.streams_logprobs_with_tools or not (body.get("tools") and body.get("logprobs"))
        body.pop("stop", None)
        withheld = answer_rules.enforces_stops and (own_stops or (stream and not pack.stops_in_streams))
        if request.stops and not withheld:
            body["stop"] = request.stops[: pack.max_stops]
            if len(body["stop"]) < len(request.stops) and not answer_rules.enforces_stops:
                wire.ignored.append("stop")
        else:
            wire.injected.pop("stop", None)
        if stream:
            body["stream"] = True
            if pack.stream_usage:
                body["stream_options"] = {"include_usage": True}
        return wire

    def shape_messages(self, messages: list[Object]) -> list[Object]:
        pack = self.pack
        reshapes = pack.join_text_parts or pack.null_content_with_calls or pack.roles.keys() & map(_ROLE, messages)
        return [shaped for message in messages for shaped in self._message(message)] if reshapes else messages

    def _message(self, message: Object) -> list[Object]:
        pack = self.pack
        content = message.get("content")
        if message["role"] in pack.roles:
            message = message | {"role": pack.roles[message["role"]]}
        if pack.join_text_parts and type(content) is list and all(map(_is_text_part, content)):
            content = "\n".join(part["text"] for part in content)  # as vLLM and llama-server join them
            message = message | {"content": content}
        if pack.null_content_with_calls and message.get("tool_calls"):
            calls = {key: value for key, value in message.items() if key != "content"}
            return [{"role": message["role"], "content": content}, calls] if content else [calls]
        return [message]


def _is_text_part(part: Object) -> bool:
    return part.get("type") == "text" and type(part.get("text")) is str
