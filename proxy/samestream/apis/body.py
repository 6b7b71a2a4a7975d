"""Reads a request's JSON in any client protocol, with errors that name the limit or the field."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeVar

from samestream.config.schema import Limits
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_request
from samestream.core.jsonio import Object
from samestream.core.messages import text_part
from samestream.core.text import one_line

_OTHER_SPELLINGS = frozenset(map("".join, itertools.product(*zip("model", "MODEL", strict=True)))) - {"model"}


def read_body(data: bytes, limits: Limits) -> Object:
    """Call `checked_counts` first."""
    try:
        body = _parsed(data, limits.json_depth)
    except jsonio.TooDeep:
        raise _too_deep(limits.json_depth) from None
    except ValueError as error:
        raise bad_request(f"the request body is not valid JSON: {error}") from None
    if type(body) is not dict:
        raise bad_request("the request body must be a JSON object")
    # Ollama reads names in any letter case, so this would get past a key's `models`.
    if spelled := _OTHER_SPELLINGS.intersection(body):
        raise bad_request(f"`{min(spelled)}` must be written `model`", "model")
    return body


def _parsed(data: bytes, max_depth: int) -> Any:
    try:
        return jsonio.loads(data, "nothing", max_depth)
    except ValueError:
        # JavaScript clients can split an emoji's surrogate pair. `dumps` replaces the lone surrogates.
        return jsonio.loads(jsonio.dumps(jsonio.loads(data, "text", max_depth)))


def checked_counts(data: bytes, limits: Limits) -> tuple[int, int]:
    """The objects and lists, and all values. Millions of tiny ones cost far more time and memory than their bytes."""
    objects, values = jsonio.count_items(data)
    if objects > limits.json_objects:
        if jsonio.starts_deeper(data, limits.json_depth):
            raise _too_deep(limits.json_depth)
        problem = f"objects and lists than limits.json_objects ({limits.json_objects:,})"
    elif values > limits.json_values:
        problem = f"values than limits.json_values ({limits.json_values:,})"
    else:
        return objects, values
    raise ApiError(413, f"the request has more {problem}", "request_too_large")


def _too_deep(limit: int) -> ApiError:
    return ApiError(400, f"the request is nested more deeply than limits.json_depth ({limit})", "json_too_deep")


Value = TypeVar("Value")
_NAMES: dict[type, str] = {
    str: "a string",
    dict: "an object",
    list: "a list",
    int: "a whole number",
    bool: "true or false",
}


class Fields:
    """A JSON object and its path in the request. Null counts as absent."""

    def __init__(self, value: Any, place: str = "") -> None:
        if type(value) is not dict:
            raise bad_request(f"`{place}` must be an object", place)
        self.value: Object = value
        self.place = place

    def _at(self, name: str) -> str:
        return f"{self.place}.{name}" if self.place else name

    def refusal(self, name: str, problem: str) -> ApiError:
        return bad_request(f"`{self._at(name)}` {problem}", self._at(name))

    def unsupported(self, name: str) -> ApiError:
        return self.refusal(name, f"is `{one_line(str(self.value.get(name)), 60)}`, which samestream does not support")

    def get(self, name: str, kind: type[Value]) -> Value | None:
        return None if self.value.get(name) is None else self.need(name, kind)

    def need(self, name: str, kind: type[Value]) -> Value:
        value = self.value.get(name)
        if kind is int and type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not kind:
            raise self.refusal(name, f"must be {_NAMES[kind]}")
        return value

    def inner(self, name: str) -> "Fields":
        """The nested object, which is empty if the field is absent."""
        return Fields(self.get(name, dict) or {}, self._at(name))

    def each(self, name: str) -> Iterator["Fields"]:
        for number, item in enumerate(self.get(name, list) or ()):
            yield Fields(item, f"{self._at(name)}[{number}]")

    def parts(self, name: str) -> Iterator["Fields"]:
        """The parts of a content field. A string counts as one text part."""
        content = self.value.get(name)
        if type(content) is str:
            return iter([Fields(text_part(content))])
        if content is not None and type(content) is not list:
            raise self.refusal(name, "must be a string or a list")
        return self.each(name)

    def only(self, *names: str) -> Object:
        return {name: self.value[name] for name in names if self.value.get(name) is not None}

    def all_but(self, *names: str) -> Object:
        return {name: value for name, value in self.value.items() if name not in names and value is not None}

    def given(self, *names: str) -> list[str]:
        """The names whose values are not null, `[]` or `{}`."""
        return [name for name in names if self.value.get(name) not in (None, [], {})]
