"""Moves system text into the first user turn, if the template drops system messages always or when tools are used."""

from samestream.policy.fitting.draft import Draft, as_user_turns


def system_to_user(draft: Draft) -> bool:
    with_tools = "tools" in draft.params or "tool" in draft.roles
    if draft.takes.system and (draft.takes.system_with_tools or not with_tools):
        return False
    roles = ("system", "developer")
    return draft.replace_messages(as_user_turns(draft.messages, lambda one: one if one["role"] in roles else None))
