"""What `log` makes of many exchanges: sums of usage, and chats for fine-tuning and evaluation tools."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from samestream.apis.openai import assistant_message
from samestream.core.answer import stored_choices
from samestream.core.conversation import Conversation
from samestream.core.events import Delta
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.journal.selection import Selection
from samestream.journal.store import Store
from samestream.journal.turns import is_linkable

GROUPS: dict[str, Callable[[Record], str]] = {
    "key": lambda record: record.key_name,
    "model": lambda record: record.model,
    "day": lambda record: time.strftime("%Y-%m-%d", time.localtime(record.started)),
}

FAULTY = frozenset(Flag) - {Flag.truncated_prompt, Flag.drift, Flag.resumed, Flag.fallback}


@dataclass
class Usage:
    requests: int = 0
    errors: int = 0
    from_journal: int = 0  # these cost the backend no tokens
    input_tokens: int = 0
    output_tokens: int = 0
    uncounted: int = 0  # answers that the backend gave no counts for, as when a client hangs up
    cached_tokens: int = 0  # of the input


def sum_usage(store: Store, selection: Selection, by: tuple[str, ...]) -> dict[tuple[str, ...], Usage]:
    """Replays and shadow copies are not client requests, so they count only if their run is selected."""
    sums: dict[tuple[str, ...], Usage] = defaultdict(Usage)
    for record in store.select(selection, bodies=False, upto=store.last_seq()):
        is_note = not (record.timings or record.model)  # a model list, or the mark of a deleted response
        if is_note or (record.replay_of and not selection.run):
            continue
        group = sums[tuple(GROUPS[name](record) for name in by)]
        group.requests += 1
        if record.outcome == "error":
            group.errors += 1
        if record.source == "journal":
            group.from_journal += 1
        elif work := record.tokens:
            group.input_tokens += work.get("prompt_tokens", 0)
            group.cached_tokens += record.cached_tokens or 0
            group.output_tokens += work.get("completion_tokens", 0)
        elif record.is_generation and (record.outcome != "error" or "first_output" in record.timings):
            group.uncounted += 1
    return dict(sorted(sums.items()))


def chat_lines(record: Record) -> list[Object]:
    """One line for each choice, with that choice as the last turn.

    Empty unless the record is a finished chat with its bodies, and with no fault that a model should not learn.
    """
    if not (record.is_generation and record.kind == "chat" and record.outcome == "ok" and record.asked):
        return []
    if FAULTY.intersection(record.flags):
        return []
    tools = {"tools": record.asked["tools"]} if record.asked.get("tools") else {}
    finished = [choice for choice in stored_choices(record) if choice.finish not in ("length", "content_filter")]
    return [{"messages": [*record.asked["messages"], _turn(choice)]} | tools for choice in finished]


def whole_conversations(store: Store, selection: Selection) -> tuple[list[int], int]:
    """The `seq` of each chat that no later one repeats in full, and how many exchanges are not usable chats."""
    children: dict[str, list[_Hashes]] = defaultdict(list)
    chosen = []
    unusable = 0
    for seq, record in store.numbered(selection, bodies=True, newest_first=True, upto=store.last_seq()):
        if not record.is_generation or (record.replay_of and not selection.run):
            continue
        own = _Hashes.of(record)
        if not any(child.repeats(own) for child in children.pop(record.id, ())):
            if not chat_lines(record):
                unusable += 1
                continue
            chosen.append(seq)
        if record.parent:
            children[record.parent].append(own)
    return chosen[::-1], unusable


class _Hashes(NamedTuple):
    """Of a chat's messages."""

    system: list[bytes]
    others: list[bytes]

    @classmethod
    def of(cls, record: Record) -> "_Hashes":
        messages = record.asked["messages"] if is_linkable(record) else []
        hashes = cls([], [])
        for message, digest in zip(messages, Conversation.read(messages).digests, strict=True):
            (hashes.system if message["role"] in ("system", "developer") else hashes.others).append(digest)
        return hashes

    def repeats(self, earlier: "_Hashes") -> bool:
        """A system prompt may change on every turn. But with another one, a first question is another chat."""
        is_same_chat = len(earlier.others) > 1 or self.system[: len(earlier.system)] == earlier.system
        return is_same_chat and self.others[: len(earlier.others)] == earlier.others


def _turn(choice: Delta) -> Object:
    refusal = {"refusal": choice.refusal} if choice.refusal else None
    return assistant_message(replace(choice, in_delta=refusal))
