"""A generation request, whatever protocol the client spoke."""

from collections.abc import Callable, Hashable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

from samestream.core.jsonio import Object, dumps, listed
from samestream.core.messages import history_length

Kind = Literal["chat", "completion"]
Sampling = Literal["deterministic", "varied", "untouched"]
Value = TypeVar("Value")
INPUT = {"chat": "messages", "completion": "prompt"}


class Decisions(NamedTuple):
    """What rules and defaults decided for a request. Requests that differ only in their input share one."""

    sampling: Sampling = "untouched"
    # The client's name for each parameter that it sent under an alias.
    spelling: Mapping[str, str] = MappingProxyType({})
    # Parameters that a rule set, and those that the proxy assumed; a dialect may omit assumed parameters.
    ruled: frozenset[str] = frozenset()
    assumed: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()  # parameters that a rule dropped; they get no default
    wants_variety: bool = False  # the client itself, or `sampling: varied`, asked for sampling
    draws_seed: bool = False  # the assumed seed only stands in for one that is drawn for each exchange


class ToolChoice(NamedTuple):
    """What a `tool_choice` asks for."""

    demands_call: bool = False
    names: frozenset[str] | None = None  # the only tools that may be called
    named: str = ""  # the tool that it names, as opposed to a list of allowed ones

    @classmethod
    def read(cls, choice: Any) -> "ToolChoice":
        if type(choice) is not dict:
            return cls(choice == "required", frozenset() if choice == "none" else None)
        if type(allowed := choice.get("allowed_tools")) is dict:
            names = frozenset(filter(None, map(function_name, listed(allowed.get("tools"), dict))))
            return cls(allowed.get("mode") == "required", names or None)
        name = function_name(choice)
        return cls(True, frozenset([name]), name) if name else cls()


def function_name(tool: Object) -> str:
    name = tool["function"].get("name") if type(tool.get("function")) is dict else None
    return name if type(name) is str else ""


class Request(NamedTuple):
    """Other requests share the values in `params`, so no code may change them in place."""

    kind: Kind
    model: str
    # Everything but the model and the stream options, under canonical names and without nulls.
    params: Object
    stream: bool = False
    include_usage: bool = False
    reports_stop: bool = False  # the answer has to name the stop string that ended it
    thinking: bool | None = None  # what a Messages or Responses client asked for, until it becomes a parameter
    decided: Decisions = Decisions()
    # Cached results that do not depend on the input. Requests that differ only in their input share this cache.
    memo: dict[Hashable, Any] | None = None

    @property
    def input(self) -> Any:
        return self.params[INPUT[self.kind]]

    def with_input(self, value: object) -> "Request":
        return Request(self.kind, self.model, self.params | {INPUT[self.kind]: value}, *self[3:])

    def with_params(self, changes: Mapping[str, Any]) -> "Request":
        """A copy with these parameters changed. None removes a parameter."""
        params = {name: value for name, value in {**self.params, **changes}.items() if value is not None}
        return self._replace(params=params, memo=None)

    def remembered(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """The result of `compute`, which must not depend on the input."""
        if self.memo is None:
            return compute()
        if key not in self.memo:
            self.memo[key] = compute()
        known: Value = self.memo[key]
        return known

    @property
    def is_single_question(self) -> bool:
        """Whether this is a first turn with no tools, which nothing shows to be a part of a session."""
        if self.params.get("tools") or self.params.get("functions"):
            return False
        return self.kind != "chat" or not history_length(self.input)

    @property
    def one_off(self) -> bool:
        """Whether a prompt cache gains little for this request."""
        return self.is_single_question and not self.decided.wants_variety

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
    def samples_with_assumed_seed(self) -> bool:
        return "seed" in self.decided.assumed and not self.greedy

    @property
    def constrained(self) -> bool:
        """Whether the answer has to be JSON from its first character."""
        wanted = self.params.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type") != "text"

    @property
    def tool_choice(self) -> "ToolChoice":
        return ToolChoice.read(self.params.get("tool_choice"))

    def offered_tools(self) -> dict[str, Any]:
        """The schema of each function that the model may call, by name."""
        if "tools" not in self.params or self.params.get("tool_choice") == "none":
            return {}
        tools = self.params["tools"]
        return {name: tool["function"].get("parameters") for tool in tools if (name := function_name(tool))}
