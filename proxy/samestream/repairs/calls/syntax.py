"""Parsers for the ways in which models write a tool call. Each raises ValueError for any other text."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from samestream.config.packs import CallFormat
from samestream.core.jsonio import value_at, whole_value
from samestream.core.repair import Repair
from samestream.repairs.calls.argument_syntax import as_object, from_bare_keys, from_json, from_tags
from samestream.repairs.json.mender import mended
from samestream.repairs.json.schemas import Schema, tool_named, typed

Tools = Mapping[str, Any]
Parsed = Iterator[tuple[str, str]]  # a name, and the arguments as JSON

_GAP = re.compile(r"\s*")
_BETWEEN_CALLS = re.compile(r"\s*[,;]?\s*")
_MEMBER = re.compile(r'\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_JSON_STARTS = ('{"name":"{name}"', '{"arguments":', '{"parameters":', '{"type":"function"', '{"function":', '{"id":')
_CALL_KEYS = {"name", "arguments", "parameters", "type", "id"}
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,127}")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_PYTHON_ESCAPE = re.compile(r"""\\[\\'"abfnrtv0-7xuUN\n]""")
_LONGEST_PYTHON = 1_000_000  # Python's parser needs about a hundred times the text's size in memory


def _templates(form: CallFormat) -> list[str]:
    starts = form.starts or (
        ["[{name}("] if form.syntax == "python" else [*_JSON_STARTS, *("[" + start for start in _JSON_STARTS)]
    )
    if form.fenced:
        starts = [fence + start for fence in ("```", "```json") for start in starts]
    return ["".join(start.split()).lower() for start in starts]


def openings(form: CallFormat, tools: Tools) -> list[str]:
    """How a call to an offered tool can begin in this format, in lower case and without any white space."""
    names = ["".join(name.split()).lower() for name in tools]
    return [
        start.replace("{name}", name) for start in _templates(form) for name in (names if "{name}" in start else [""])
    ]


def openings_of_any_name(form: CallFormat, head: str) -> Iterator[str]:
    """The same for the name that `head` has in its place. After a marker, a call is a call whatever it names."""
    templates = _templates(form)
    if form.syntax == "json":
        templates += [template.replace('"', "'") for template in templates]
    for template in templates if form.open else ():
        before, has_name, after = template.partition("{name}")
        name = _NAME.match(head, len(before))
        if not has_name or not name:
            yield before + ("x" if has_name else "")
        else:
            yield from (before + name[0] + end for end in ([after] if after else "<`"))


def parse_calls(form: CallFormat, text: str, tools: Tools, strict: bool = False) -> list[tuple[str, str]]:
    """Parses all of `text` as calls. Returns none if that fails, or if an unmarked call names no offered tool.

    If `strict`, the last value has to have its closing tag.
    """
    text = text.strip()
    try:
        if form.syntax == "pattern":
            calls = [_pattern_call(form, call, tools, strict) for call in _tiling(form.call, text)]
        elif form.syntax == "python":
            calls = list(_python_calls(text))
        else:
            calls = list(_json_calls(form, fenced[1] if form.fenced and (fenced := _FENCED.fullmatch(text)) else text))
    except (ValueError, RecursionError):
        return []
    are_calls = all(tool_named(name, tools) or (form.open and _NAME.fullmatch(name)) for name, _ in calls)
    return calls if are_calls else []


_WRITTEN_NAME = re.compile(rf"""["']name["']\s*:\s*["']({_NAME.pattern})["']""")
_WRITTEN_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters)["']\s*:\s*(.*)""", re.DOTALL)
_PYTHON_CALL = re.compile(rf"\[?\s*(?P<name>{_NAME.pattern})\((?P<body>.*)", re.DOTALL)


def faulty_calls(
    form: CallFormat, text: str, tools: Tools, closed: bool, repairs: set[Repair] | None
) -> list[tuple[str, str]]:
    """For marked text that does not parse: the mended calls, or else one call with its arguments as they were written.

    `closed` says that the closing marker has come. Without `repairs`, nothing is mended.
    """
    text = text.strip()
    if form.syntax == "json":
        whole = mended(text, closed, repairs) if repairs is not None else None
        if whole and (calls := parse_calls(form, whole, tools)):
            return calls
        return _written_json_call(text)
    found = (form.call or _PYTHON_CALL).match(text)
    name = (found["name"] or "").strip() if found else ""
    if not (found and _NAME.fullmatch(name)):
        return []
    body = (found["body"] or "").strip()
    if not tool_named(name, tools) and not body.startswith(("{", "<")) and form.call:
        return []  # words after a marker are no call
    whole = mended(body, closed, repairs) if form.is_json and repairs is not None and found.end() == len(text) else None
    return [(name, whole or body or text)]


def _written_json_call(text: str) -> list[tuple[str, str]]:
    name = _WRITTEN_NAME.search(text)
    arguments = _WRITTEN_ARGUMENTS.search(text)
    is_definition = '"description"' in text[: arguments.start() if arguments else None]
    if not name or is_definition:
        return []
    if not arguments or arguments.start() < name.start():
        return [(name[1], text)]
    written = arguments[1].removesuffix("]").rstrip() if text.startswith("[") else arguments[1]
    return [(name[1], written.removesuffix("}").rstrip() if written.count("}") > written.count("{") else written)]


def _skip(gap: re.Pattern[str], text: str, at: int) -> int:
    found = gap.match(text, at)
    return found.end() if found else at


def _members(text: str) -> dict[str, str]:
    """The members of a valid JSON object, each as it was written: parsing would round long numbers."""
    if not text.startswith("{"):
        raise ValueError("not an object")
    members = {}
    at = 1
    while key := _MEMBER.match(text, at):
        end = value_at(text, key.end())[1]
        members[whole_value(key[1])] = text[key.end() : end]
        at = _skip(_GAP, text, end) + 1
    return members


def _json_calls(form: CallFormat, text: str) -> Parsed:
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    at = 0
    while at < len(text):
        end = value_at(text, at)[1]
        members = _members(text[at:end])
        if "function" in members and members.keys() <= {"function", "type", "id"}:
            members = _members(members["function"])
        name = whole_value(members.get("name", "null"))
        arguments = members.get("arguments", members.get("parameters"))
        # With no marker around it, anything but the exact shape of a call is ordinary JSON.
        if not isinstance(name, str) or not members.keys() <= _CALL_KEYS or not (form.open or arguments):
            raise ValueError("not a call")
        if arguments is None or arguments == "null":
            yield name, "{}"
        else:
            yield name, arguments if arguments.startswith("{") else from_json(arguments)
        at = _skip(_BETWEEN_CALLS, text, end)


def _python_calls(text: str) -> Parsed:
    if len(text) > _LONGEST_PYTHON:
        raise ValueError("too long")
    try:
        # Python only warns of an invalid escape. Beside a valid one, the backslashes have two readings.
        with warnings.catch_warnings(action="error" if _PYTHON_ESCAPE.search(text) else "ignore"):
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
        return whole_value(node.id)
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


def _pattern_call(form: CallFormat, call: re.Match[str], tools: Tools, strict: bool) -> tuple[str, str]:
    name = (call["name"] or "").strip()
    body = call["body"] or ""
    schema = Schema(tools.get(tool_named(name, tools) or ""))
    if form.arguments == "bare_keys":
        return name, from_bare_keys(body, form.delimiter)
    if form.arguments == "tags":
        return name, from_tags(body, form.delimiter, schema)
    if not form.parameter:
        return name, from_json(body)
    members = []
    unclosed = False
    for found in _tiling(form.parameter, body):
        groups = found.groupdict()
        key = schema.key_written_as((found["key"] or "").strip())
        value = found["value"] or ""
        if (unclosed := groups.get("unclosed") is not None) and form.open and form.open in value:
            raise ValueError("a value holds another call, and its end cannot be told")
        stated = {"true": "string", "false": "any"}.get(groups.get("string") or "", groups.get("type"))
        members.append((key, typed(value, {stated} if stated else schema.member(key).types)))
    if strict and unclosed:
        raise ValueError("the last value may go on")
    return name, as_object(members)


def whole_calls_before_cut(form: CallFormat, text: str, tools: Tools) -> tuple[list[tuple[str, str]], int]:
    """For truncated text: the calls that are followed by more text, and the offset where the last of them ends."""
    calls = []
    end = 0
    last = len(text.rstrip())
    with contextlib.suppress(ValueError, RecursionError):
        for found in _tiling(form.call, text):
            if found.end() >= last or (call := _pattern_call(form, found, tools, True))[0] not in tools:
                break
            calls.append(call)
            end = found.end()
    return calls, end
