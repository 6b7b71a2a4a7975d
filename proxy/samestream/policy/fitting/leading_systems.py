"""The system messages that lead a chat become one, where the template shows only one."""

from samestream.policy.fitting.draft import Draft, joined


def join_systems(draft: Draft) -> bool:
    # Beside a `developer` message that it was left, the server joins them itself.
    if draft.takes.second_system or "developer" in draft.roles or (count := draft.leading_systems) < 2:
        return False
    return draft.replace_messages([joined(draft.messages[:count], "system"), *draft.messages[count:]])
