"""Parsers for the ways in which models write a tool call. Each raises ValueError for text that is not one."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from samestream.config.packs import CallFormat
from samestream.core.jsonio import value_at

Tools = Mapping[str, Any]
Parsed = Iterator[tuple[str, str]]  # a name, and the arguments as JSON

_GAP = re.compile(r"\s*")
_BETWEEN_CALLS = re.compile(r"\s*[,;]?\s*")
_MEMBER = re.compile(r'\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_JSON_STARTS = ('{"name":"{name}"', '{"arguments":', '{"parameters":', '{"type":"function"', '{"function":', '{"id":')
_CALL_KEYS = {"name", "arguments", "parameters", "type", "id"}
_PYTHON_TYPES = {"integer": int, "number": int | float, "boolean": bool, "array": list, "object": dict}
_LONGEST_PYTHON = 1_000_000  # Python's parser needs about a hundred times the text's size in memory


def _json(text: str) -> Any:
    value, end = value_at(text, _skip(_GAP, text, 0))
    if text[end:].strip():
        raise ValueError("text after the value")
    return value


def openings(form: CallFormat, tools: Tools) -> list[str]:
    """How a call in this format can begin, without any white space."""
    starts = form.starts or (
        ["[{name}("] if form.syntax == "python" else [*_JSON_STARTS, *("[" + start for start in _JSON_STARTS)]
    )
    filled = (start.replace("{name}", name) for start in starts for name in (tools if "{name}" in start else [""]))
    return ["".join(start.split()) for start in filled]


def parse_calls(form: CallFormat, text: str, tools: Tools) -> list[tuple[str, str]]:
    """The calls that make up all of `text`; none unless it parses and each of them is offered."""
    parser = {"json": _json_calls, "python": _python_calls, "pattern": _pattern_calls}[form.syntax]
    try:
        calls = list(parser(form, text.strip(), tools))
    except (ValueError, RecursionError):
        return []
    return calls if all(name in tools for name, _ in calls) else []


def _skip(gap: re.Pattern[str], text: str, at: int) -> int:
    found = gap.match(text, at)
    return found.end() if found else at


def _members(text: str) -> dict[str, str]:
    """The members of a valid JSON object, each as it was written: parsing would round long numbers."""
    if not text.startswith("{"):
        raise ValueError("not an object")
    members, at = {}, 1
    while key := _MEMBER.match(text, at):
        end = value_at(text, key.end())[1]
        members[_json(key[1])] = text[key.end() : end]
        at = _skip(_GAP, text, end) + 1
    return members


def _arguments(text: str) -> str:
    value = _json(text)
    if isinstance(value, str):
        text, value = value, _json(value)
    if not isinstance(value, dict):
        raise ValueError("the arguments are not an object")
    return text.strip()


def _json_calls(form: CallFormat, text: str, tools: Tools) -> Parsed:
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    at = 0
    while at < len(text):
        end = value_at(text, at)[1]
        members = _members(text[at:end])
        if "function" in members and members.keys() <= {"function", "type", "id"}:
            members = _members(members["function"])
        name = _json(members.get("name", "null"))
        arguments = members.get("arguments", members.get("parameters"))
        # With no marker around it, anything but the exact shape of a call is ordinary JSON.
        if not isinstance(name, str) or not members.keys() <= _CALL_KEYS or not (form.open or arguments):
            raise ValueError("not a call")
        yield name, "{}" if arguments in (None, "null") else _arguments(arguments or "")
        at = _skip(_BETWEEN_CALLS, text, end)


def _python_calls(form: CallFormat, text: str, tools: Tools) -> Parsed:
    if len(text) > _LONGEST_PYTHON:
        raise ValueError("too long")
    try:
        with warnings.catch_warnings(action="ignore"):
            calls = ast.parse(text, mode="eval").body
        for call in calls.elts if isinstance(calls, ast.List) else [calls]:
            if not isinstance(call, ast.Call) or call.args or not all(item.arg for item in call.keywords):
                raise ValueError("not a call with named arguments")
            values = {item.arg: _literal(item.value) for item in call.keywords}
            yield ast.unparse(call.func), json.dumps(values, ensure_ascii=False, allow_nan=False)
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError(error) from None


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # true, false and null, as in JSON
        return _json(node.id)
    return ast.literal_eval(node)


def _tiling(pattern: re.Pattern[str] | None, text: str) -> Iterator[re.Match[str]]:
    """Matches that cover all of `text` but for white space."""
    at = _skip(_GAP, text, 0)
    while at < len(text):
        found = pattern.match(text, at) if pattern else None
        if not found or found.end() == at:
            raise ValueError("text between the matches")
        yield found
        at = _skip(_GAP, text, found.end())


def _pattern_calls(form: CallFormat, text: str, tools: Tools) -> Parsed:
    for call in _tiling(form.call, text):
        name, body = (call["name"] or "").strip(), call["body"] or ""
        if not form.parameter:
            yield name, _arguments(body)
            continue
        members = []
        for found in _tiling(form.parameter, body):
            key, value = (found["key"] or "").strip(), found["value"] or ""
            types = {"string"} if found.groupdict().get("string") == "true" else _types(tools.get(name), key)
            if found.groupdict().get("string") == "false":
                types = set()
            members.append(f"{json.dumps(key, ensure_ascii=False)}: {_typed(value, types)}")
        yield name, "{" + ", ".join(members) + "}"


def _types(schema: Any, key: str) -> set[str]:
    """The JSON types that a tool's schema allows for one parameter; none if it does not say."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    waiting, seen, types = [properties.get(key) if isinstance(properties, dict) else None], set(), set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            types.add(part)
        elif isinstance(part, list):
            waiting += part
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            waiting += [part.get(word) for word in ("type", "anyOf", "oneOf", "allOf")]
            waiting.append(_referred(schema, part.get("$ref")))
            if isinstance(part.get("enum"), list) and all(isinstance(item, str) for item in part["enum"]):
                types.add("string")
    return types


def _referred(schema: Any, reference: Any) -> Any:
    if not isinstance(reference, str):
        return None
    for step in reference.split("/")[1:]:
        schema = schema.get(step) if isinstance(schema, dict) else None
    return schema


def _typed(text: str, types: set[str]) -> str:
    """An untyped value as JSON. What does not fit the schema stays a string, for the tool to refuse."""
    written = {"True": "true", "False": "false", "None": "null"}.get(text.strip(), text.strip())
    if types != {"string"}:
        try:
            value = _json(written)
        except ValueError:
            pass
        else:
            allowed = (isinstance(value, _PYTHON_TYPES[name]) for name in types if name in _PYTHON_TYPES)
            if "string" not in types or any(allowed) or (value is None and "null" in types):
                return written
    return json.dumps(text, ensure_ascii=False)
