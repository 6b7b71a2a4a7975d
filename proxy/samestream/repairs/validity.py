"""Checks a value against a client's JSON schema. The schema is untrusted, so no check may fetch or take long."""

import functools
import math
from collections.abc import Collection
from typing import Any

import jsonschema_rs

from samestream.core import jsonio
from samestream.core.text import one_line
from samestream.repairs.schemas import referred

_LARGEST_SCHEMA = 1 << 18  # bytes
_MOST_PATTERNS = 100
_MOST_VISITS = 100_000  # how often one value may be checked, as references multiply
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=20_000, size_limit=1 << 20)
_LONGEST_REASON = 300
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_FOR_EACH = ("items", "prefixItems", "contains", "additionalProperties", "unevaluatedProperties", "unevaluatedItems")


def can_check(schema: Any) -> bool:
    return _validator(schema) is not None and not _is_slow(schema, 0)


def mismatch(value: Any, schema: Any) -> str | None:
    """Why the value does not fit the schema. None if it fits, or if the schema cannot be checked."""
    validator = _validator(schema)
    if not validator or _is_slow(schema, _depth(value)):
        return None
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        if type(error.kind).__name__.endswith("BacktrackLimitExceeded"):
            return None
        place = ".".join(map(str, error.instance_path))
        return one_line(f"at `{place}`, {error.message}" if place else error.message, _LONGEST_REASON)
    except ValueError:  # a value that the validator cannot hold, such as half a character
        return None
    return None


def _validator(schema: Any) -> Any:
    written = jsonio.dumps(schema)
    if not isinstance(schema, dict) or len(written) > _LARGEST_SCHEMA or written.count(b'"pattern"') > _MOST_PATTERNS:
        return None
    return _compiled(written.decode())


@functools.lru_cache(256)
def _compiled(schema: str) -> Any:
    try:
        return jsonschema_rs.validator_for(
            jsonio.loads(schema.encode()), validate_formats=False, offline=True, pattern_options=_PATTERNS
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _depth(value: Any) -> int:
    depth = 0
    level = [value]
    while level := [child for item in level for child in _children(item)]:
        depth += 1
    return depth


def _children(value: Any) -> Collection[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _is_slow(root: Any, depth: int) -> bool:
    """Whether references would have one value checked very often. A few lines of schema can ask for 2**30 checks."""
    written = jsonio.dumps(root)
    if b'Ref":' in written:  # $dynamicRef and $recursiveRef
        return True
    if b'"$ref"' not in written:
        return False
    known: dict[tuple[int, int], float] = {}

    def visits(schema: Any, depth: int) -> float:
        if isinstance(schema, list):
            return sum(visits(one, depth) for one in schema)
        if not isinstance(schema, dict) or depth < 0:
            return 0
        key = (id(schema), depth)
        if key not in known:
            known[key] = math.inf  # stays so for a reference that leads back to itself
            reference = schema.get("$ref")
            target = referred(root, reference)
            if isinstance(reference, str) and (target is None or (schema is not root and "$id" in schema)):
                return math.inf  # where it leads is not known
            here = [target, *map(schema.get, _IN_PLACE), *_children(schema.get("dependentSchemas"))]
            each = [*map(schema.get, _FOR_EACH), *_children(schema.get("patternProperties"))]
            members = (visits(one, depth - 1) for one in _children(schema.get("properties")))
            known[key] = 1 + visits(here, depth) + visits(each, depth - 1) + max(members, default=0)
        return known[key]

    try:
        return visits(root, depth) > _MOST_VISITS
    except RecursionError:
        return True
