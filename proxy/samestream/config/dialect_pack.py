"""What is known about one kind of server. Each field is a key of a YAML file in rules/dialects."""

import functools
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from samestream.config.fields import Count, Parameters, Regex, Section, Texts
from samestream.config.routes import ServerRoutes
from samestream.core import attachments
from samestream.core.errors import ApiError
from samestream.core.repair import Lesson
from samestream.core.request import INPUT, Kind

_Character = Annotated[str, Field(min_length=1, max_length=1)]
_Finish = Literal["stop", "length", "tool_calls", "content_filter", "error"]


class Parameter(Section):
    send_as: Texts | None = None  # the server's names for it; `outer.inner` nests it, and `[]` drops it
    neutral: Any = None  # the value that means "off", also sent if the client set none; `omit` sends nothing
    min: float | None = None  # the lowest value to send
    add: float = 0  # a number to add to the value
    omit_when_greedy: bool = False
    # The neutral value is added only to a first turn of fewer bytes, without tools and without a wish for sampling.
    neutral_below: Count | None = None


class Detect(Section):
    owned_by: Texts = Field(default_factory=list)  # owners in the server's model list
    owned_by_organisation: bool = False  # the probes count only if the list names each `org/name` as owned by `org`
    probes: dict[str, Texts] = Field(default_factory=dict)  # paths to GET, and the keys that each answer has


class Sign(Section):
    """Something that a server shows about itself in its answer to a GET."""

    path: str
    pattern: Regex
    unless: "Sign | None" = None


class CacheCounters(Section):
    """The names in a server's Prometheus metrics that tell about its prefix cache. All count tokens."""

    path: str = "/metrics"
    queries: str
    hits: Texts  # their sum counts
    size: str
    size_labels: Texts = Field(default_factory=list)  # the size is the metric's value times these labels' values


class Abort(Section):
    id_field: str  # the field that carries a request's id
    path: str  # the route that cancels a request


class TokenizerRoute(Section):
    path: str
    field: str = ""
    answer: str = ""
    also: Parameters = Field(default_factory=dict)


class TokenizerRoutes(Section):
    encode: TokenizerRoute | None = None
    decode: TokenizerRoute | None = None
    chat: TokenizerRoute | None = None  # counts a chat's tokens
    score: TokenizerRoute | None = None  # gives the log-probabilities of given text
    count_messages: TokenizerRoute | None = None  # counts a request in Anthropic's form
    takes_ids: bool = False  # a prompt can be token ids


class Render(Section):
    """The route on which a server renders a conversation as a prompt."""

    path: str
    answer: str  # the field that holds the prompt
    also: Parameters = Field(default_factory=dict)  # further fields to send
    carries: Texts = Field(default_factory=list)  # the request's fields that decide how the model is loaded
    decode: str = ""  # the path that turns the answer's tokens into text
    decode_also: Parameters = Field(default_factory=dict)
    source: bool = False  # the answer is the template itself
    effort_in_kwargs: bool = False  # the route reads the effort only from `chat_template_kwargs`


class Enforces(Section):
    """The parts of an answer that a server keeps valid with a grammar."""

    format: bool = False
    arguments: bool = False
    forced_arguments: bool = False  # only when `tool_choice` demands a call


class Variant(Section):
    """Overrides for some of a server's models or routes."""

    when: Parameters = Field(default_factory=dict)  # fields of the model's entry in the model list
    kind: Kind | None = None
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
    # The server.
    dialect: str = Field(pattern=r"^[\w.-]+$")
    protocol: str
    detect: Detect = Field(default_factory=Detect)
    routes: ServerRoutes = Field(default_factory=ServerRoutes)
    variants: list[Variant] = Field(default_factory=list)
    forward_auth: bool = True  # it gets callers' keys by default
    max_concurrency: Count | None = None  # the most requests at a time that it can take
    own_model: tuple[str, str] | None = None  # without a model list: the path and field that name the model
    adapter_suffix: bool = False  # it serves `BASE:ADAPTER`, and lists only `BASE`
    abort: Abort | None = None
    tokenizer: TokenizerRoutes = Field(default_factory=TokenizerRoutes)
    render: Render | None = None
    refusals: dict[Lesson, Regex] = Field(default_factory=dict)  # the wording of the error that teaches each lesson

    # Parameters.
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    ignores: Texts = Field(default_factory=list)  # these have no effect
    accepts_only: dict[Kind, frozenset[str]] = Field(default_factory=dict)  # if it refuses unknown fields
    json_strings: Texts = Field(default_factory=list)  # nested objects that it wants as a string of JSON
    when_sampling: Parameters = Field(default_factory=dict)  # fields to add at a temperature above 0
    hidden_defaults: Parameters = Field(default_factory=dict)  # applied even at temperature 0; `diff` names them
    shows_defaults: tuple[str, str] | None = None  # the path and the field where it publishes its default values
    cache_counters: CacheCounters | None = None
    crashes_on_seeds: Sign | None = None  # if it shows this, a sampled request gets no seed from the proxy
    chat_max_tokens: Count | None = None  # sent in place of its smaller hidden limit
    takes_negative_limit: bool = False  # it understands a negative `max_tokens`
    reserves_within: str = ""  # if it cuts prompts to fit `max_tokens`: the model's field with the context length
    max_stops: Count | None = None
    inputs: dict[str, Texts] = Field(default_factory=dict)  # for Gradio: the names that each sampling input can have

    # Messages and prompts.
    roles: dict[str, str] = Field(default_factory=dict)  # roles to rename
    join_text_parts: bool = False  # a message's text parts are joined with newlines, as vLLM joins them
    null_content_with_calls: bool = False  # a turn with tool calls must have no content
    single_prompt: bool = False  # it takes one prompt, and not a list
    takes_suffix: bool = True  # it understands a completion's `suffix`
    thinking: Literal["chat_template_kwargs", "think", "reasoning_effort"] | None = None  # the switch's field
    reasoning_fields: Texts = Field(default_factory=list)  # where it reads past reasoning
    # For each kind of attachment, the types of part that it takes. A kind that is not named is sent as it came.
    parts: dict[attachments.MediaKind, Texts] = Field(default_factory=dict)
    undecodable: Texts = Field(default_factory=list)  # the media types of pictures that it needs as PNG
    single_last_turn: bool = False  # it refuses two assistant turns at the end
    continues_last_turn: bool = False  # it continues a last assistant turn without being asked
    prefill: Parameters = Field(default_factory=dict)  # the fields that ask it to
    # The fields that make it continue given text. Without them, a broken stream is repeated.
    continues: dict[Kind, Parameters | None] = Field(default_factory=dict)

    # Tools and schemas.
    response_format: Literal["openai", "value", "schema"] = "openai"  # the shape of that field
    named_tool_choice: bool = True  # it can force a tool by name
    enforces: Enforces = Field(default_factory=Enforces)
    refused_keywords: Texts = Field(default_factory=list)  # schema keywords that its grammar refuses
    # The largest length bound in a schema. Set it for llama.cpp's grammar, which also refuses some patterns.
    max_schema_bound: Count | None = None

    # Answers.
    finish_reasons: dict[str, _Finish] = Field(default_factory=dict)  # its own, and what each means
    done_needs_finish: bool = False  # `[DONE]` without a finish reason means a failure
    stream_usage: bool = True  # it has `stream_options`
    usage_per_choice: bool = False  # it counts the tokens of each choice apart
    stops_in_streams: bool = True  # it handles stop strings rightly in a stream
    names_stop: bool = False  # a choice names the stop string that ended it
    scores_prompts: bool = True  # its log-probabilities for `echo` are right
    streams_logprobs_with_tools: bool = True
    token_spelling: dict[_Character, str] = Field(default_factory=dict)  # such as `Ġ` for a space
    placeholders: Texts = Field(default_factory=list)  # for Gradio: the texts that an app shows while it waits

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
