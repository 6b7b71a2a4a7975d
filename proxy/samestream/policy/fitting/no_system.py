"""System text goes into the first user turn where the template shows none, or none in a tool loop."""

from samestream.policy.fitting.draft import Draft, as_user_turns


def system_to_user(draft: Draft) -> bool:
    with_tools = "tools" in draft.params or "tool" in draft.roles
    if draft.takes.system and (draft.takes.system_with_tools or not with_tools):
        return False
    roles = ("system", "developer")
    return draft.replace_messages(as_user_turns(draft.messages, lambda one: one if one["role"] in roles else None))
