"""Merges consecutive turns of the same role, if the template requires roles to alternate."""

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, calls_of, joined


def join_turns(draft: Draft) -> bool:
    if draft.takes.two_users and draft.takes.two_assistants:
        return False
    joins = {"user": not draft.takes.two_users, "assistant": not draft.takes.two_assistants}
    groups: list[list[Object]] = []
    for message in draft.messages:
        last = groups[-1][-1] if groups else {}
        # A message's text precedes its calls, so merging later text into it would change the order.
        if last.get("role") == message["role"] and joins.get(message["role"]) and not calls_of(last):
            groups[-1].append(message)
        else:
            groups.append([message])
    return draft.replace_messages([joined(one, one[0]["role"]) if len(one) > 1 else one[0] for one in groups])
