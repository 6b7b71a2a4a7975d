"""The fitting rules for templates that accept turns only in a certain order."""

from samestream.core.jsonio import Object
from samestream.core.messages import texts_of
from samestream.policy.fitting.draft import Draft, calls_of, joined


def add_assistant_turn(draft: Draft) -> bool:
    """Inserts a minimal assistant turn between a tool result and a user turn, if the template requires it."""
    if draft.supports.user_after_tool:
        return False
    messages: list[Object] = []
    for message in draft.messages:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": "OK."})
        messages.append(message)
    return draft.replace_messages(messages)


def join_turns(draft: Draft) -> bool:
    """Merges consecutive turns of the same role, if the template requires roles to alternate."""
    if draft.supports.two_users and draft.supports.two_assistants:
        return False
    joins = {"user": not draft.supports.two_users, "assistant": not draft.supports.two_assistants}
    groups: list[list[Object]] = []
    for message in draft.messages:
        last = groups[-1][-1] if groups else {}
        # A message's text precedes its calls, so merging later text into it would change the order.
        if last.get("role") == message["role"] and joins.get(message["role"]) and not calls_of(last):
            groups[-1].append(message)
        else:
            groups.append([message])
    return draft.replace_messages([joined(one, one[0]["role"]) if len(one) > 1 else one[0] for one in groups])


def add_first_turn(draft: Draft) -> bool:
    """Inserts a minimal user turn before an assistant's greeting, if the template requires the user to speak first."""
    if draft.supports.assistant_first or draft.roles[(at := draft.leading_systems) : at + 1] != ["assistant"]:
        return False
    return draft.replace_messages([*draft.messages[:at], {"role": "user", "content": "Hello."}, *draft.messages[at:]])


def continue_last_turn(draft: Draft) -> bool:
    """Has the server go on with a last assistant turn. Without these fields it would begin a new turn."""
    fields = draft.dialect.prefill
    if not fields or draft.roles[-1] != "assistant" or fields.keys() & draft.params.keys():
        return False
    last = draft.messages[-1]
    if calls_of(last) or not "".join(texts_of(last)).strip():
        return False
    draft.params |= fields
    return True
