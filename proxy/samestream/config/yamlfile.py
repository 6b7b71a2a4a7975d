"""Loads a YAML file into a schema. Errors name the file, the line and the key."""

import difflib
import os
import re
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from samestream.core.errors import UsageError
from samestream.core.jsonio import encoding_of

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[str | int, ...]

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]*)")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")
_ODD_SPACE_AFTER_KEY = re.compile(r"[ -]*[\w.-]+:[\xa0\u3000]")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_EXPECTED = {
    "string_type": "text (put it in quotes)",
    "dict_type": "a mapping of `key: value` lines",
    "model_type": "a mapping of `key: value` lines",
    "list_type": "a list (start each item with `- `)",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}
_MAX_DEPTH = 64


class Switch(str):
    """An unquoted yes, no, on or off: text where text is wanted, a boolean elsewhere."""

    @property
    def on(self) -> bool:
        return self.lower() in ("yes", "on")


class Substituted(str):
    """An unquoted value from an environment variable, which may be parsed as a number later."""


def plain_value(text: str) -> Any:
    """What an unquoted scalar means. Unlike YAML 1.1, `no`, `12:30` and `2024-01-01` stay text."""
    word = text.lower()
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if word in ("yes", "no", "on", "off"):
        return Switch(text)
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    close = difflib.get_close_matches(word.lower(), known, 1, 0.6)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(known)}"


class Document:
    """A file's values, with their line numbers."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.data: dict[str, Any] = {}
        self._lines: dict[Place, int] = {}
        self._overridden: dict[Place, str] = {}
        if path and (root := self._compose(path)):
            data = self._value(root, ())
            if not isinstance(data, dict | None):
                raise self.mistake((), f"expected {_EXPECTED['dict_type']}")
            self.data = data or {}

    def override(self, place: tuple[str, ...], value: object, origin: str) -> None:
        """Sets a value from a flag or a variable. An error in that value names `origin` instead of the file."""
        parent = self.data
        for key in place[:-1]:
            if not isinstance(parent.get(key), dict):
                parent[key] = {}
            parent = parent[key]
        parent[place[-1]] = value
        self._overridden[place] = origin

    def validate(self, schema: type[Model]) -> Model:
        folder = self.path.parent if self.path else Path()
        try:
            return schema.model_validate(self.data, context=folder)
        except ValidationError as error:
            mistakes = (self.mistake(found["loc"], _explain(found, schema)) for found in error.errors())
            raise UsageError("\n".join(map(str, mistakes))) from None

    def mistake(self, place: Place, problem: str) -> UsageError:
        outwards = [place[:end] for end in range(len(place), -1, -1)]
        if origin := next((self._overridden[near] for near in outwards if near in self._overridden), None):
            return UsageError(f"{origin}: {problem}")
        line = next((self._lines[near] for near in outwards if near in self._lines), 1)
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place if step != "[key]").lstrip(
            "."
        )
        return UsageError(f"{self.path}:{line}: {key}: {problem}" if key else f"{self.path}:{line}: {problem}")

    def _compose(self, path: Path) -> yaml.Node | None:
        text = _read(path)
        try:
            return yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except yaml.MarkedYAMLError as error:
            # The parser reports an unclosed quote or bracket far below the line that opens it.
            unclosed = any(word in (error.context or "") for word in ("scanning", "flow"))
            mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
            number = mark.line if mark else 0
            lines = text.split("\n")
            # A key with an odd space after it reads as text, and the parser only fails on a later line.
            number = next((at for at, line in enumerate(lines[:number]) if _ODD_SPACE_AFTER_KEY.match(line)), number)
            hint = _syntax_hint(str(error.problem), lines[number : number + 2])
            raise UsageError(f"{path}:{number + 1}: not valid YAML: {error.problem}{hint}") from None
        except yaml.YAMLError:
            raise UsageError(f"{path}: holds control characters; save it as plain UTF-8 text") from None

    def _value(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > _MAX_DEPTH:
            raise self.mistake(place[:2], "nested too deeply; does an anchor contain itself?")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, number)) for number, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        text = _VARIABLE.sub(lambda found: self._variable(found, place), node.value)
        if getattr(node, "style", None):
            return text
        return plain_value(text) if text == node.value else Substituted(text)

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            if not isinstance(key, str):
                raise self.mistake(place, "a key must be text; inside { } and [ ], quote values such as ${NAME}")
            first = self._lines.get((*place, key))
            self._lines[(*place, key)] = key_node.start_mark.line + 1
            if key in own:
                raise self.mistake((*place, key), f"already set on line {first}")
            value = self._value(value_node, (*place, key))
            if key != "<<":
                own[key] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self.mistake((*place, key), "only mappings can be merged")
                inherited = base | inherited
        return inherited | own

    def _variable(self, found: re.Match[str], place: Place) -> str:
        name, default = found.groups()
        if not name:
            return "${"
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise self.mistake(place, f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
        return os.environ[name]


def _read(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
    return re.sub("\r\n?", "\n", text.removesuffix("\x1a"))


def _syntax_hint(problem: str, lines: list[str]) -> str:
    if any(re.match(r" *\t", line) for line in lines):
        return "; indent with plain spaces, not tabs"
    if any(re.search("[\xa0\u3000]", line) for line in lines):
        return "; replace the non-breaking or full-width space with a plain space"
    if lines and lines[0].startswith("```"):
        return "; remove the Markdown fence"
    if "escape" in problem or "hexdecimal" in problem:
        return "; put text with backslashes in single quotes"
    if lines and re.search(r"[:,\[-] *\*|[{\[].*\$\{", lines[0]):
        return "; put quotes around a value that starts with * or holds ${NAME}"
    return ""


def _explain(error: ErrorDetails, schema: type[BaseModel]) -> str:
    """Describes an error without quoting free text, because the value could be an API key."""
    kind = error["type"]
    context = error.get("ctx", {})
    if kind == "extra_forbidden":
        return f"unknown key; {suggestion(str(error['loc'][-1]), _keys_at(schema, error['loc'][:-1]))}"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"`{error['input']}` is not allowed; {suggestion(str(error['input']), choices)}"
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        return "is required"
    return f"expected {_EXPECTED[kind]}" if kind in _EXPECTED else error["msg"].replace("Input should", "should")


def _keys_at(schema: type[BaseModel], place: Place) -> list[str]:
    for step in place:
        if isinstance(step, str) and step in schema.model_fields:
            schema = next(_models_in(schema.model_fields[step].annotation), schema)
    return list(schema.model_fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
