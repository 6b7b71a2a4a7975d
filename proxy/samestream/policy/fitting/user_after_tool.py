"""A minimal assistant turn stands between a tool's result and a user turn, where the template demands one."""

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft


def add_assistant_turn(draft: Draft) -> bool:
    if draft.takes.user_after_tool:
        return False
    messages: list[Object] = []
    for message in draft.messages:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": "OK."})
        messages.append(message)
    return draft.replace_messages(messages)
