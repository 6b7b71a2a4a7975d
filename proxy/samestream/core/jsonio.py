"""JSON through orjson, with a second parser for what orjson refuses: NaN, lone surrogates, bad UTF-8."""

import json
import math
from collections.abc import Callable
from typing import Any

import orjson

Object = dict[str, Any]

# OpenAI's stand-in for a log-probability that is not a finite number.
NO_PROBABILITY = -9999.0
_QUICK_TO_COUNT = 8192


def _finite(text: str) -> float:
    number = float(text)
    if math.isfinite(number):
        return number
    return -NO_PROBABILITY if number > 0 else NO_PROBABILITY


def loads_leniently(data: bytes, number: Callable[[str], float] = _finite) -> Any:
    """Parses what orjson refused. Strings may hold lone surrogates; bad bytes become U+DC80 to U+DCFF."""
    try:
        text = data.decode(errors="surrogateescape")
        return json.loads(text, parse_constant=number, parse_float=number, strict=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def loads(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return loads_leniently(data)


def loads_exactly(text: str) -> Any:
    """Strict JSON with every digit of its integers, which orjson would round. None for anything else."""
    try:
        orjson.loads(text)
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def well_formed(text: str) -> str:
    """Joins surrogate pairs, and replaces lone halves with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dumps(value: object) -> bytes:
    """Strict JSON in valid UTF-8."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def nests_deeper(value: object, limit: int, source: bytes) -> bool:
    """`source` is the JSON that `value` was read from."""
    if len(source) < _QUICK_TO_COUNT and source.count(b"[") + source.count(b"{") <= limit:
        return False
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if type(item) is dict or type(item) is list]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    return True


def listed(value: object, kind: type = object) -> list[Any]:
    """The items of this kind, for a value that ought to be a list of them."""
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with every string value changed."""
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def canonical(text: str) -> str:
    """One spelling for equal JSON texts. Unlike parsed values, it tells 1 from true and keeps every digit."""
    try:
        return json.dumps(
            json.loads(text, parse_float=lambda digits: [float(digits), digits.rstrip("0")]), sort_keys=True
        )
    except (ValueError, RecursionError):
        return text
