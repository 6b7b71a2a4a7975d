"""A chat's messages, read once for the fingerprint, the session links, the cache breaks and the choice of a replica."""

import hashlib
import json
from json.encoder import encode_basestring_ascii
from typing import Any, NamedTuple, Self

from xxhash import xxh3_128_digest

from samestream.core.canonical import SCHEMAS, plain, without_default, without_nulls
from samestream.core.jsonio import Object, arguments_value, dumps
from samestream.core.messages import texts_of
from samestream.core.nonce import without_nonce

_INVALID_KEYS = ("INVALID_JSON", "invalid")  # under which a client sends back arguments that were not JSON
_LASTING = frozenset({"role", "content", "tool_calls", "tool_call_id"})


class ParsedArguments(dict[str, Any]):
    """The value of each call's arguments, by their text. None if they are not JSON."""

    def __missing__(self, text: str) -> Any:
        value = self[text] = arguments_value(text)
        return value


class _CallNumbers(dict[str, int]):
    """Each call id's place in the order of first appearance."""

    def __missing__(self, call_id: str) -> int:
        number = self[call_id] = len(self)
        return number


class Conversation(NamedTuple):
    messages: list[Object]  # as the client sent them
    forms: list[Object]  # canonical, as the fingerprint hashes them
    digests: list[bytes]  # these also ignore what clients change between turns; the journal's turn keys store them
    arguments: Any  # ParsedArguments
    call_numbers: Any

    @classmethod
    def read(cls, messages: list[Object]) -> Self:
        arguments = ParsedArguments()
        numbers = _CallNumbers()
        forms = [_form(message, arguments, numbers) for message in messages]
        lasting = list(map(_lasting, forms))
        if messages and (rest := without_nonce(messages[:2]))[0] is not messages[0]:
            is_left = len(rest) == len(messages[:2])
            lasting[0] = _lasting(_form(rest[0], arguments, numbers)) if is_left else {}
        return cls(messages, forms, list(map(xxh3_128_digest, map(dumps, lasting))), arguments, numbers)

    def forms_of(self, messages: list[Object]) -> list[Object]:
        """For the same messages after the rules, which may have changed a few."""
        if messages is self.messages:
            return self.forms
        known = dict(zip(map(id, self.messages), self.forms, strict=True))
        return [known.get(id(one)) or _form(one, self.arguments, self.call_numbers) for one in messages]

    def said_in(self, turn: Object) -> bytes:
        """A hash of an assistant turn that is the same in any protocol, before and after a client has had it."""
        said = hashlib.sha256("".join(texts_of(turn)).encode(errors="replace").translate(None, b" \t\r\n"))
        for call in turn.get("tool_calls") or ():
            function = call["function"] if isinstance(call.get("function"), dict) else {}
            written = function.get("arguments")
            value = self.arguments[written] if isinstance(written, str) else written
            is_valid = isinstance(value, dict) and not any(key in value for key in _INVALID_KEYS)
            said.update(dumps([call.get("id"), function.get("name"), value if is_valid else None], sort_keys=True))
        return said.digest()


def _form(message: Object, arguments: ParsedArguments, numbers: _CallNumbers) -> Object:
    """docs/reference/formats.md says what does not count. A change here changes the fingerprint's version."""
    if len(message) == 2 and type(message.get("content")) is str:
        return {"content": message["content"], "role": message["role"]}
    form: Object = {}
    if calls := message.get("tool_calls"):
        calls = [_call(call, arguments, numbers) for call in calls]
    for name in sorted(message):
        value = message[name]
        if name == "content" and type(value) is list:
            value = _content(value)
        if name == "tool_calls":
            if calls:
                form[name] = calls
        elif value is None or name == "id" or (name == "content" and calls and not value):
            continue
        elif name == "tool_call_id":
            form[name] = numbers[str(value)]
        else:
            form[name] = value if type(value) is str else plain(value, name in SCHEMAS, known=True)
    return form


def _content(parts: list[Object]) -> Any:
    only = without_nulls(parts[0]) if len(parts) == 1 else {}
    if only.keys() == {"type", "text"} and only["type"] == "text" and type(only["text"]) is not list:
        return only["text"]
    return [without_default(part, "image_url", "detail", "auto") for part in parts]


def _call(call: Object, arguments: ParsedArguments, numbers: _CallNumbers) -> Any:
    """Normalizes the arguments' spacing, because Messages sends them as an object and chat templates parse them."""
    form = plain(call | {"id": numbers[str(call.get("id"))], "index": None}, known=True)
    function = form.get("function")
    if type(function) is dict and type(text := function.get("arguments")) is str and arguments[text] is not None:
        function["arguments"] = as_python_writes(arguments[text])
    return form


def as_python_writes(value: Any) -> str:
    """Equals `json.dumps(value)`. An argument may be a whole file, which orjson writes ten times as fast."""
    if type(value) is not dict:
        return json.dumps(value)
    members = [f"{_member(key)}: {_member(item)}" for key, item in value.items()]
    return "{" + ", ".join(members) + "}"


def _member(value: Any) -> str:
    if type(value) is not str:
        return json.dumps(value)
    is_same_in_both = value.isascii() and "\x7f" not in value
    return dumps(value).decode() if is_same_in_both else encode_basestring_ascii(value)


def _lasting(form: Object) -> Object:
    """Without reasoning, cache marks and the form of a lone text."""
    content = form.get("content")
    if type(content) is list:
        parts = [part.get("text", without_nulls(part | {"cache_control": None})) for part in content]
        form = form | {"content": parts[0] if len(parts) == 1 else parts}
    if form.keys() <= _LASTING:
        return form
    kept = _LASTING | {"name"} if form["role"] == "user" else _LASTING
    return {name: value for name, value in form.items() if name in kept}
