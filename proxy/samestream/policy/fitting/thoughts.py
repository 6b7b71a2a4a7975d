"""The fitting rules by which a model keeps its own earlier thoughts through an agent's task."""

import re
from collections.abc import Mapping

from samestream.config.packs import ModelPack
from samestream.core.jsonio import Object
from samestream.core.messages import assistant_turns, text_part, texts_of
from samestream.policy.fitting.draft import Draft, joined_content
from samestream.policy.fitting.template import KEEP_SWITCHES, ChatTemplate

_REMINDERS = re.compile(r"(?:\s*<system-reminder>.*?</system-reminder>)+\s*", re.DOTALL)
_OPTIONS = "chat_template_kwargs"


def shows_thoughts(pack: ModelPack, template: ChatTemplate | None) -> bool:
    return template.thoughts.shown if template else pack.reasoning.shown_again


def keeps_old_thoughts(draft: Draft) -> bool:
    """Whether the prompt still shows the thoughts from before the last user turn."""
    if not draft.template:
        return False
    thoughts = draft.template.thoughts
    options = draft.params.get(_OPTIONS)
    given = [
        options[name] == keeps for name, keeps in KEEP_SWITCHES.items() if type(options) is dict and name in options
    ]
    return all(given) and bool(thoughts.switch or thoughts.kept) if given else thoughts.kept


def restore_thoughts(draft: Draft, thoughts: Mapping[int, str]) -> bool:
    """`thoughts` has the reasoning that the client dropped, by the number of the assistant turn."""
    restored = {at: thoughts[number] for number, at in enumerate(assistant_turns(draft.messages)) if number in thoughts}
    messages = [
        one | {"reasoning_content": restored[at]} if at in restored else one for at, one in enumerate(draft.messages)
    ]
    return draft.replace_messages(messages)


def keep_thoughts(draft: Draft) -> bool:
    """Sets the template's switch that keeps old thoughts. Without it, each user turn would break the prompt cache."""
    switch = draft.template.thoughts.switch if draft.template and "tools" in draft.params else ""
    options = draft.params.get(_OPTIONS, {})
    if not switch or draft.dialect.thinking != _OPTIONS or type(options) is not dict or options.keys() & KEEP_SWITCHES:
        return False
    draft.params[_OPTIONS] = options | {switch: KEEP_SWITCHES[switch]}
    return True


def join_notes(draft: Draft) -> bool:
    """Adds an agent's note to the tool result before it. As a turn of its own, it would end the tool loop."""
    template = draft.template
    user_turn_drops = shows_thoughts(draft.pack, template) and not keeps_old_thoughts(draft)
    system_harms = bool(template and template.thoughts.note_harms)
    if not (user_turn_drops or system_harms):
        return False
    messages: list[Object] = []
    for message in draft.messages:
        rest: Object | None = message
        if messages and messages[-1]["role"] == "tool":
            notes: list[str] = []
            if message["role"] in ("system", "developer"):
                notes = texts_of(message)
                rest = None
            elif message["role"] == "user" and user_turn_drops:
                notes, rest = _leading_reminders(message)
            if notes:
                messages[-1] = messages[-1] | {"content": joined_content(messages[-1].get("content"), *notes)}
        if rest:
            messages.append(rest)
    return draft.replace_messages(messages)


def _leading_reminders(message: Object) -> tuple[list[str], Object | None]:
    """Claude Code's reminders at the start of a user turn, and what the user says after them."""
    content = message.get("content")
    parts = [text_part(content)] if type(content) is str else list(content or ())
    notes = []
    while parts and type(text := parts[0].get("text")) is str and (found := _REMINDERS.match(text)):
        notes.append(found[0].strip())
        if text[found.end() :]:
            parts[0] = parts[0] | {"text": text[found.end() :]}
        else:
            del parts[0]
    if not notes:
        return [], message
    return notes, message | {"content": joined_content(parts)} if parts else None
