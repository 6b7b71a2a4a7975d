"""What the repairs need to know about a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from samestream.config.packs import ModelPack
from samestream.config.schema import Settings
from samestream.repairs.markers import Markers, markers


@dataclass(slots=True)
class TextRules:
    settings: Settings
    pack: ModelPack
    chat: bool = True
    stops: Sequence[str] = ()
    tools: Mapping[str, Any] = field(default_factory=dict)
    forced_call: bool = False  # `tool_choice` names one function
    constrained: bool = False  # the client asked for JSON, so unmarked JSON is not a tool call
    starts_in_reasoning: bool = False
    streamed: bool = True  # to the client
    n: int = 1
    echoed: Sequence[Any] = ()  # the prompts, if the answer repeats them
    end_tokens: Markers = field(init=False)

    def __post_init__(self) -> None:
        # A token that is also a stop string is left to the stop rule, which sets the finish.
        tokens = self.pack.end_tokens if self.settings.repairs.drop_end_token else ()
        self.end_tokens = markers(*(token for token in tokens if token and token not in self.stops))
