"""Inserts a minimal assistant turn between a tool result and a user turn, if the template requires it."""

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
