"""Converts namespaced and custom tools to plain functions, and converts their calls back."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from samestream.apis.body import Fields
from samestream.core import jsonio
from samestream.core.jsonio import Object

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(frozen=True)
class Tool:
    """A tool as the client declared it."""

    name: str
    namespace: str | None = None
    custom: bool = False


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


def declared_tools(request: Fields) -> Iterator[Fields]:
    """The request's tools, and those that Codex sends as items of the input."""
    yield from request.each("tools")
    if type(request.value.get("input")) is list:
        for item in request.each("input"):
            if item.value.get("type") == "additional_tools":
                yield from item.each("tools")


class Toolbox:
    def __init__(self, request: Fields) -> None:
        self.functions: dict[str, Object] = {}
        self.hosted: list[str] = []  # the types of tools that only OpenAI can run
        self._tools: dict[str, Tool] = {}
        for tool in declared_tools(request):
            if tool.need("type", str) == "namespace":
                for inner in tool.each("tools"):
                    self._add(inner, tool.need("name", str), tool.get("description", str))
            else:
                self._add(tool, None, None)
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

    def _add(self, tool: Fields, namespace: str | None, about: str | None) -> None:
        kind = tool.need("type", str)
        if kind not in ("function", "custom"):
            self.hosted.append(kind)
            return
        name = function_name(tool.need("name", str), namespace)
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
        self._tools[name] = Tool(tool.value["name"], namespace, kind == "custom")
