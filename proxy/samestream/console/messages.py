"""A conversation as people read it, in the console and in `log show`."""

import re
from collections.abc import Set
from typing import NamedTuple

from samestream.apis.openai import assistant_message
from samestream.core.choices import prompt_text, stored_choices
from samestream.core.events import Delta
from samestream.core.jsonio import Object, listed
from samestream.core.messages import history_length, readable_json, texts_of, thought_in
from samestream.core.pictures import url_of
from samestream.core.record import Record
from samestream.core.text import json_text
from samestream.diff.pictures import picture_at
from samestream.policy.fitting.draft import with_answered_calls

# Only what a browser draws as pixels: SVG can hold links and scripts.
_RASTER = re.compile(r"data:image/(png|jpe?g|gif|webp|bmp);base64,[A-Za-z0-9+/=\s]*")
_FAILURE = re.compile(
    r'\s*(?:<tool_use_error>|error\b|traceback\b|\{\s*"error")|.{0,200}?exit(?:ed with)? code:? [1-9]',
    re.IGNORECASE | re.DOTALL,
)
_SHORT_CALL = 100


class ShownMessage(NamedTuple):
    role: str
    heading: str
    parts: list[Object]  # each has a `text`, a `call`, a picture's `caption`, or some `other` value
    thought: str = ""
    failed: bool = False  # it is a tool's result, and the tool failed
    number: int | None = None  # its place among the request's messages


def shown_request(record: Record) -> tuple[list[ShownMessage], list[ShownMessage]]:
    """The history, and the messages that are new in this turn."""
    if "messages" not in record.translated:
        prompt = record.translated["prompt"]
        text = prompt_text(record.translated, record.response)
        parts: list[Object] = [{"text": text}] if text else []
        return [], [ShownMessage("prompt", "prompt", parts if prompt == text else [*parts, {"other": prompt}])]
    messages = record.translated["messages"]
    shown = shown_messages(messages, _failed_calls(record))
    known = history_length(messages)
    if known == len(messages):  # the request continues its last turn
        known -= 1
    return shown[:known], shown[known:]


def shown_messages(messages: list[Object], failed_calls: Set[str] = frozenset()) -> list[ShownMessage]:
    paired = enumerate(with_answered_calls(messages))
    return [_shown(message, call, failed_calls)._replace(number=number) for number, (message, call) in paired]


def shown_answer(record: Record) -> list[ShownMessage]:
    return shown_choices(stored_choices(record))


def shown_choices(choices: list[Delta]) -> list[ShownMessage]:
    shown = []
    for choice in choices:
        name = f"choice {choice.index}" if len(choices) > 1 else "assistant"
        message = _shown(assistant_message(choice), None, set())
        parts = [*message.parts, {"text": choice.refusal}] if choice.refusal else message.parts
        shown.append(message._replace(heading=f"{name} · {choice.finish or 'unfinished'}", parts=parts))
    return shown


def _failed_calls(record: Record) -> set[str]:
    """Only the Messages API marks a failure, and the translation has no place for that mark."""
    messages = listed(record.request.get("messages"), dict)
    blocks = (block for message in messages for block in listed(message.get("content"), dict))
    return {str(block.get("tool_use_id")) for block in blocks if block.get("is_error")}


def _shown(message: Object, answered: Object | None, failed: Set[str]) -> ShownMessage:
    content = message.get("content") or []
    parts: list[Object] = []
    for part in [{"text": content}] if isinstance(content, str) else content:
        if (url := url_of(part)) is not None:
            parts.append({"caption": str(picture_at(url)), "image": url if _RASTER.fullmatch(url) else None})
        else:
            parts.append({"text": part["text"]} if isinstance(part.get("text"), str) else {"other": part})
    parts += [{"call": _written(call)} for call in message.get("tool_calls") or ()]
    role = message["role"]
    if role != "tool":
        return ShownMessage(role, role, parts, thought_in(message))
    heading = f"result of {_written(answered)[:_SHORT_CALL]}" if answered else "result of an unknown call"
    has_failed = str(message.get("tool_call_id")) in failed or bool(_FAILURE.match("".join(texts_of(message))))
    return ShownMessage(role, heading, parts, failed=has_failed)


def _written(call: Object) -> str:
    function = call.get("function")
    if not isinstance(function, dict) or not isinstance(function.get("arguments"), str):
        return json_text(function or call)
    return f"{function.get('name')}({readable_json(function['arguments'])})"
