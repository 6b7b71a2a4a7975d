"""Adds the tool's name to each tool result, because several templates print or require the name."""

from samestream.policy.fitting.draft import Draft, has_function, with_answered_calls


def name_tool_results(draft: Draft) -> bool:
    if "tool" not in draft.roles:
        return False
    messages = []
    for message, call in with_answered_calls(draft.messages):
        name = call["function"].get("name") if call and has_function(call) and not message.get("name") else None
        messages.append(message | {"name": name} if name else message)
    return draft.replace_messages(messages)
