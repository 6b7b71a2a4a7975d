"""Why a turn's prompt does not extend its parent's, so that the server has to read some of it again."""

import itertools
import struct
import zlib
from typing import NamedTuple, Self

from samestream.core.conversation import Conversation
from samestream.core.hosts import shared_name
from samestream.core.jsonio import Object, dumps, listed
from samestream.core.messages import assistant_turns, texts_of, thought_in
from samestream.core.record import Record

_INSTRUCTING = ("system", "developer")


class Prompt(NamedTuple):
    """Checksums of what the model read. The messages are the client's, so their numbers are those that it knows."""

    replica: int
    model: int
    tools: int
    instructions: int  # with what fitting has added
    beginning: int  # the first turn that `truncate` has left
    leading_systems: int  # how many there are
    messages: list[int]
    thoughts: list[int]  # for each message; 0 unless the template showed one

    @classmethod
    def of(cls, record: Record, conversation: Conversation) -> Self | None:
        """None unless a model read it."""
        if record.source != "live" or not (record.answered_by and record.sent):
            return None
        messages = conversation.messages
        sent = listed(record.sent.get("messages"), dict)
        fitted_systems = _leading_systems(sent)
        tools = listed(record.sent.get("tools") or record.translated.get("tools"), dict)
        return cls(
            replica_checksum(record.replica),
            _checksum([record.backend, record.sent.get("model")]),
            _checksum([tool.get("function", tool) for tool in tools]),
            _checksum([texts_of(one) for one in sent[:fitted_systems]]),
            _checksum([texts_of(one) for one in sent[fitted_systems : fitted_systems + 1]]) if record.truncated else 0,
            _leading_systems(messages),
            [int.from_bytes(digest[:4]) for digest in conversation.digests],
            _shown_thoughts(messages, sent, (record.template or {}).get("thoughts")),
        )

    def to_bytes(self) -> bytes:
        numbers = [*self[:-2], len(self.messages), *self.messages, *(self.thoughts if any(self.thoughts) else ())]
        return struct.pack(f"<{len(numbers)}I", *numbers)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        replica, model, tools, instructions, beginning, systems, count, *rest = struct.unpack(
            f"<{len(data) // 4}I", data
        )
        return cls(replica, model, tools, instructions, beginning, systems, rest[:count], rest[count:] or [0] * count)


def cache_break(prompt: Prompt, parent: Prompt) -> Object | None:
    if prompt.model != parent.model:
        return {"reason": "model"}
    if prompt.tools != parent.tools:
        return {"reason": "tools"}
    changed = _first_change(prompt.messages, parent.messages)
    if changed is not None and changed < max(prompt.leading_systems, parent.leading_systems):
        return {"reason": "system", "message": changed}
    if prompt.instructions != parent.instructions:
        return {"reason": "system", "message": 0}
    if prompt.beginning != parent.beginning:
        return {"reason": "history", "message": prompt.leading_systems}
    dropped = _first_change(prompt.thoughts, parent.thoughts)
    if dropped is not None and (changed is None or dropped < changed):
        return {"reason": "thoughts", "message": dropped}
    if changed is not None:
        return {"reason": "history", "message": changed}
    return {"reason": "replica"} if prompt.replica != parent.replica else None


def _first_change(now: list[int], earlier: list[int]) -> int | None:
    if now[: len(earlier)] == earlier:
        return None
    return next(at for at, pair in enumerate(itertools.zip_longest(now, earlier)) if pair[0] != pair[1])


def replica_checksum(url: str) -> int:
    return _checksum(shared_name(url))


def _checksum(value: object) -> int:
    return zlib.crc32(dumps(value))


def _leading_systems(messages: list[Object]) -> int:
    return next((at for at, one in enumerate(messages) if one.get("role") not in _INSTRUCTING), len(messages))


def _shown_thoughts(messages: list[Object], sent: list[Object], shown: str | None) -> list[int]:
    """`shown` is `all`, or `current` for a template that shows only the thoughts since the last user turn."""
    thoughts = [0] * len(messages)
    if not shown:
        return thoughts
    # Fitting keeps the last turns, so they are matched from the end.
    places = reversed(assistant_turns(messages))
    for message in reversed(sent):
        if message.get("role") == "user" and shown == "current":
            break
        if message.get("role") == "assistant" and (at := next(places, None)) is not None:
            thought = thought_in(message) or message.get("thinking")
            thoughts[at] = _checksum(thought) if thought else 0
    return thoughts
