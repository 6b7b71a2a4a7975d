"""Builds chat messages from the loose items and blocks of other protocols."""

from samestream.core.jsonio import Object
from samestream.core.messages import MEDIA_FOLLOWS


def _content(parts: list[Object]) -> str | list[Object]:
    """Uses a plain string for a single text part, because every server accepts a string."""
    if len(parts) == 1 and parts[0]["type"] == "text":
        return str(parts[0]["text"])
    return parts or ""


class Transcript:
    def __init__(self) -> None:
        self._messages: list[Object] = []
        self._turn: dict[str, list[str]] | None = None  # the current assistant turn's texts, by field
        self._calls: list[Object] = []
        self._media: list[Object] = []
        self._after_text = False

    def finish(self) -> list[Object]:
        self._end_turn()
        self._show_media()
        return self._messages

    def repeat(self, messages: list[Object]) -> None:
        self.finish().extend(messages)

    def say(self, role: str, parts: list[Object]) -> None:
        self.finish().append({"role": role, "content": _content(parts)})

    def answer(self, text: str, anew: bool = False) -> None:
        """`anew` marks the start of a separate message, which gets a line break after preceding text."""
        parted = anew and self._after_text
        self._in_turn("content").append("\n" + text if parted else text)
        self._after_text = True

    def think(self, text: str) -> None:
        if text:
            self._in_turn("reasoning_content").append(text)

    def call(self, call_id: str, name: str, arguments: str) -> None:
        self._in_turn("content")
        self._calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}})

    def result(self, call_id: str, parts: list[Object]) -> None:
        """A tool message takes only text, so pictures go in a user message after the turn's last result."""
        self._end_turn()
        texts = [part for part in parts if part["type"] == "text"]
        self._media += [part for part in parts if part["type"] != "text"]
        content = MEDIA_FOLLOWS if parts and not texts else _content(texts)
        self._messages.append({"role": "tool", "tool_call_id": call_id, "content": content})

    def _in_turn(self, field: str) -> list[str]:
        if self._turn is None:
            self._show_media()
            self._turn = {"content": []}
        self._after_text = False
        return self._turn.setdefault(field, [])

    def _end_turn(self) -> None:
        if self._turn is None:
            return
        message: Object = {"role": "assistant"} | {field: "".join(texts) for field, texts in self._turn.items()}
        if self._calls:
            message |= {"content": message["content"] or None, "tool_calls": self._calls}
        self._messages.append(message)
        self._turn = None
        self._calls = []
        self._after_text = False

    def _show_media(self) -> None:
        if self._media:
            self._messages.append({"role": "user", "content": self._media})
            self._media = []
