"""Inserts a minimal user turn before an assistant's greeting, if the template requires the user to speak first."""

from samestream.policy.fitting.draft import Draft


def add_first_turn(draft: Draft) -> bool:
    if draft.takes.assistant_first or draft.roles[(at := draft.leading_systems) : at + 1] != ["assistant"]:
        return False
    return draft.replace_messages([*draft.messages[:at], {"role": "user", "content": "Hello."}, *draft.messages[at:]])
