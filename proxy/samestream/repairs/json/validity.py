"""Checks a value against a client's JSON schema. The schema is untrusted, so no check may fetch or take long."""

import math
import threading
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jsonschema_rs
from cachetools import LRUCache, cached

from samestream.core import jsonio
from samestream.core.jsonio import Object, listed
from samestream.core.text import one_line
from samestream.repairs.json.schemas import referred

_LARGEST_SCHEMA = 1 << 18  # bytes
_LARGEST_PATTERN = 1 << 20  # bytes once compiled; a repeated Unicode class takes about that
_ALL_PATTERNS = 8 * _LARGEST_PATTERN  # what the patterns of one request share
_KEPT_BYTES = 4 * _ALL_PATTERNS
_MOST_VISITS = 100_000  # how often one value may be checked, as references multiply
_USUAL_DEPTH = 4  # of a value; a schema that is slow only for deeper ones is skipped only for those
_LONGEST_REASON = 300
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_MAY_REFUSE_NULL = ("$ref", "allOf", "anyOf", "oneOf", "const")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_FOR_EACH = (
    *("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_BY_NAME = (*_IN_PLACE_BY_NAME, "properties", "patternProperties", "$defs", "definitions")


class _Compiled(NamedTuple):
    validator: Any  # None if the schema cannot be compiled
    size: int  # of its memory, at most


def count_patterns(schema: Any) -> int:
    """How many regular expressions have to be compiled. Each look-around is one more."""
    if b'"pattern' not in jsonio.dumps(schema):
        return 0
    patterns = []
    for part in _parts(schema):
        patterns += listed([part.get("pattern")], str)
        if isinstance(part.get("patternProperties"), dict):
            patterns += part["patternProperties"]
    return sum(1 + sum(map(pattern.count, ("(?=", "(?!", "(?<"))) for pattern in patterns)


def can_check(schema: Any, patterns: int = 0) -> bool:
    """`patterns` is their number in all the schemas that the request wants checked."""
    return _validator(schema, patterns) is not None and not _is_slow(schema, _USUAL_DEPTH)


def mismatch(value: Any, schema: Any, patterns: int = 0) -> str | None:
    """Why the value does not fit the schema. None if it fits, or if the schema cannot be checked."""
    validator = _validator(schema, patterns)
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


def _validator(schema: Any, patterns: int) -> Any:
    if not isinstance(schema, dict) or len(written := jsonio.dumps(schema)) > _LARGEST_SCHEMA:
        return None
    return _compiled(written.decode(), patterns).validator  # as bytes, the key would hold orjson's spare memory


@cached(LRUCache(_KEPT_BYTES, lambda compiled: compiled.size), lock=threading.Lock())
def _compiled(written: str, patterns: int) -> _Compiled:
    schema = jsonio.loads(written.encode())
    own = count_patterns(schema)
    each = min(_LARGEST_PATTERN, _ALL_PATTERNS // max(own, patterns, 1))
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=20_000, size_limit=each, dfa_size_limit=each)
    for part in _parts(schema):
        _allow_null(part)
    try:
        validator = jsonschema_rs.validator_for(schema, validate_formats=False, offline=True, pattern_options=options)
    except (ValueError, jsonschema_rs.ReferencingError):
        return _Compiled(None, 4096 + len(written))
    return _Compiled(validator, 4096 + 50 * len(written) + 2 * own * each)


def _allow_null(part: Object) -> None:
    """OpenAI's guide makes an enum optional by its type alone, and OpenAPI writes `nullable`."""
    named = part.get("type")
    types = named if isinstance(named, list) else [named]
    is_nullable = part.get("nullable") is True
    if is_nullable and named and "null" not in types:
        part["type"] = [*types, "null"]
    if (is_nullable or "null" in types) and isinstance(part.get("enum"), list) and None not in part["enum"]:
        part["enum"].append(None)
    if is_nullable and (others := {name: part.pop(name) for name in _MAY_REFUSE_NULL if name in part}):
        part["anyOf"] = [{"type": "null"}, others]


def _parts(schema: Any) -> Iterator[Object]:
    """The schema and every schema in it. A property's name is no keyword, and an example is no schema."""
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict):
            yield part
            waiting += [part[name] for name in (*_IN_PLACE, *_FOR_EACH) if name in part]
            waiting += [one for name in _BY_NAME for one in _children(part.get(name))]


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
    if not any(keyword in written for keyword in (b'"$ref"', b'"$dynamicRef"', b'"$recursiveRef"')):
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
            is_lost = isinstance(reference, str) and (target is None or (schema is not root and "$id" in schema))
            if is_lost or "$dynamicRef" in schema or "$recursiveRef" in schema:
                return math.inf  # where it leads is not known
            dependent = [one for name in _IN_PLACE_BY_NAME for one in _children(schema.get(name))]
            here = [target, *map(schema.get, _IN_PLACE), *dependent]
            each = [*map(schema.get, _FOR_EACH), *_children(schema.get("patternProperties"))]
            members = (visits(one, depth - 1) for one in _children(schema.get("properties")))
            known[key] = 1 + visits(here, depth) + visits(each, depth - 1) + max(members, default=0)
        return known[key]

    try:
        return visits(root, depth) > _MOST_VISITS
    except RecursionError:
        return True
