"""The types of the parameters that the proxy itself reads. Servers answer 500 to many of these mistakes."""

from collections.abc import Callable
from typing import Any

from samestream.core.errors import bad_request
from samestream.core.jsonio import Object

_TypeCheck = tuple[Callable[[Any], bool], str]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_whole(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _list_of(kind: type, value: Any) -> bool:
    return type(value) is list and {kind}.issuperset(map(type, value))


def _is_prompt(value: Any) -> bool:
    if type(value) is not list:
        return type(value) is str
    return bool(value) and (
        _list_of(str, value) or _list_of(int, value) or all(item and _list_of(int, item) for item in value)
    )


_NUMBER: _TypeCheck = (_is_number, "a number")
_WHOLE: _TypeCheck = (_is_whole, "a whole number")
_BOOLEAN: _TypeCheck = (lambda value: type(value) is bool, "true or false")
_OBJECT: _TypeCheck = (lambda value: type(value) is dict, "an object")
_CHECKS: dict[str, _TypeCheck] = {
    "temperature": (lambda value: _is_number(value) and value >= 0, "a number, 0 or more"),
    "top_p": (lambda value: _is_number(value) and 0 <= value <= 1, "a number from 0 to 1"),
    "n": (lambda value: _is_whole(value) and value >= 1, "a whole number, 1 or more"),
    "stop": (lambda value: type(value) is str or _list_of(str, value), "a string or a list of strings"),
    "tools": (lambda value: _list_of(dict, value), "a list of objects"),
    "messages": (lambda value: bool(value) and _list_of(dict, value), "a list of one or more objects"),
    "prompt": (_is_prompt, "a string, a list of strings or of token ids, or a list of such lists"),
    **dict.fromkeys(("min_p", "typical_p", "frequency_penalty", "presence_penalty"), _NUMBER),
    **dict.fromkeys(("repetition_penalty", "repeat_penalty", "typ_p"), _NUMBER),
    **dict.fromkeys(("seed", "top_k", "max_tokens", "max_completion_tokens", "max_new_tokens", "n_predict"), _WHOLE),
    **dict.fromkeys(("stream", "echo"), _BOOLEAN),
    **dict.fromkeys(("stream_options", "response_format"), _OBJECT),
}


def check_parameters(params: Object) -> None:
    for name, value in params.items():
        if value is not None and name in _CHECKS and not _CHECKS[name][0](value):
            raise bad_request(f"`{name}` must be {_CHECKS[name][1]}", name)


def check_messages(messages: list[Object]) -> None:
    for number, message in enumerate(messages):
        content = message.get("content")
        calls = message.get("tool_calls")
        if type(message.get("role")) is not str:
            key = "role"
            expected = "a string"
        elif not (content is None or type(content) is str or _list_of(dict, content)):
            key = "content"
            expected = "a string or a list of parts"
        elif not (calls is None or _list_of(dict, calls)):
            key = "tool_calls"
            expected = "a list of objects"
        else:
            continue
        raise bad_request(f"`messages[{number}].{key}` must be {expected}", f"messages[{number}].{key}")
