"""A tool result carries its tool's name, which several templates print or demand."""

from samestream.policy.fitting.draft import Draft, calls_of, has_function


def name_tool_results(draft: Draft) -> bool:
    if "tool" not in draft.roles:
        return False
    names, messages = {}, []
    for message in draft.messages:
        for call in filter(has_function, calls_of(message)):
            names[str(call.get("id"))] = call["function"].get("name")
        name = message["role"] == "tool" and not message.get("name") and names.get(str(message.get("tool_call_id")))
        messages.append(message | {"name": name} if name else message)
    return draft.replace_messages(messages)
