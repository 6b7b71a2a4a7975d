"""The fitting rule for a model that cannot see."""

from samestream.core.jsonio import Object
from samestream.core.messages import texts_of
from samestream.core.repair import Lesson
from samestream.policy.fitting.draft import Draft, joined_content

_NOTE = {"type": "text", "text": "[A picture was here. You cannot see pictures.]"}


def note_pictures(draft: Draft) -> bool:
    """Replaces pictures with a note, but not those that the user is asking about now. Those get the refusal."""
    if Lesson.no_pictures not in draft.lessons:
        return False
    newest = _newest_from_user(draft.messages)
    return draft.replace_messages(
        [message if at in newest else _without_pictures(message) for at, message in enumerate(draft.messages)]
    )


def _newest_from_user(messages: list[Object]) -> set[int]:
    """The positions of the user's last message, whatever follows it, and of those that came with it."""
    newest: set[int] = set()
    answered = False
    for at, message in enumerate(messages):
        # Messages and Responses put a result's pictures in a user message of their own.
        is_of_result = at > 0 and messages[at - 1]["role"] == "tool" and not texts_of(message)
        if message["role"] == "assistant":
            answered = True
        elif message["role"] == "user" and not is_of_result:
            if answered:
                newest.clear()
            newest.add(at)
            answered = False
    return newest


def _without_pictures(message: Object) -> Object:
    content = message.get("content")
    if type(content) is not list or all(part.get("type") != "image_url" for part in content):
        return message
    return message | {
        "content": joined_content([_NOTE if part.get("type") == "image_url" else part for part in content])
    }
