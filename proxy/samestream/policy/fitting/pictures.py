"""The fitting rule for a model that cannot see."""

from samestream.core.conversation import texts_of
from samestream.core.jsonio import Object
from samestream.core.repair import Lesson
from samestream.policy.fitting.draft import Draft, joined_content

_NOTE = {"type": "text", "text": "[A picture was here. You cannot see pictures.]"}


def note_pictures(draft: Draft) -> bool:
    """Replaces pictures with a note, but not those that the user is asking about now. Those get the refusal."""
    if Lesson.no_pictures not in draft.lessons:
        return False
    roles = draft.roles
    newest = max((at + 1 for at, role in enumerate(roles) if role == "assistant"), default=0)
    messages = []
    for at, message in enumerate(draft.messages):
        # Messages and Responses put a result's pictures in a user message of their own.
        is_of_result = at > 0 and roles[at - 1] == "tool" and not texts_of(message)
        is_asked_about = at >= newest and roles[at] == "user" and not is_of_result
        messages.append(message if is_asked_about else _without_pictures(message))
    return draft.replace_messages(messages)


def _without_pictures(message: Object) -> Object:
    content = message.get("content")
    if type(content) is not list or all(part.get("type") != "image_url" for part in content):
        return message
    return message | {
        "content": joined_content([_NOTE if part.get("type") == "image_url" else part for part in content])
    }
