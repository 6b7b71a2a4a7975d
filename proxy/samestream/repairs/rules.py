"""What the repairs need to know about a request."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samestream.config.packs import ModelPack
from samestream.config.schema import Settings
from samestream.repairs.markers import Markers, markers


class Promise(NamedTuple):
    """What a request was promised about its answer."""

    format: Any = None  # the schema of the content; True for any JSON
    strict: Set[str] = frozenset()  # the tools whose arguments have to fit their schema
    needs_call: bool = False
    allowed: Set[str] | None = None  # the tools that `tool_choice` lets the model call, if it does not allow all
    named_tool: str = ""
    one_call: bool = False
    binding: bool = False  # a broken promise is a defect of the turn, and not only a flag
    # No grammar keeps these parts right, so they are held back until they are valid.
    holds_content: bool = False
    holds_calls: bool = False
    patterns: int = 0  # how many the promised schemas have


NO_PROMISE = Promise()


@dataclass(slots=True)
class TextRules:
    settings: Settings
    pack: ModelPack
    chat: bool = True
    stops: Sequence[str] = ()
    cuts_next_turn: bool = False  # at the pack's `stop`
    tools: Mapping[str, Any] = field(default_factory=dict)
    forced_call: bool = False  # `tool_choice` names one function
    constrained: bool = False  # the client asked for JSON, so unmarked JSON is not a tool call
    starts_in_reasoning: bool = False
    streamed: bool = True  # to the client
    n: int = 1
    echoed: Sequence[Any] = ()  # the prompts, if the answer repeats them
    opened_for_sure: bool = False  # it is the prompt that shows `starts_in_reasoning`, and not a pack's guess
    promise: Promise = NO_PROMISE
    after_defect: str = ""  # the kind of defect for which the proxy is asking again
    end_tokens: Markers = field(init=False)

    @property
    def next_turn(self) -> Sequence[str]:
        """The markers that begin the next speaker's turn."""
        return [marker for marker in self.pack.stop if marker] if self.cuts_next_turn else ()

    def __post_init__(self) -> None:
        # A token that is also a stop string is left to the stop rule, which sets the finish.
        tokens = self.pack.end_tokens if self.settings.repairs.drop_end_token else ()
        self.end_tokens = markers(*(token for token in tokens if token and token not in self.stops))
