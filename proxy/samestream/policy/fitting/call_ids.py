"""Rewrites call ids in the form that the template requires. The mapping is stable, to preserve the prefix cache."""

import hashlib
import itertools
import re

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, calls_of, has_function, with_answered_calls

_SHORT = re.compile(r"[A-Za-z0-9]{9}")


def _short(given: str) -> str:
    return given if _SHORT.fullmatch(given) else hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]


def map_call_ids(draft: Draft) -> bool:
    indexed = draft.pack.indexed_call_ids
    if draft.takes.any_call_id and not indexed:
        return False
    numbers, messages = itertools.count(), []
    ids: dict[int, str] = {}  # keyed by the call's object identity, because calls may share an id
    for message, answered in with_answered_calls(draft.messages):
        for call in (calls := calls_of(message)):
            name = call["function"].get("name") if has_function(call) else None
            ids[id(call)] = f"functions.{name}:{next(numbers)}" if indexed else _short(str(call.get("id")))
        changes: Object = {"tool_calls": [call | {"id": ids[id(call)]} for call in calls]} if calls else {}
        if message["role"] == "tool" and (answered or not indexed):
            changes["tool_call_id"] = ids[id(answered)] if answered else _short(str(message.get("tool_call_id")))
        messages.append(message | changes)
    return draft.replace_messages(messages)
