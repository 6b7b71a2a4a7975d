"""Remembers the work done on a conversation, so that the next turn pays only for its new messages.

A message that repeats the previous turn's message, byte for byte, is replaced with the earlier object. Every later
step then recognizes the message by its identity. This is safe because no code changes a message in place.
"""

import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any, TypeVar

from cachetools import LRUCache

from samestream.core.jsonio import Object, dumps

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHORTEST = 1 << 13  # bytes; a shorter request is quicker to process again
_OPENING = slice(1, 3)  # identifies a conversation; the first message is often a system prompt that many share
# The memory that a remembered conversation holds, measured with tracemalloc.
_COPIES, _BYTES_A_MESSAGE = 7, 1500
_LARGEST_SHARE = 1 / 4  # of the cache, so that one conversation cannot push out all the others
_ABSENT = object()


class Conversation:
    """The latest results of each step. Requests on several threads may share it, so it never changes a stored list."""

    def __init__(self, remembers: bool = True) -> None:
        self.remembers = remembers
        self.size = 0
        self._steps: dict[Hashable, tuple[Sequence[Any], Sequence[Any]]] = {}  # the items, and their results

    def reuse(self, step: Hashable, messages: list[Item], written: list[bytes] | None = None) -> list[Item]:
        """The same messages, as the previous turn's objects where possible. `written` is the JSON of each."""
        if not self.remembers:
            return messages
        pairs = zip(written or map(dumps, messages), messages, self._earlier(step), strict=False)
        kept = [old if data == old[0] else (trimmed(data), message) for data, message, old in pairs]
        return self._keep(step, [data for data, _ in kept], [message for _, message in kept])

    def map(self, step: Hashable, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Applies `work` to each item. For one `step`, the result must depend on nothing but the item."""
        if not self.remembers:
            return list(map(work, items))
        pairs = zip(items, self._earlier(step), strict=False)
        return self._keep(step, items, [known if item is old else work(item) for item, (old, known) in pairs])

    def scan(
        self, step: Hashable, rest: Callable[[Sequence[Result]], Iterable[Result]], items: Sequence[object]
    ) -> list[Result]:
        """Like `map`, but a result may also depend on the items before it.

        `rest` gets the results that still hold, and returns those of the remaining items.
        """
        if not self.remembers:
            return list(rest(()))
        earlier, results = self._steps.get(step, ((), ()))
        known = results[: [*map(operator.is_, items, earlier), False].index(False)]
        return self._keep(step, items, [*known, *rest(known)])

    def _earlier(self, step: Hashable) -> Iterable[tuple[Any, Any]]:
        return chain(zip(*self._steps.get(step, ((), ())), strict=True), repeat((_ABSENT, None)))

    def _keep(self, step: Hashable, items: Sequence[object], results: list[Result]) -> list[Result]:
        self._steps[step] = tuple(items), tuple(results)
        return results


FORGOTTEN = Conversation(remembers=False)


class Conversations:
    """The most recently used conversations, in about `capacity` bytes."""

    def __init__(self, capacity: int) -> None:
        self._largest = capacity * _LARGEST_SHARE
        self._recent: LRUCache[Hashable, Conversation] = LRUCache(capacity, operator.attrgetter("size"))
        self._lock = threading.Lock()  # large requests are read on other threads

    def recall(self, body: Object, length: int, owner: str) -> Conversation:
        """Finds the conversation of a request of `length` bytes, and puts its known messages into `body`.

        Different owners share nothing, so that timing cannot show one owner what another has sent.
        """
        if length < _SHORTEST or type(messages := body.get(field := history_field(body))) is not list:
            return FORGOTTEN
        size = _COPIES * length + _BYTES_A_MESSAGE * len(messages)
        if len(messages) < _OPENING.stop or size > self._largest:
            return FORGOTTEN
        written = list(map(dumps, messages))
        key = owner, hash(tuple(written[_OPENING]))
        with self._lock:
            conversation = self._recent.get(key) or Conversation()
            # A step that a shorter turn skips still holds the longer turn's messages.
            conversation.size = max(conversation.size, size)
            self._recent[key] = conversation
        body[field] = conversation.reuse(Conversations, messages, written)
        return conversation


def history_field(body: Object) -> str:
    """The field that lists a request's messages. In an embeddings request, `input` holds text or token ids."""
    items = body.get("input")
    return "input" if type(items) is list and items and type(items[0]) is dict else "messages"


def trimmed(data: bytes) -> bytes:
    """A copy to keep, because orjson's result holds up to ten times its length in memory."""
    return bytes(memoryview(data))
