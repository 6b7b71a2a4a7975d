"""The fitting rules for system and developer messages."""

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, as_user_turns, joined


def _as_system(message: Object) -> Object:
    return message | {"role": "system"}


def rename_developer(draft: Draft) -> bool:
    """`developer` messages become system messages where the template would not render them all."""
    alone = draft.roles[0] == "developer" and not {"system", "developer"} & set(draft.roles[1:])
    shown = "developer" not in draft.dialect.roles and (
        draft.supports.developer if alone else draft.supports.more_developer
    )
    return not shown and draft.change_each("developer", _as_system)


def join_systems(draft: Draft) -> bool:
    """Merges the leading system messages, if the template renders only one."""
    # If a `developer` message remains, the server merges the system messages itself.
    if draft.supports.second_system or "developer" in draft.roles or (count := draft.leading_systems) < 2:
        return False
    return draft.replace_messages([joined(draft.messages[:count], "system"), *draft.messages[count:]])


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
    """Moves a mid-conversation system message into the adjacent user turn, which preserves the cached prefix."""
    if draft.supports.late_system or "developer" in draft.roles or "system" not in draft.roles[draft.leading_systems :]:
        return False
    leading = draft.messages[: draft.leading_systems]
    rest = _behind_results(draft.messages[draft.leading_systems :])
    return draft.replace_messages(leading + as_user_turns(rest, lambda one: one if one["role"] == "system" else None))


def system_to_user(draft: Draft) -> bool:
    """Moves system text into the first user turn, if the template drops it always or when tools are used."""
    with_tools = "tools" in draft.params or "tool" in draft.roles
    if draft.supports.system and (draft.supports.system_with_tools or not with_tools):
        return False
    roles = ("system", "developer")
    return draft.replace_messages(as_user_turns(draft.messages, lambda one: one if one["role"] in roles else None))
