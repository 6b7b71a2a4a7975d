"""A hash of everything that can change an answer, and of nothing else. docs/formats.md defines it."""

import hashlib
import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from samestream.config.packs import Common
from samestream.config.schema import Settings, Switches
from samestream.core.jsonio import Object, arguments_value, dumps, map_strings
from samestream.core.request import INPUT, Request
from samestream.policy.plan import Plan

VERSION = "v1"
# A schema is printed into the prompt or compiled into a grammar, so the order of its keys counts.
_SCHEMAS = frozenset({"parameters", "schema", "input_schema", "properties", "guided_json"})


def _plain(value: Any, ordered: bool = False, known: bool = False) -> Any:
    """Sorts keys, except in schemas, and turns whole floats into integers. With `known`, drops null fields."""
    kind = type(value)
    if kind is dict:
        keys = value if ordered else sorted(value)
        return {
            key: _plain(value[key], ordered or key in _SCHEMAS, known)
            for key in keys
            if ordered or not known or value[key] is not None
        }
    if kind is list:
        return [_plain(item, ordered, known) for item in value]
    return int(value) if kind is float and value.is_integer() and abs(value) < 2**63 else value


def _without_nulls(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def _without(outer: Object, key: str, name: str, default: object) -> Object:
    """Leaves out `outer[key][name]` if it has the default value, which only some protocols require."""
    inner = outer.get(key)
    if type(inner) is not dict or type(inner.get(name)) is not type(default) or inner[name] != default:
        return outer
    return outer | {key: {other: value for other, value in inner.items() if other != name}}


def _call(call: Object) -> Object:
    """Normalizes the arguments' spacing, because Messages sends them as an object and chat templates parse them."""
    function = call.get("function")
    if type(function) is not dict or type(text := function.get("arguments")) is not str:
        return call
    value = arguments_value(text)
    return call if value is None else call | {"function": function | {"arguments": json.dumps(value)}}


def _number(call_id: object, numbers: dict[str, int]) -> int:
    return numbers.setdefault(str(call_id), len(numbers))


def _messages(messages: list[Object]) -> list[Object]:
    numbers: dict[str, int] = {}
    return [_message(message, numbers) for message in messages]


def _message(message: Object, numbers: dict[str, int]) -> Object:
    """`numbers` collects the call ids, each of which is replaced with its place in the order of first appearance."""
    content: Any = message.get("content")
    if len(message) == 2 and type(content) is str:
        return {"content": content, "role": message["role"]}
    message = _without_nulls(message)
    if type(content) is list and len(content) == 1:
        part = _without_nulls(content[0])
        if part.keys() == {"type", "text"} and part["type"] == "text":
            message["content"] = part["text"]
    if type(message.get("content")) is list:
        message["content"] = [_without(part, "image_url", "detail", "auto") for part in content]
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [
            _call(call) | {"id": _number(call.get("id"), numbers), "index": None} for call in calls
        ]
        message["content"] = message.get("content") or None
    if "tool_call_id" in message:
        message["tool_call_id"] = _number(message["tool_call_id"], numbers)
    plain: Object = _plain(message | {"id": None}, known=True)
    return plain


def _text_rules(settings: Settings) -> Object:
    """The settings that change an answer's text, where they differ from the defaults."""
    rules: Object = {
        "trim": settings.trim,
        "unenforced": not settings.enforce,
        "on_loop": settings.on_loop != "flag" and settings.on_loop,
        "reasoning": settings.reasoning != "auto" and settings.reasoning,
        "pack": settings.pack,
        # Truncation needs a backend's tokenizer, so the rule is hashed instead of the truncated prompt.
        "truncate": settings.truncate and [settings.truncate.tokens, settings.truncate.cut],
        "off": sorted(name for name, on in settings.repairs if not on) if settings.repairs != _ALL_ON else None,
    }
    return {name: value for name, value in rules.items() if value}


_ALL_ON = Switches()


def canonical(request: Request, settings: Settings, common: Common) -> Object:
    """The form that is hashed. Rules and defaults must already have been applied to `request`."""
    form = request.remembered(canonical, lambda: _without_input(request, settings, common))
    if request.kind != "chat":
        return form | {"params": form["params"] | {"prompt": request.prompts}}
    messages = _messages(request.params["messages"])
    return form | {"params": form["params"] | {"messages": messages}}


def _without_input(request: Request, settings: Settings, common: Common) -> Object:
    params: Object = {}
    managed = request.decided.sampling != "untouched"
    for name in sorted(request.params):
        value = request.params[name]
        if name == INPUT[request.kind]:
            params[name] = None  # a placeholder that keeps the key order
        elif name == "tools" and value:
            params[name] = _plain([_without(tool, "function", "strict", False) for tool in value], known=True)
        elif name == "stop":
            if request.stops:
                params[name] = sorted(set(request.stops))
        elif name == "seed" and request.decided.draws_seed and request.decided.sampling == "varied":
            continue  # the seed is random for each request, so only the sampling mode is hashed
        # Under `untouched` a neutral value differs from an absent value, because the backend has its own defaults.
        elif name not in common.bookkeeping and not (managed and common.is_neutral(name, value)):
            params[name] = _plain(
                value, name in _SCHEMAS, name in ("tools", "tool_choice", "functions", "response_format")
            )
    # A sampler value that a rule drops is left to the backend, which is not the same as neutral.
    unset = sorted(name for name in request.decided.dropped if managed and name in common.neutral)
    form = {
        "kind": request.kind,
        "model": request.model,
        "sampling": request.decided.sampling,
        "rules": _text_rules(settings) | ({"unset": unset} if unset else {}),
        "params": params,
    }
    return form if request.thinking is None else form | {"thinking": request.thinking}


def fingerprint(form: Object) -> str:
    return f"{VERSION}-{hashlib.sha256(dumps(form)).hexdigest()[:32]}"


def relay_form(path: str, body: Object | None, common: Common) -> Object:
    params = {name: value for name, value in _without_nulls(body or {}).items() if name not in common.bookkeeping}
    return {"path": path, "params": _plain(params)}


def masked(form: Object, patterns: list[re.Pattern[str]]) -> Object:
    """The form with whatever a rule's `ignore` matches blanked out."""

    def mask(text: str) -> str:
        for pattern in patterns:
            text = pattern.sub("<ignored>", text)
        return text

    return form | {"params": map_strings(form["params"], mask)} if patterns else form


def with_headers(form: Object, headers: Mapping[str, str]) -> Object:
    """`headers` are the forwarded ones that may change an answer."""
    return form | {"headers": headers} if headers else form


def fingerprints_of(plan: Plan, common: Common, headers: Mapping[str, str] = MappingProxyType({})) -> tuple[str, str]:
    """The fingerprint, and the fingerprint before masking if an `ignore` rule applied."""
    form = with_headers(canonical(plan.request, plan.settings, common), headers)
    if plan.settings.ignore:
        return fingerprint(masked(form, plan.settings.ignore)), fingerprint(form)
    return fingerprint(form), ""
