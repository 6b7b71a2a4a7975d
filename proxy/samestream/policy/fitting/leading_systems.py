"""Merges a chat's leading system messages, if the template renders only one system message."""

from samestream.policy.fitting.draft import Draft, joined


def join_systems(draft: Draft) -> bool:
    # If a `developer` message remains, the server merges the system messages itself.
    if draft.takes.second_system or "developer" in draft.roles or (count := draft.leading_systems) < 2:
        return False
    return draft.replace_messages([joined(draft.messages[:count], "system"), *draft.messages[count:]])
