"""Removes the first line of Claude Code's system prompt, which changes with every request and is not for the model."""

import re

from samestream.core.jsonio import Object

_START = "x-anthropic-billing-header:"
# A client that concatenates the system blocks may omit the line break after the last field.
_LINE = re.compile(rf"{_START}(?:(?: ?\w+=[^;\s]*(?:;|(?=\n|\Z)))+ *|[^\n]*)\n*")


def _without(text: object) -> object:
    return _LINE.sub("", text, 1) if type(text) is str and text.startswith(_START) else text


def without_nonce(messages: list[Object]) -> list[Object]:
    """Returns the same list object if there is no nonce."""
    first = messages[0]
    content = messages[0].get("content")
    if first["role"] not in ("system", "developer") or not content:
        return messages
    if type(content) is list:
        parts = ((part, _without(part.get("text"))) for part in content)
        rest: object = [
            part if text is part.get("text") else part | {"text": text}
            for part, text in parts
            if text or text is part.get("text")
        ]
    else:
        rest = _without(content)
    if rest == content:
        return messages
    return [first | {"content": rest}, *messages[1:]] if rest or len(messages) == 1 else messages[1:]
