"""Copies past reasoning into the fields that this server reads."""

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft


def _moved(message: Object, *fields: str) -> Object:
    thought = message.get("reasoning_content") or message.get("reasoning")
    return message | dict.fromkeys(fields, thought) if thought and type(thought) is str else message


def move_past_reasoning(draft: Draft) -> bool:
    return bool(fields := draft.dialect.reasoning_fields) and draft.change_each("assistant", _moved, *fields)
