"""A generation request, whatever protocol the client spoke."""

from dataclasses import dataclass, field
from typing import Any, Literal

from samestream.core.jsonio import Object

Kind = Literal["chat", "completion"]
Sampling = Literal["deterministic", "varied", "untouched"]


@dataclass(slots=True)
class Request:
    kind: Kind
    model: str
    # Everything but the model and the stream options, under canonical names and without nulls.
    params: Object
    stream: bool = False
    include_usage: bool = False
    # The client's own name for a parameter, where that is not the canonical one.
    spelling: dict[str, str] = field(default_factory=dict)
    sampling: Sampling = "untouched"
    # Parameters that a rule set, and those that the proxy assumed; a dialect may leave out the latter.
    ruled: frozenset[str] = frozenset()
    assumed: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()  # by a rule: no default takes their place
    reports_stop: bool = False  # the answer has to name the stop string that ended it

    @property
    def prompts(self) -> list[Any]:
        """A completion's prompts, each a string or a list of token ids."""
        prompt = self.params["prompt"]
        return prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]

    @property
    def n(self) -> int:
        return int(self.params.get("n", 1))

    @property
    def stops(self) -> list[str]:
        stop = self.params.get("stop", ())
        return [text for text in ([stop] if isinstance(stop, str) else stop) if text]

    @property
    def greedy(self) -> bool:
        return bool(self.params.get("temperature") == 0)

    @property
    def constrained(self) -> bool:
        """Whether the answer has to be JSON from its first character."""
        wanted = self.params.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type") != "text"

    def offered_tools(self) -> dict[str, Any]:
        """The schema of each function that the model may call, by name."""
        if "tools" not in self.params or self.params.get("tool_choice") == "none":
            return {}
        functions = (tool.get("function") for tool in self.params["tools"])
        return {
            function["name"]: function.get("parameters")
            for function in functions
            if isinstance(function, dict) and isinstance(function.get("name"), str)
        }
