"""Removes the tool-schema keywords that a server would refuse when it compiles the schema into a grammar."""

import re
from typing import Any

from samestream.policy.fitting.draft import Draft

_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
# Patterns that llama.cpp compiles: anchored, with no class shorthand, look-around, lazy quantifier or long repetition.
_PLAIN_PATTERN = re.compile(r"\^(?:(?![*+?}]\?|\(\?|\{\d*,?\d{3})[^\\^$]|(?<=\[)\^|\\[.()\[\]{}|*+?nt])*\$")
_NAMED = ("properties", "$defs", "definitions", "patternProperties")  # their keys are names, not keywords
_DATA = ("enum", "const", "default", "examples")


def _refused(keyword: str, value: Any, most: int) -> bool:
    if keyword == "pattern":
        return type(value) is str and not _PLAIN_PATTERN.fullmatch(value)
    return keyword in _BOUNDS and type(value) in (int, float) and value > most


def _simplified(schema: Any, most: int) -> Any:
    """Removed keywords are added to the description, so that the model still sees them."""
    if type(schema) is list:
        return [_simplified(one, most) for one in schema]
    if type(schema) is not dict:
        return schema
    kept: dict[str, Any] = {}
    notes = []
    for keyword, value in schema.items():
        if _refused(keyword, value, most):
            notes.append(f"{keyword}: {value}")
        elif keyword in _NAMED and type(value) is dict:
            kept[keyword] = {name: _simplified(one, most) for name, one in value.items()}
        else:
            kept[keyword] = value if keyword in _DATA else _simplified(value, most)
    if notes:
        kept["description"] = f"{kept.get('description') or ''} ({'; '.join(notes)})".lstrip()
    return kept


def simplify_schemas(draft: Draft) -> bool:
    if not (most := draft.dialect.max_schema_bound) or not (tools := draft.params.get("tools")):
        return False
    draft.params["tools"] = _simplified(tools, most)
    return bool(draft.params["tools"] != tools)
