"""Packs: what is known about servers and model families, as data. docs/packs.md describes each key."""

import functools
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from samestream.config.fields import Count, Parameters, Regex, Section, Texts
from samestream.config.routes import ServerRoutes
from samestream.core.errors import ApiError
from samestream.core.repair import Lesson
from samestream.core.request import INPUT

# The packs that all others extend, and the defaults when no other pack applies.
PLAIN_DIALECT = "openai"
PLAIN_MODEL = "generic"


class Common(Section):
    seed: int
    aliases: dict[str, str]
    neutral: dict[str, list[Any]]
    bookkeeping: frozenset[str]
    bookkeeping_headers: frozenset[str]
    generation_only: frozenset[str]
    finish_reasons: dict[str, str]
    overflow: dict[Literal["limit", "prompt"], Regex]
    errors: dict[Literal["context_length_exceeded", "model_not_found", "overloaded", "backend_paused"], Regex]

    def is_neutral(self, name: str, value: object) -> bool:
        # Python treats 0 and False as equal, but `logprobs: 0` requests log-probabilities and `false` does not.
        known = self.neutral.get(name, ())
        return any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in known)


class Parameter(Section):
    send_as: Texts | None = None
    neutral: Any = None
    min: float | None = None
    add: float = 0
    omit_when_greedy: bool = False
    neutral_below: Count | None = None


class Detect(Section):
    owned_by: Texts = Field(default_factory=list)
    probes: dict[str, Texts] = Field(default_factory=dict)


class Sign(Section):
    """Something that a server shows about itself in its answer to a GET."""

    path: str
    pattern: Regex


class Abort(Section):
    id_field: str
    path: str


class TokenizerRoute(Section):
    path: str
    field: str = ""
    answer: str = ""
    also: Parameters = Field(default_factory=dict)


class TokenizerRoutes(Section):
    encode: TokenizerRoute | None = None
    decode: TokenizerRoute | None = None
    chat: TokenizerRoute | None = None
    score: TokenizerRoute | None = None
    count_messages: TokenizerRoute | None = None  # counts a request in Anthropic's form
    takes_ids: bool = False


class Render(Section):
    """The route on which a server renders a conversation as a prompt."""

    path: str
    answer: str
    also: Parameters = Field(default_factory=dict)
    carries: Texts = Field(default_factory=list)
    decode: str = ""
    decode_also: Parameters = Field(default_factory=dict)
    source: bool = False
    effort_in_kwargs: bool = False


class Enforces(Section):
    """The parts of an answer that a server keeps valid with a grammar."""

    format: bool = False
    arguments: bool = False
    forced_arguments: bool = False  # only when `tool_choice` demands a call


class Variant(Section):
    """Overrides for some of a server's models or routes."""

    when: Parameters = Field(default_factory=dict)
    kind: Literal["chat", "completion"] | None = None
    ignores: Texts | None = None
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    abort: bool = True
    enforces: Enforces | None = None
    max_schema_bound: Count | None = None

    def applies(self, kind: str, entry: dict[str, Any]) -> bool:
        """`entry` is from the server's model list. Case is ignored, because servers echo engine names as typed."""
        listed = all(str(entry.get(name)).lower() == str(value).lower() for name, value in self.when.items())
        return listed and self.kind in (None, kind)


class DialectPack(Section):
    dialect: str = Field(pattern=r"^[\w.-]+$")
    protocol: str
    detect: Detect = Field(default_factory=Detect)
    routes: ServerRoutes = Field(default_factory=ServerRoutes)
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    ignores: Texts = Field(default_factory=list)
    hidden_defaults: Parameters = Field(default_factory=dict)
    variants: list[Variant] = Field(default_factory=list)
    accepts_only: dict[Literal["chat", "completion"], frozenset[str]] = Field(default_factory=dict)
    json_strings: Texts = Field(default_factory=list)
    when_sampling: Parameters = Field(default_factory=dict)
    chat_max_tokens: Count | None = None
    roles: dict[str, str] = Field(default_factory=dict)
    join_text_parts: bool = False
    null_content_with_calls: bool = False
    single_prompt: bool = False
    response_format: Literal["openai", "value", "schema"] = "openai"
    stream_usage: bool = True
    usage_per_choice: bool = False
    stops_in_streams: bool = True
    names_stop: bool = False
    max_stops: Count | None = None
    scores_prompts: bool = True
    token_spelling: dict[Annotated[str, Field(min_length=1, max_length=1)], str] = Field(default_factory=dict)
    done_needs_finish: bool = False
    finish_reasons: dict[str, Literal["stop", "length", "tool_calls", "content_filter", "error"]] = Field(
        default_factory=dict
    )
    max_concurrency: Count | None = None
    abort: Abort | None = None
    forward_auth: bool = True
    own_model: tuple[str, str] | None = None  # without a model list: the path and field that name the model
    inputs: dict[str, Texts] = Field(default_factory=dict)
    placeholders: Texts = Field(default_factory=list)
    tokenizer: TokenizerRoutes = Field(default_factory=TokenizerRoutes)
    render: Render | None = None
    thinking: Literal["chat_template_kwargs", "think", "reasoning_effort"] | None = None
    reasoning_fields: Texts = Field(default_factory=list)
    named_tool_choice: bool = True
    continues_last_turn: bool = False
    continues: dict[Literal["chat", "completion"], Parameters | None] = Field(default_factory=dict)
    streams_logprobs_with_tools: bool = True
    reserves_within: str = ""
    max_schema_bound: Count | None = None
    refused_keywords: Texts = Field(default_factory=list)
    enforces: Enforces = Field(default_factory=Enforces)
    refusals: dict[Lesson, Regex] = Field(default_factory=dict)
    prefill: Parameters = Field(default_factory=dict)
    shows_defaults: tuple[str, str] | None = None  # the path and the field where it publishes its default values
    takes_suffix: bool = True
    takes_negative_limit: bool = False
    crashes_on_seeds: Sign | None = None

    @model_validator(mode="after")
    def _leaves_the_input(self) -> Self:
        if taken := {*self.parameters, *self.json_strings} & {*INPUT.values()}:
            raise ValueError(f"`{min(taken)}` is the input, not a parameter; only a protocol can reshape it")
        return self

    @functools.cached_property
    def nests(self) -> set[str]:
        """The fields that hold other parameters."""
        names = (name for spec in self.parameters.values() for name in spec.send_as or ())
        return {name.partition(".")[0] for name in names if "." in name} | {*self.json_strings}

    @functools.cached_property
    def prompt_sizes(self) -> list[int]:
        """The prompt sizes, in bytes, at which the proxy stops adding some parameter's neutral value."""
        return sorted({spec.neutral_below for spec in self.parameters.values() if spec.neutral_below})

    def varied(self, variant: Variant) -> Self:
        changes: dict[str, Any] = {"parameters": self.parameters | variant.parameters, "variants": []}
        changes["ignores"] = self.ignores if variant.ignores is None else variant.ignores
        changes["enforces"] = self.enforces if variant.enforces is None else variant.enforces
        changes["max_schema_bound"] = variant.max_schema_bound or self.max_schema_bound
        changes["abort"] = self.abort if variant.abort else None
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | changes)

    @property
    def renders_itself(self) -> bool:
        """Whether probes show the server's own prompts, and not the proxy's rendering of a published template."""
        return bool(self.render and not self.render.source)

    def lessons_in(self, error: ApiError) -> list[Lesson]:
        """What this error teaches, if it is the refusal of a feature."""
        if error.status not in (400, 422, 500, 501, 502) or error.code == "context_length_exceeded":
            return []
        return [lesson for lesson, wording in self.refusals.items() if wording.search(error.message)]

    def cannot_truncate(self) -> str:
        needed = "route that counts a chat's tokens" if self.tokenizer.encode else "tokenizer route"
        return f"`truncate` cannot be applied: the dialect `{self.dialect}` has no {needed}"


class CallFormat(Section):
    open: str = ""
    close: str = ""
    syntax: Literal["json", "python", "pattern"] = "json"
    starts: Texts = Field(default_factory=list)
    call: Regex | None = None
    parameter: Regex | None = None
    arguments: Literal["json", "bare_keys", "tags"] = "json"
    delimiter: str = ""
    fenced: bool = False
    stray: str = ""

    @functools.cached_property
    def is_json(self) -> bool:
        return self.syntax != "python" and not self.parameter and self.arguments == "json"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.syntax == "pattern" and not (self.starts and self.call and {"name", "body"} <= {*self.call.groupindex}):
            raise ValueError("syntax `pattern` needs `starts`, and a `call` with the groups `name` and `body`")
        if self.parameter and not {"key", "value"} <= {*self.parameter.groupindex}:
            raise ValueError("`parameter` needs the groups `key` and `value`")
        if self.arguments != "json" and not self.delimiter:
            raise ValueError(f"arguments `{self.arguments}` need a `delimiter`")
        return self


class Reasoning(Section):
    open: str = Field(default="<think>", min_length=1)
    close: str = Field(default="</think>", min_length=1)
    thinks: bool = False
    opened_by_template: bool = False
    opened_after_tool: bool = False
    switch: str = ""
    on_by_default: bool = True
    shown_again: bool = False
    efforts: Texts = Field(default_factory=list)


class TemplateSupport(Section):
    """What a chat template accepts and renders."""

    system: bool = True
    second_system: bool = True
    late_system: bool = True
    system_with_tools: bool = True
    developer: bool = True
    more_developer: bool = True  # developer messages next to a system message, twice, or in mid-conversation
    two_users: bool = True
    two_assistants: bool = True
    assistant_first: bool = True
    user_after_tool: bool = True
    any_call_id: bool = True
    tools: bool = True
    tool_turns: bool = True

    @functools.cached_property
    def refused(self) -> list[str]:
        return [name for name in type(self).model_fields if not getattr(self, name)]


class ModelPack(Section):
    pack: str
    match: Texts = Field(default_factory=list)
    detect: Texts = Field(default_factory=list)
    template: TemplateSupport = Field(default_factory=TemplateSupport)
    end_tokens: Texts = Field(default_factory=list)
    wrappers: Texts = Field(default_factory=list)
    stop: Texts = Field(default_factory=list)
    tool_calls: list[CallFormat] = Field(default_factory=list)
    short_call_ids: bool = False
    indexed_call_ids: bool = False
    reasoning: Reasoning = Field(default_factory=Reasoning)
    channels: bool = False
    single_types: bool = False
    fill_in: str = Field(default="", pattern=r"^([^{}]|\{prompt\}|\{suffix\})*$")
    sampling: Parameters = Field(default_factory=dict)


@dataclass(frozen=True)
class Packs:
    common: Common
    dialects: dict[str, DialectPack]
    models: dict[str, ModelPack]
    own: frozenset[str]  # the names of the user's model packs

    @functools.cached_property
    def generation_parameters(self) -> frozenset[str]:
        """The names that mean nothing to an embedding or a rerank model."""
        common = self.common
        of_dialects = (pack.parameters for pack in self.dialects.values())
        return common.generation_only.union(common.neutral, common.aliases, *of_dialects)

    def for_model(self, name: str) -> ModelPack | None:
        """A user's pack beats a bundled pack. After that, the longest matching pattern wins."""
        name = name.lower()
        matches = [
            (pack.pack in self.own, len(re.sub(r"\[.*?\]", "?", pattern).replace("*", "")), pack.pack)
            for pack in self.models.values()
            for pattern in pack.match
            if fnmatchcase(name, pattern.lower())
        ]
        return self.models[max(matches)[-1]] if matches else None
