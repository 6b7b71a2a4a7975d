"""The fitting rules for past tool calls and their results."""

import hashlib
import itertools
import json
import re

from samestream.core.conversation import ParsedArguments
from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import (
    Draft,
    as_user_turns,
    calls_of,
    has_function,
    joined_content,
    with_answered_calls,
)


def _valid(call: Object, parsed: ParsedArguments) -> Object:
    function = call["function"]
    written = function.get("arguments")
    value = parsed[written] if type(written) is str else written
    if type(written) is str and type(value) is dict:
        return call
    if type(value) is str and type(parsed[value]) is dict:  # encoded twice
        arguments = value
    elif written is None or (type(written) is str and written.strip() in ("", "null")):
        arguments = "{}"
    else:  # the model still has to see what it wrote, to understand the tool's error
        arguments = json.dumps(written if type(written) is dict else {"invalid": written}, ensure_ascii=False)
    return call | {"function": function | {"arguments": arguments}}


def _with_valid_calls(message: Object, parsed: ParsedArguments) -> Object:
    calls = [_valid(call, parsed) if has_function(call) else call for call in calls_of(message)]
    return message | {"tool_calls": calls} if calls != calls_of(message) else message


def fix_past_arguments(draft: Draft) -> bool:
    """Makes the arguments of past calls a JSON object, because servers parse them for the template."""
    return draft.change_each("assistant", lambda message: _with_valid_calls(message, draft.arguments))


def _written(call: Object) -> str:
    if not has_function(call):
        return json.dumps(call, ensure_ascii=False)
    return f'{{"name": {json.dumps(call["function"].get("name"))}, "arguments": {call["function"]["arguments"]}}}'


def _with_written_calls(message: Object) -> Object:
    if not (written := [f"<tool_call>\n{_written(call)}\n</tool_call>" for call in calls_of(message)]):
        return message
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": joined_content(message.get("content"), *written, separator="\n")}


def _written_result(message: Object) -> Object | None:
    if message["role"] != "tool":
        return None
    return {"content": joined_content("<tool_response>", message.get("content"), "</tool_response>", separator="\n")}


def tool_turns_as_text(draft: Draft) -> bool:
    """Writes past tool calls and their results as text, if the template would drop them."""
    if draft.supports.tool_turns:
        return False
    calls = draft.change_each("assistant", _with_written_calls)
    return draft.replace_messages(as_user_turns(draft.messages, _written_result)) or calls


def _named(result: Object, call: Object | None) -> Object:
    if not call or not has_function(call) or result.get("name") or not call["function"].get("name"):
        return result
    return result | {"name": call["function"]["name"]}


def name_tool_results(draft: Draft) -> bool:
    """Adds the tool's name to each tool result, because several templates print or require the name."""
    return draft.replace_messages([_named(message, call) for message, call in with_answered_calls(draft.messages)])


_SHORT = re.compile(r"[A-Za-z0-9]{9}")


def _short(given: str) -> str:
    return given if _SHORT.fullmatch(given) else hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]


def map_call_ids(draft: Draft) -> bool:
    """Rewrites call ids in the form that the template requires. The mapping is stable, to preserve the prefix cache."""
    indexed = draft.pack.indexed_call_ids
    if draft.supports.any_call_id and not indexed:
        return False
    numbers = itertools.count()
    messages = []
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
