"""What the repairs need to know about a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from samestream.config.packs import ModelPack
from samestream.config.schema import Settings


@dataclass(slots=True)
class TextRules:
    settings: Settings
    pack: ModelPack
    chat: bool = True
    stops: Sequence[str] = ()
    tools: Mapping[str, Any] = field(default_factory=dict)
    forced_call: bool = False  # `tool_choice` names one function
    constrained: bool = False  # the answer is JSON by request, so it is no bare call
    starts_in_reasoning: bool = False
    n: int = 1
    echoed: Sequence[Any] = ()  # the prompts, if the answer repeats them
