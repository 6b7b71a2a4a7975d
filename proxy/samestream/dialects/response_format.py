"""Converts OpenAI's `response_format` into the shapes that other servers take."""

from typing import Any

from samestream.core.jsonio import Object

_NESTING = 2  # each level makes the expression four times as long


def _any_object(depth: int) -> str:
    """A regular expression for a JSON object, whose values hold lists and objects down to this depth."""
    string = r'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
    scalar = value = rf"{string}|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false|null"

    def several(item: str) -> str:
        return f" ?({item}(, ?{item})*)? ?"

    for _ in range(depth + 1):
        whole = r"\{" + several(f"{string}: ?({value})") + r"\}"
        value = rf"{scalar}|{whole}|\[{several(f'({value})')}\]"
    return whole


def shape_response_format(wanted: Object, style: str) -> Any:
    described = wanted.get("json_schema")
    if wanted.get("type") == "text":
        return None
    if wanted.get("type") == "json_schema" and isinstance(described, dict):
        schema = described.get("schema", {"type": "object"})
    elif wanted == {"type": "json_object"} and style == "value":
        schema = {"type": "object"}
    else:
        return wanted
    if style == "value" and schema == {"type": "object"}:
        # TGI refuses a schema without `properties`, and with empty ones the model can write only `{}`.
        return {"type": "regex", "value": _any_object(_NESTING)}
    return {"type": "json", "value": schema} if style == "value" else {"type": "json_object", "schema": schema}
