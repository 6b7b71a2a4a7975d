"""What a message says: its text, its thought, and what a person asked."""

import json
import re
from collections.abc import Sequence

from samestream.core.jsonio import Object, arguments_value, listed

MEDIA_FOLLOWS = "(attached to the next message)"  # the text of a tool's result whose attachments were moved
_LONGEST_TITLE = 2000
_LONGEST_PREAMBLE = 200_000
# Agents wrap their own additions to a user turn in tags.
_AGENTS_TEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions.*|<(system-reminder|[a-z]+[_-][\w-]+)>.*?</\1>\s*)", re.DOTALL
)


def text_part(text: str) -> Object:
    return {"type": "text", "text": text}


def texts_of(message: Object) -> list[str]:
    content = message.get("content")
    if isinstance(content, str):
        return [content] if content else []
    return [part["text"] for part in listed(content, dict) if isinstance(part.get("text"), str)]


def thought_in(message: Object) -> str:
    thought = message.get("reasoning_content") or message.get("reasoning")
    return thought if isinstance(thought, str) else ""


def assistant_turns(messages: Sequence[Object]) -> list[int]:
    return [at for at, message in enumerate(messages) if message["role"] == "assistant"]


def history_length(messages: Sequence[Object]) -> int:
    """How many messages there are up to the last assistant turn. The others are new in this request."""
    length = len(messages)
    while length and messages[length - 1]["role"] != "assistant":
        length -= 1
    return length


def asked_in(messages: Sequence[Object]) -> str:
    """The start of the last thing that a person wrote."""
    for message in reversed(messages):
        for text in reversed(texts_of(message)) if message["role"] == "user" else ():
            start = 0
            while added := _AGENTS_TEXT.match(text, start, _LONGEST_PREAMBLE):
                start = added.end()
            if (asked := text[start : start + _LONGEST_TITLE]).strip():
                return asked
    return ""


def title_of(messages: Sequence[Object], answer: Object) -> str:
    """What the person asked in this turn. In a tool loop, it is the tool that the model called."""
    functions = [call["function"] for call in answer.get("tool_calls") or ()]
    called = ", ".join(f"{one['name']} {readable_json(one['arguments'][:_LONGEST_TITLE])}" for one in functions[:5])
    return asked_in(messages[history_length(messages) :]) or called or asked_in(messages)


def readable_json(text: str) -> str:
    """JSON with its characters in place of their escapes. Other text stays as it is."""
    value = arguments_value(text)
    return text if value is None else json.dumps(value, ensure_ascii=False)
