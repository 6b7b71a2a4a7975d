"""Reads and writes JSON without loss: by orjson, or by the standard library for what orjson cannot keep.

Other files call those libraries only for a form of their own, such as the spacing in a prompt, or for a single token.
"""

import functools
import itertools
import json
import math
import re
import secrets
import sys
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import orjson

Object = dict[str, Any]
# What a reader accepts beyond strict JSON.
# `text`: a byte order mark, control characters and lone surrogates, as clients send them.
# `anything`: also NaN and bytes that are not UTF-8, as servers send them. Such bytes become U+DC80 to U+DCFF.
Tolerance = Literal["nothing", "text", "anything"]

# OpenAI's stand-in for a log-probability that is not a finite number.
NO_PROBABILITY = -9999.0
MARK = secrets.token_hex(16)  # a placeholder that no client can guess, used to locate a value in written JSON
_QUICK_TO_COUNT = 8192
_SLICE = 1 << 18
# The bytes that neither structure JSON nor can follow a backslash.
_WITHOUT_MEANING = bytes(range(256)).translate(None, b'"{[,\\/bfnrtu')
_DEEPEST_ARGUMENTS = 500  # half of Python's recursion limit
_ROUNDED = 2.0**63  # orjson reads an integer beyond 64 bits as a float, which is then at least this large


class TooDeep(ValueError):
    """Objects and lists are nested more deeply than the reader allows."""


def encoding_of(start: bytes) -> str:
    """The codec for text that starts with these bytes. It removes a byte order mark."""
    return json.detect_encoding(start)


def loads(data: bytes, tolerate: Tolerance = "anything", max_depth: int = sys.maxsize) -> Any:
    """Raises ValueError."""
    try:
        value = orjson.loads(data)
        depth, may_be_rounded = _survey(value)
    except orjson.JSONDecodeError:
        if tolerate == "nothing":
            raise
        value = _standard_loads(data, tolerate)
        depth, _ = _survey(value)
        may_be_rounded = False
    if depth > max_depth:
        raise TooDeep("nested too deeply")
    if may_be_rounded:
        del value  # it may be hundreds of megabytes
        return _standard_loads(data, tolerate)
    return value


def _standard_loads(data: bytes, tolerate: Tolerance) -> Any:
    text = data.decode(encoding_of(data), "strict" if tolerate == "text" else "surrogateescape")
    number = functools.partial(_finite, tolerate)
    try:
        return json.loads(text, parse_constant=number, parse_float=number, strict=False)
    except RecursionError:
        raise TooDeep("nested too deeply") from None


def _survey(value: Any) -> tuple[int, bool]:
    """How deeply objects and lists are nested, and whether a float may stand for a long integer."""
    depth = 0
    may_be_rounded = False
    level = [value]
    for number in itertools.count(1):
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                continue
            if kind is dict:
                below += item.values()
                depth = number
            elif kind is list:
                below += item
                depth = number
            elif kind is float and not -_ROUNDED < item < _ROUNDED:
                may_be_rounded = True
        if not below:
            break
        level = below
    return depth, may_be_rounded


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
    """The value of a tool call's arguments, or None if they are not strict JSON or are too deep to write again."""
    try:
        return loads(text.encode(), "nothing", _DEEPEST_ARGUMENTS)
    except ValueError:
        return None


def well_formed(text: str) -> str:
    """Joins surrogate pairs, and replaces lone halves with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dumps(value: object, sort_keys: bool = False) -> bytes:
    """Strict JSON in valid UTF-8."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
        return well_formed(text).encode()


def starts_deeper(data: bytes, limit: int) -> bool:
    """Whether the start of some JSON already nests more deeply than this."""
    brackets = re.findall(rb'"(?:[^"\\]|\\.)*+"?|([][{}])', data[:_QUICK_TO_COUNT])
    depths = itertools.accumulate(1 if bracket in b"[{" else -1 for bracket in brackets if bracket)
    return any(depth > limit for depth in depths)


def count_items(data: bytes) -> tuple[int, int]:
    """Counts objects and lists, and values of any kind, without building them."""
    if not (encoding := encoding_of(data)).startswith("utf-8"):  # any character could hold the byte of a quote
        data = data.decode(encoding, "replace").encode()
    plain = data
    if b"\\" in data:
        plain = data.translate(None, _WITHOUT_MEANING).replace(b"\\\\", b"").replace(b'\\"', b"")
    containers = commas = quotes = 0
    for start in range(0, len(plain), _SLICE):  # all the strings at once would take many times the memory
        pieces = plain[start : start + _SLICE].split(b'"')
        outside_strings = b"".join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1
        containers += outside_strings.count(b"{") + outside_strings.count(b"[")
        commas += outside_strings.count(b",")
    return containers, containers + commas


def listed(value: object, kind: type = object) -> list[Any]:
    """The items of `value` that have this type. Empty if `value` is not a list."""
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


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
