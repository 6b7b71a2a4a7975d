"""The one place where JSON is read and written: by orjson, or by the standard library for what orjson refuses."""

import functools
import json
import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn

import orjson

from samestream.core import slices

Object = dict[str, Any]
# What a reader accepts beyond strict JSON.
# `text`: a byte order mark, control characters and lone surrogates, as clients send them.
# `anything`: also NaN and bytes that are not UTF-8, as servers send them. Such bytes become U+DC80 to U+DCFF.
Tolerance = Literal["nothing", "text", "anything"]

# OpenAI's stand-in for a log-probability that is not a finite number.
NO_PROBABILITY = -9999.0
MARK = secrets.token_hex(16)  # a placeholder that no client can guess, used to locate a value in written JSON
_QUICK_TO_COUNT = 8192


def encoding_of(start: bytes) -> str:
    """The codec for text that starts with these bytes. It removes a byte order mark."""
    return json.detect_encoding(start)


def loads(data: bytes, tolerate: Tolerance = "anything") -> Any:
    """Raises ValueError."""
    if len(data) >= slices.HUGE and encoding_of(data) == "utf-8":
        return slices.SliceReader(data, functools.partial(_loads, tolerate=tolerate)).read()
    return _loads(data, tolerate)


def _loads(data: bytes, tolerate: Tolerance) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        if tolerate == "nothing":
            raise
    text = data.decode(encoding_of(data), "strict" if tolerate == "text" else "surrogateescape")
    number = functools.partial(_finite, tolerate)
    try:
        return json.loads(text, parse_constant=number, parse_float=number, strict=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _finite(tolerate: Tolerance, text: str) -> float:
    if math.isfinite(number := float(text)):
        return number
    if tolerate != "anything":
        _refuse(text)
    return -NO_PROBABILITY if number > 0 else NO_PROBABILITY


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a finite number")


# Parses model-written JSON at an offset, and returns the value and its end. Integers keep every digit.
value_at = json.JSONDecoder(parse_constant=_refuse).raw_decode


def arguments_value(text: str) -> Any:
    """The value of a tool call's arguments, or None if they are not strict JSON."""
    try:
        loads(text.encode(), "nothing")
        return value_at(text.lstrip())[0]
    except (ValueError, RecursionError):
        return None


def well_formed(text: str) -> str:
    """Joins surrogate pairs, and replaces lone halves with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dumps(value: object) -> bytes:
    """Strict JSON in valid UTF-8."""
    if slices.wanted.get():
        return b"".join(slices.write(value, _dumps))
    return _dumps(value)


def _dumps(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def nests_deeper(value: object, limit: int, source: bytes) -> bool:
    """`source` is the JSON that `value` was read from."""
    if len(source) < _QUICK_TO_COUNT and source.count(b"[") + source.count(b"{") <= limit:
        return False
    level: list[Any] = [value] if type(value) in (dict, list) else []
    for _ in range(limit + 1):
        if not level:
            return False
        level = [
            child
            for item in level
            for child in (item.values() if type(item) is dict else item)
            if type(child) is dict or type(child) is list
        ]
    return True


def listed(value: object, kind: type = object) -> list[Any]:
    """The items of `value` that have this type. Empty if `value` is not a list."""
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with every string value changed."""
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def canonical(text: str) -> str:
    """Normalizes JSON text for comparison. Unlike parsing, this tells 1 from true and keeps every digit."""
    try:
        return json.dumps(
            json.loads(text, parse_float=lambda digits: [float(digits), digits.rstrip("0")]), sort_keys=True
        )
    except (ValueError, RecursionError):
        return text


def whole_value(text: str) -> Any:
    """Like `value_at`, but the value must span the whole text."""
    value, end = value_at(text := text.strip(), 0)
    if end < len(text):
        raise ValueError("text after the value")
    return value
