"""The fitting rules for templates that accept turns only in a certain order."""

from samestream.core.jsonio import Object
from samestream.core.messages import texts_of, thought_in
from samestream.core.repair import Lesson
from samestream.policy.fitting.draft import Draft, calls_of, joined


def drop_empty_turn(draft: Draft) -> bool:
    """Removes an empty last assistant turn. It holds nothing to continue, but servers take it for a prefill."""
    last = draft.messages[-1]
    if last["role"] != "assistant" or len(draft.messages) == 1 or draft.dialect.prefill.keys() & draft.params.keys():
        return False
    has_parts = type(last.get("content")) is list and any(part.get("type") != "text" for part in last["content"])
    if has_parts or any(texts_of(last)) or calls_of(last) or thought_in(last):
        return False
    return draft.replace_messages(draft.messages[:-1])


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
    """Merges consecutive turns of the same role, if the template or the server refuses them."""
    joins_last = draft.dialect.single_last_turn and draft.roles[-2:] == ["assistant", "assistant"]
    if draft.supports.two_users and draft.supports.two_assistants and not joins_last:
        return False
    last_other = max((at for at, role in enumerate(draft.roles) if role != "assistant"), default=-1)
    joins = {"user": not draft.supports.two_users, "assistant": not draft.supports.two_assistants}
    groups: list[list[Object]] = []
    for at, message in enumerate(draft.messages):
        last = groups[-1][-1] if groups else {}
        must_join = joins.get(message["role"]) or (joins_last and at > last_other)
        # A message's text precedes its calls, so merging later text into it would change the order.
        if last.get("role") == message["role"] and must_join and not calls_of(last):
            groups[-1].append(message)
        else:
            groups.append([message])
    return draft.replace_messages([joined(one, one[0]["role"]) if len(one) > 1 else one[0] for one in groups])


def add_first_turn(draft: Draft) -> bool:
    """Inserts a minimal user turn, if the template requires one at all, or requires the user to speak first."""
    lacks_user = not draft.supports.no_user and "user" not in draft.roles
    if draft.supports.assistant_first and not lacks_user:
        return False
    at = draft.leading_systems
    has_greeting = draft.roles[at : at + 1] == ["assistant"]
    if not (has_greeting or lacks_user):
        return False
    first = {"role": "user", "content": "Hello." if has_greeting else "Begin."}
    return draft.replace_messages([*draft.messages[:at], first, *draft.messages[at:]])


def continue_last_turn(draft: Draft) -> bool:
    """Has the server go on with a last assistant turn. Without these fields it would begin a new turn."""
    fields = draft.dialect.prefill
    if not fields or draft.roles[-1] != "assistant" or fields.keys() & draft.params.keys():
        return False
    last = draft.messages[-1]
    if calls_of(last) or not "".join(texts_of(last)).strip():
        return False
    if Lesson.no_prefill in draft.lessons:
        draft.ignored.append("prefill")
        return False
    draft.params |= fields
    return True
