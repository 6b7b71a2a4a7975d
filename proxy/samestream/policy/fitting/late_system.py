"""Moves a mid-conversation system message into the adjacent user turn, which preserves the cached prefix."""

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, as_user_turns


def _behind_results(messages: list[Object]) -> list[Object]:
    """Moves system messages after tool results, because no user turn may separate a call from its results."""
    ordered: list[Object] = []
    waiting: list[Object] = []
    for message in messages:
        if message["role"] not in ("system", "tool"):
            ordered += waiting
            waiting = []
        (waiting if message["role"] == "system" else ordered).append(message)
    return ordered + waiting


def move_late_system(draft: Draft) -> bool:
    if draft.takes.late_system or "developer" in draft.roles or "system" not in draft.roles[draft.leading_systems :]:
        return False
    leading, rest = draft.messages[: draft.leading_systems], _behind_results(draft.messages[draft.leading_systems :])
    return draft.replace_messages(leading + as_user_turns(rest, lambda one: one if one["role"] == "system" else None))
