"""A generation request, whatever protocol the client spoke."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from samestream.core.conversation import FORGOTTEN, Conversation
from samestream.core.jsonio import Object, dumps

Kind = Literal["chat", "completion"]
Sampling = Literal["deterministic", "varied", "untouched"]
INPUT = {"chat": "messages", "completion": "prompt"}
# Holds a translated request's thinking setting until fitting maps it to the template's switch. It is never sent.
THINKING = "samestream_thinking"


@dataclass(slots=True)
class Request:
    kind: Kind
    model: str
    # Everything but the model and the stream options, under canonical names and without nulls.
    params: Object
    stream: bool = False
    include_usage: bool = False
    # The client's name for each parameter that it sent under an alias.
    spelling: dict[str, str] = field(default_factory=dict)
    sampling: Sampling = "untouched"
    # Parameters that a rule set, and those that the proxy assumed; a dialect may omit assumed parameters.
    ruled: frozenset[str] = frozenset()
    assumed: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()  # parameters that a rule dropped; they get no default
    reports_stop: bool = False  # the answer has to name the stop string that ended it
    wants_variety: bool = False  # the client itself, or `sampling: varied`, asked for sampling
    draws_seed: bool = False  # the assumed seed only stands in for one that is drawn for each exchange
    one_off: bool = False  # a first turn with no tools and no wish for variety, so a prompt cache gains little
    # Cached results that do not depend on the input. Requests that differ only in their input share this cache.
    memo: dict[Hashable, Any] = field(default_factory=dict)
    conversation: Conversation = FORGOTTEN  # cached results for the messages

    def with_input(self, value: object) -> "Request":
        """Lists every field, because `dataclasses.replace` takes ten times as long."""
        params = self.params | {INPUT[self.kind]: value}
        return Request(
            *(self.kind, self.model, params, self.stream, self.include_usage, self.spelling, self.sampling),
            *(self.ruled, self.assumed, self.dropped, self.reports_stop, self.wants_variety),
            *(self.draws_seed, self.one_off, self.memo, self.conversation),
        )

    def without(self, name: str) -> "Request":
        """A copy without this parameter. The copy shares neither `params` nor `memo`."""
        return replace(self, params={key: value for key, value in self.params.items() if key != name}, memo={})

    def prompt_bytes(self) -> int:
        """The size of the input and the tools, as JSON."""
        return len(dumps([self.params[INPUT[self.kind]], self.params.get("tools")]))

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
