"""The fitting rules for JSON schemas: those of tools, and that of a `response_format`."""

import json
import re
from collections.abc import Set
from typing import Any, NamedTuple

from samestream.core.jsonio import Object
from samestream.core.messages import texts_of
from samestream.core.repair import Lesson
from samestream.policy.fitting.draft import Draft
from samestream.repairs.json.schemas import referred

_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
# Patterns that llama.cpp compiles: anchored, with no class shorthand, look-around, lazy quantifier or long repetition.
_PLAIN_PATTERN = re.compile(r"\^(?:(?![*+?}]\?|\(\?|\{\d*,?\d{3})[^\\^$]|(?<=\[)\^|\\[.()\[\]{}|*+?nt])*\$")
_NAMED = ("properties", "$defs", "definitions", "patternProperties")  # their keys are names, not keywords
_DATA = ("enum", "const", "default", "examples")
# What some grammar or other cannot express.
_BEYOND_PLAIN = frozenset(
    {
        *(*_BOUNDS, "pattern", "format", "multipleOf", "uniqueItems", "contains", "minContains", "maxContains"),
        *("minProperties", "maxProperties", "propertyNames", "patternProperties", "dependentRequired"),
        *("dependentSchemas", "not", "if", "then", "else", "unevaluatedProperties", "unevaluatedItems"),
    }
)


class _Limits(NamedTuple):
    keywords: Set[str]  # those that have to go
    most: int | None  # the largest bound that llama.cpp's grammar takes; None for another grammar
    single_types: bool

    @property
    def needs_tidy_schema(self) -> bool:
        return self.most is not None

    def refuses(self, keyword: str, value: Any, root: Any) -> bool:
        if keyword in self.keywords:
            return True
        if self.most is None:
            return False
        if keyword == "pattern":
            return type(value) is str and not _PLAIN_PATTERN.fullmatch(value)
        if keyword == "$ref":
            return referred(root, value) is None
        return keyword in _BOUNDS and type(value) in (int, float) and value > self.most


def _simplified(schema: Any, limits: _Limits, root: Any) -> Any:
    """Removed keywords are added to the description, so that the model still sees them."""
    if type(schema) is list:
        return [_simplified(one, limits, root) for one in schema]
    if type(schema) is not dict:
        return schema
    kept: Object = {}
    notes = []
    for keyword, value in schema.items():
        if limits.refuses(keyword, value, root):
            if keyword != "$ref":
                notes.append(f"{keyword}: {value if type(value) is str else json.dumps(value, ensure_ascii=False)}")
        elif keyword in _NAMED and type(value) is dict:
            kept[keyword] = {name: _subschema(one, limits, root) for name, one in value.items()}
        elif keyword in _NAMED and value == [] and limits.needs_tidy_schema:  # PHP writes an empty object so
            kept[keyword] = {}
        elif keyword == "type" and type(value) is list and value and limits.single_types:
            kept[keyword] = next((one for one in value if one != "null"), "null")
            notes.append(f"type: {' or '.join(map(str, value))}")
        elif keyword == "items":
            kept[keyword] = _subschema(value, limits, root)
        else:
            kept[keyword] = value if keyword in _DATA else _simplified(value, limits, root)
    if notes:
        kept["description"] = f"{kept.get('description') or ''} ({'; '.join(notes)})".lstrip()
    return kept


def _subschema(schema: Any, limits: _Limits, root: Any) -> Any:
    return {} if schema is True and limits.needs_tidy_schema else _simplified(schema, limits, root)


def _with_simple_schema(outer: Any, holder: str, field: str, limits: _Limits) -> Any:
    inner = outer.get(holder) if type(outer) is dict else None
    if type(inner) is not dict or field not in inner:
        return outer
    return outer | {holder: inner | {field: _simplified(inner[field], limits, inner[field])}}


def simplify_schemas(draft: Draft) -> bool:
    """Removes what a server could not compile into a grammar. The proxy itself checks the whole schema."""
    params = draft.params
    limits = _Limits(frozenset(draft.dialect.refused_keywords), draft.dialect.max_schema_bound, single_types=False)
    if Lesson.plain_schemas in draft.lessons:
        limits = _Limits(_BEYOND_PLAIN, 0, single_types=False)
    for_tools = limits._replace(single_types=draft.pack.single_types or Lesson.plain_schemas in draft.lessons)
    if limits.most is None and params.get("tool_choice", "auto") in ("auto", "none"):  # the tools get no grammar
        for_tools = for_tools._replace(keywords=frozenset())
    before = dict(params)
    if "tools" in params and (for_tools.keywords or for_tools.single_types or for_tools.needs_tidy_schema):
        params["tools"] = [_with_simple_schema(tool, "function", "parameters", for_tools) for tool in params["tools"]]
    if "response_format" in params:
        params["response_format"] = _with_simple_schema(params["response_format"], "json_schema", "schema", limits)
    return params != before


def format_schema(params: Object) -> Any:
    """The schema that a `response_format` promises. True for any JSON, and None if no JSON is promised."""
    wanted = params.get("response_format")
    if type(wanted) is not dict or wanted.get("type") not in ("json_object", "json_schema"):
        return None
    named = wanted.get("json_schema")
    schema = named.get("schema") if type(named) is dict else wanted.get("schema")
    return schema if type(schema) is dict else True


def _may_call(params: Object) -> bool:
    return bool(params.get("tools")) and params.get("tool_choice") != "none"


def describe_format(draft: Draft) -> bool:
    """A grammar alone hides the schema's descriptions from the model, and without a grammar it would know nothing."""
    schema = format_schema(draft.params)
    if schema is None:
        return False
    which = "Your final answer, after any tool calls," if _may_call(draft.params) else "Your answer"
    if schema is True:
        has_grammar = draft.dialect.enforces.format and not _may_call(draft.params)
        return not has_grammar and draft.tell(f"{which} must be a JSON object, with no other text.")
    written = json.dumps(schema, ensure_ascii=False)
    if any(written in text for message in draft.messages for text in texts_of(message)):
        return False
    return draft.tell(f"{which} must be JSON that fits this schema, with no other text:\n{written}")


def withhold_format(draft: Draft) -> bool:
    """A grammar for the answer would make every call impossible. The proxy checks a final answer itself."""
    if format_schema(draft.params) is None or not (_may_call(draft.params) or Lesson.no_grammar in draft.lessons):
        return False
    del draft.params["response_format"]
    return True
