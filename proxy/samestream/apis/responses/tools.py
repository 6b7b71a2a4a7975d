"""Converts namespaced and custom tools to plain functions, and converts their calls back."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from samestream.apis.base import built_in_client_tool
from samestream.apis.body import Fields
from samestream.core import jsonio
from samestream.core.jsonio import Object

SEARCH = "tool_search"
_HOSTED = (
    *("web_search", "file_search", "mcp", "code_interpreter", "image_generation", SEARCH),
    *("programmatic_tool_calling", "clock", "video_read"),
)
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Tool(NamedTuple):
    """A tool as the client declared it."""

    name: str
    namespace: str | None = None
    custom: bool = False
    search: bool = False  # the client's own search for more tools


def function_name(name: str, namespace: str | None) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def custom_input(arguments: str) -> str:
    """Extracts a custom tool's input. Models sometimes rename the only argument, or write the text without JSON."""
    value = jsonio.arguments_value(arguments)
    if type(value) is dict and value:
        value = value.get("input") if len(value) > 1 else next(iter(value.values()))
    return value if type(value) is str else arguments


def _items(request: Fields) -> Iterator[Fields]:
    return iter(request.each("input") if type(request.value.get("input")) is list else ())


def updates_in(request: Fields) -> Iterator[Fields]:
    return (item for item in _items(request) if item.value.get("type") == "configuration_update")


def names_in(tool: Fields) -> list[str]:
    """The functions that a tool, a namespace or a reference to one stands for."""
    name = tool.get("name", str)
    if tool.value.get("type") == "namespace":
        return [function_name(inner.need("name", str), name) for inner in tool.each("tools")]
    return [function_name(name, tool.get("namespace", str))] if name else []


class Toolbox:
    def __init__(self, request: Fields) -> None:
        self.functions: dict[str, Object] = {}
        self.hosted: list[str] = []  # the types of tools that only OpenAI can run
        self._tools: dict[str, Tool] = {}
        self._defined: dict[str, Object] = {}  # also those that an update has removed
        self._declare(request.each("tools"))
        for item in _items(request):
            kind = item.value.get("type")
            if kind == "additional_tools":
                self._declare(item.each("tools"))
            elif kind == "tool_search_output":
                self._declare_anew(list(item.each("tools")))
            elif kind == "configuration_update":
                self._update(item.inner("tools"))
        # A prompt may mention a namespaced tool without its namespace, and the model then calls it by that name.
        uses = Counter(tool.name for tool in self._tools.values())
        self._tools = {tool.name: tool for tool in self._tools.values() if uses[tool.name] == 1} | self._tools

    def restore(self, name: str) -> Tool:
        return self._tools.get(name) or Tool(name)

    def chosen(self, choice: Fields) -> str:
        """The function that a `tool_choice` names."""
        if choice.need("type", str) not in ("function", "custom"):
            raise choice.unsupported("type")
        tool = self.restore(function_name(choice.need("name", str), choice.get("namespace", str)))
        if (name := function_name(tool.name, tool.namespace)) not in self.functions:
            raise choice.refusal("name", "names no tool that the model can be offered")
        return name

    def _declare(self, tools: Iterable[Fields]) -> None:
        for tool in tools:
            if tool.need("type", str) == "namespace":
                for inner in tool.each("tools"):
                    self._add(inner, tool.need("name", str), tool.get("description", str))
            else:
                self._add(tool, None, None)

    def _declare_anew(self, tools: list[Fields]) -> None:
        """A tool may be found twice. It keeps its place, so that the cached prefix stays the same."""
        earlier = self.functions
        self.functions = {}
        self._declare(tools)
        self.functions = earlier | self.functions

    def _update(self, change: Fields) -> None:
        if change.value.get("replace") is not None:
            self.functions = {}
        for tool in change.each("remove"):
            for name in self._referred(tool):
                self.functions.pop(name, None)
        for tool in (*change.each("replace"), *change.each("add")):
            known = {name: self._defined[name] for name in self._referred(tool) if name in self._defined}
            if known and not tool.all_but("type", "name", "namespace"):
                self.functions |= known
            else:
                self._declare_anew([tool])

    def _referred(self, tool: Fields) -> list[str]:
        if tool.value.get("type") != "namespace" or tool.given("tools"):
            return names_in(tool)
        return [name for name, one in self._tools.items() if one.namespace == tool.need("name", str)]

    def _add(self, tool: Fields, namespace: str | None, about: str | None) -> None:
        kind = tool.need("type", str)
        is_search = kind == SEARCH and tool.value.get("execution") == "client"
        if kind.startswith(_HOSTED) and not is_search:
            self.hosted.append(kind)
            return
        if kind not in ("function", "custom", SEARCH):
            raise built_in_client_tool(tool.place, kind)
        own_name = SEARCH if is_search else tool.need("name", str)
        name = function_name(own_name, namespace)
        if name in self.functions:
            raise tool.refusal("name", "repeats the name of an earlier tool")
        function = {"name": name} | tool.only("description", "parameters", "strict")
        texts = [about, tool.get("description", str)]
        if kind == "custom":
            function["parameters"] = _FREE_TEXT
            grammar = tool.inner("format")
            if definition := grammar.get("definition", str):
                texts.append(f"`input` has to match this {grammar.need('syntax', str)} grammar:\n{definition}")
        if any(texts):
            function["description"] = "\n\n".join(filter(None, texts))
        self.functions[name] = function
        self._defined[name] = function
        self._tools[name] = Tool(own_name, namespace, kind == "custom", is_search)
