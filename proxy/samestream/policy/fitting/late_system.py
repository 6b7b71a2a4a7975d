"""A system message in mid-conversation goes into the user turn beside it, so that the cached prefix stays the same."""

from samestream.policy.fitting.draft import Draft, as_user_turns


def move_late_system(draft: Draft) -> bool:
    if draft.takes.late_system or "developer" in draft.roles or "system" not in draft.roles[draft.leading_systems :]:
        return False
    leading, rest = draft.messages[: draft.leading_systems], draft.messages[draft.leading_systems :]
    return draft.replace_messages(leading + as_user_turns(rest, lambda one: one if one["role"] == "system" else None))
