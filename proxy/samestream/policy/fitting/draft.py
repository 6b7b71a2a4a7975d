"""A chat request while it is being fitted. Other requests share its values, so rules must not mutate them."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Set
from types import MappingProxyType
from typing import Any, NamedTuple

from samestream.config.dialect_pack import DialectPack
from samestream.config.packs import ModelPack, TemplateSupport
from samestream.core.attachments import Reading
from samestream.core.conversation import ParsedArguments
from samestream.core.jsonio import Object
from samestream.core.messages import text_part, texts_of
from samestream.core.repair import Lesson
from samestream.core.request import Request
from samestream.policy.fitting.template import ChatTemplate

_ROLE = operator.itemgetter("role")


class Media(NamedTuple):
    """What is known about a request's attachments."""

    readings: Mapping[str, Reading] = MappingProxyType({})  # by data URL, of those that the server cannot read
    most: Mapping[str, int] = MappingProxyType({})  # the server's limit for each kind


NO_MEDIA = Media()


class Draft:
    def __init__(
        self,
        request: Request,
        pack: ModelPack,
        dialect: DialectPack,
        supports: TemplateSupport,
        template: ChatTemplate | None,
        lessons: Set[Lesson],
        arguments: ParsedArguments,
        media: Media = NO_MEDIA,
    ) -> None:
        self.media = media
        self.arguments = arguments
        self.lessons = lessons
        self.params = dict(request.params)
        self.thinking = request.thinking
        self.pack = pack
        self.dialect = dialect
        self.supports = supports
        self.template = template
        self.ignored: list[str] = []
        self.messages: list[Object] = self.params["messages"]
        self.roles: list[str] = list(map(_ROLE, self.messages))

    def replace_messages(self, messages: list[Object]) -> bool:
        """Returns whether the messages changed."""
        if changed := messages != self.messages:
            self.messages = self.params["messages"] = messages
            self.roles = list(map(_ROLE, messages))
        return changed

    def change_each(self, role: str, change: Callable[[Object], Object]) -> bool:
        return self.replace_messages([change(one) if one["role"] == role else one for one in self.messages])

    def withhold_tools(self) -> None:
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            self.params.pop(name, None)

    def tell(self, instruction: str) -> bool:
        """Adds to the system message, unless the conversation already says this."""
        messages = self.messages
        if any(instruction in text for one in messages if one["role"] != "assistant" for text in texts_of(one)):
            return False
        count = self.leading_systems
        system = messages[count - 1] if count else {"role": "system"}
        system = system | {"content": joined_content(system.get("content"), instruction)}
        return self.replace_messages([*messages[: max(count - 1, 0)], system, *messages[count:]])

    @functools.cached_property
    def newest(self) -> set[int]:
        """The positions of the user's last message, whatever follows it, and of those that came with it.

        They are found once, because a note that takes an attachment's place would look like the user's words.
        """
        newest: set[int] = set()
        answered = False
        for at, message in enumerate(self.messages):
            # A result's attachments are in a user message of their own.
            is_of_result = at > 0 and self.roles[at - 1] == "tool" and not texts_of(message)
            if message["role"] == "assistant":
                answered = True
            elif message["role"] == "user" and not is_of_result:
                if answered:
                    newest.clear()
                newest.add(at)
                answered = False
        return newest

    @property
    def leading_systems(self) -> int:
        return next((at for at, role in enumerate(self.roles) if role not in ("system", "developer")), len(self.roles))


def calls_of(message: Object) -> list[Object]:
    return message.get("tool_calls") or []


def has_function(call: Object) -> bool:
    return type(call.get("function")) is dict


def with_answered_calls(messages: list[Object]) -> Iterator[tuple[Object, Object | None]]:
    """Pairs each message with the call that it answers, if any. Calls that share an id are answered in order."""
    calls: dict[str, list[Object]] = {}
    for message in messages:
        if made := message.get("tool_calls"):
            fresh: dict[str, list[Object]] = {}
            for call in reversed(made):
                fresh.setdefault(str(call.get("id")), []).append(call)
            calls |= fresh
        waiting = calls.get(str(message.get("tool_call_id"))) if message["role"] == "tool" else None
        yield message, (waiting.pop() if len(waiting) > 1 else waiting[0]) if waiting else None


def _parts(content: Any) -> list[Object]:
    return [text_part(content)] if type(content) is str and content else content or []


def joined_content(*contents: Any, separator: str = "\n\n") -> str | list[Object]:
    """Joins contents. Returns a string if all parts are text, because every template accepts a string."""
    parts = [part for content in contents for part in _parts(content)]
    if all(part.get("type") == "text" and type(part.get("text")) is str for part in parts):
        return separator.join(part["text"] for part in parts)
    return parts


def joined(messages: list[Object], role: str) -> Object:
    """Merges several messages into a single message with this role."""
    whole = {key: value for message in reversed(messages) for key, value in message.items() if value}
    for field in ("reasoning_content", "reasoning"):
        if thoughts := [message[field] for message in messages if type(message.get(field)) is str]:
            whole[field] = "\n\n".join(thoughts)
    contents = [message.get("content") for message in messages]
    if len({str(message.get("name")) for message in messages}) > 1:  # one `name` cannot stand for several speakers
        whole.pop("name", None)
        labels = (f"{message['name']}:" if message.get("name") else "" for message in messages)
        contents = [joined_content(label, one, separator=" ") for label, one in zip(labels, contents, strict=True)]
    return whole | {"role": role, "content": joined_content(*contents)}


def as_user_turns(messages: list[Object], converted: Callable[[Object], Object | None]) -> list[Object]:
    """Turns each message that `converted` accepts into a user message, merged with adjacent user messages."""
    groups: list[list[Object]] = []
    last_converted = False
    for message in messages:
        new = converted(message)
        if groups and groups[-1][-1]["role"] == "user" and (new or (last_converted and message["role"] == "user")):
            groups[-1].append(new | {"role": "user"} if new else message)
        else:
            groups.append([new | {"role": "user"} if new else message])
        last_converted = bool(new)
    return [joined(group, "user") if len(group) > 1 else group[0] for group in groups]
