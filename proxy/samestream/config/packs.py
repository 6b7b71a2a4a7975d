"""Packs: what is known about servers and model families, as data. docs/reference/packs.md describes their keys."""

import functools
import re
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from samestream.config.dialect_pack import DialectPack
from samestream.config.fields import Parameters, Regex, Section, Texts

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
    administration: Regex
    finish_reasons: dict[str, str]
    most_attachments: Regex
    overflow: dict[Literal["limit", "prompt"], Regex]
    errors: dict[Literal["context_length_exceeded", "model_not_found", "overloaded", "backend_paused"], Regex]

    def is_neutral(self, name: str, value: object) -> bool:
        # Python treats 0 and False as equal, but `logprobs: 0` requests log-probabilities and `false` does not.
        known = self.neutral.get(name, ())
        return any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in known)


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


class ChannelFormat(Section):
    """An answer that is several messages, each with a header. The defaults are gpt-oss's."""

    starts: tuple[str, ...] = ("<|start|>", "<|channel|>", "to=functions.")  # of a header
    openers: tuple[str, ...] = ("<|message|>",)  # each ends a header
    ends: tuple[str, ...] = ("<|end|>", "<|return|>")  # of a message
    call_ends: tuple[str, ...] = ("<|call|>",)  # these do not end reasoning, which may only mention them
    next_message: str = "<|start|>assistant"
    reasoning: str = "<|channel|>analysis"  # in the header of reasoning
    recipient_is_tool: bool = True  # a header with `to=NAME` makes its message a call's arguments
    call_opener: str = ""  # its message is passed on with its markers, for one of `tool_calls` to read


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
    no_user: bool = True  # a conversation without any user turn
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
    channel_format: ChannelFormat = Field(default_factory=ChannelFormat)
    single_types: bool = False
    fill_in: str = Field(default="", pattern=r"^([^{}]|\{prompt\}|\{suffix\})*$")
    sampling: Parameters = Field(default_factory=dict)


class Packs(NamedTuple):
    common: Common
    dialects: dict[str, DialectPack]
    models: dict[str, ModelPack]
    own: frozenset[str]  # the names of the user's model packs

    @property
    def generation_parameters(self) -> frozenset[str]:
        """The names that mean nothing to an embedding or a rerank model."""
        common = self.common
        of_dialects = (pack.parameters for pack in self.dialects.values())
        return common.generation_only.union(common.neutral, common.aliases, *of_dialects)

    def for_model(self, name: str) -> ModelPack | None:
        """A user's pack wins, then a match on the name without its organisation, then the longest pattern."""
        name = name.lower()
        short = name.rpartition("/")[2]
        matches = [
            (
                pack.pack in self.own,
                fnmatchcase(short, pattern.lower()),
                len(re.sub(r"\[.*?\]", "?", pattern).replace("*", "")),
                pack.pack,
            )
            for pack in self.models.values()
            for pattern in pack.match
            if fnmatchcase(name, pattern.lower())
        ]
        return self.models[max(matches)[-1]] if matches else None
