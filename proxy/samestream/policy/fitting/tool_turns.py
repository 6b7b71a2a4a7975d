"""Writes past tool calls and their results as text, if the template would drop them."""

import json

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, as_user_turns, calls_of, has_function, joined_content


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
    if draft.takes.tool_turns:
        return False
    calls = draft.change_each("assistant", _with_written_calls)
    return draft.replace_messages(as_user_turns(draft.messages, _written_result)) or calls
