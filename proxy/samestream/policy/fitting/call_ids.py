"""Call ids take the form that the template demands. The same id always maps the same way, for the prefix cache."""

import hashlib
import itertools
import re

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, calls_of, has_function

_SHORT = re.compile(r"[A-Za-z0-9]{9}")


def _short(given: str) -> str:
    return given if _SHORT.fullmatch(given) else hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]


def map_call_ids(draft: Draft) -> bool:
    indexed = draft.pack.indexed_call_ids
    if draft.takes.any_call_id and not indexed:
        return False
    ids: dict[str, str] = {}
    numbers = itertools.count()

    def mapped_call(call: Object) -> Object:
        given, name = str(call.get("id")), call["function"].get("name") if has_function(call) else None
        ids[given] = f"functions.{name}:{next(numbers)}" if indexed else _short(given)
        return call | {"id": ids[given]}

    def mapped(message: Object) -> Object:
        if calls := calls_of(message):
            return message | {"tool_calls": list(map(mapped_call, calls))}
        if message["role"] != "tool":
            return message
        given = str(message.get("tool_call_id"))
        return message | {"tool_call_id": ids.get(given) or (given if indexed else _short(given))}

    return draft.replace_messages(list(map(mapped, draft.messages)))
