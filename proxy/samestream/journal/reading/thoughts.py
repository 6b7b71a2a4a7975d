"""Finds the reasoning that a client has dropped from its assistant turns."""

from cachetools import LRUCache

from samestream.core.conversation import Conversation
from samestream.core.jsonio import Object, listed
from samestream.core.messages import assistant_turns, texts_of, thought_in
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.journal.privacy import REDACTED
from samestream.journal.reading.reader import OptionalReads, Reader
from samestream.journal.sessions.turn_keys import PART, PARTS, is_same_turn, offered_in, turn_keys
from samestream.journal.sessions.turns import StoredTurn, is_linkable, links_of

_REMEMBERED_CHARACTERS = 16 << 20
_PATIENCE_SECONDS = 1
_UNREADABLE = "the journal cannot be read, so no thoughts are restored"


class Thoughts:
    """Reads from the journal. Without one, it keeps the latest thoughts in memory."""

    def __init__(self, reader: Reader | None) -> None:
        self._reads = OptionalReads(reader, _UNREADABLE, pause=5) if reader else None
        self._remembered: LRUCache[str, StoredTurn] = LRUCache(
            _REMEMBERED_CHARACTERS, lambda turn: len(turn.thought) + 200
        )

    def remember(self, record: Record) -> None:
        if self._reads or not (is_linkable(record) and _has_thought(record)):
            return
        links = links_of(record, record)
        for turn in links.turns if links else ():
            if 0 < len(turn.thought) < _REMEMBERED_CHARACTERS // 16:
                for parts in range(1, PARTS + 1):
                    self._remembered[turn.key.joined[: parts * PART]] = turn

    async def dropped_from(
        self, chat: Object, conversation: Conversation, owner: str, session: str, model: str, size: int
    ) -> dict[int, str]:
        """The thought of each assistant turn that has none, by the turn's position. `size` is that of the request."""
        messages = conversation.messages
        bare = [(at, messages[at]) for at in assistant_turns(messages) if not thought_in(messages[at])]
        if not bare:
            return {}
        offered = await offload(size, offered_in, chat)
        keys = await offload(size, turn_keys, owner, session, offered, conversation, bare)
        turns = await self._find({key.joined for key in keys})
        still_offered = set(offered)
        thoughts = {}
        for (at, message), key in zip(bare, keys, strict=True):
            turn = turns.get(key.joined)
            if not (turn and turn.thought and turn.model == model and is_same_turn(message, key, turn.key)):
                continue
            if key.has_session_of(turn.key) or still_offered.issuperset(turn.offered):
                thoughts[at] = turn.thought
        return thoughts

    async def _find(self, keys: set[str]) -> dict[str, StoredTurn]:
        if not self._reads:
            matches = (
                (key, self._remembered.get(key[: parts * PART])) for parts in range(1, PARTS + 1) for key in keys
            )
            return {key: turn for key, turn in matches if turn}
        return await self._reads.read(lambda store: store.turns(keys), _PATIENCE_SECONDS) or {}


def _has_thought(record: Record) -> bool:
    choices = record.response["choices"] if record.response else ()
    return any(thought_in(choice["message"]) for choice in choices)


def thoughts_given(original: Record, messages: list[Object]) -> dict[int, str]:
    """The thoughts that were put back for a recorded request, by the position of the turn."""
    sent = [one for one in listed(original.sent.get("messages"), dict) if one.get("role") == "assistant"]
    thoughts = {}
    # Fitting keeps the last turns, so they are matched from the end.
    for at, turn in zip(reversed(assistant_turns(messages)), reversed(sent), strict=False):
        thought = thought_in(turn) or turn.get("thinking")
        is_same = all(text in "\n".join(texts_of(turn)) for text in texts_of(messages[at]))
        if (
            is_same
            and isinstance(thought, str)
            and thought
            and REDACTED not in thought
            and not thought_in(messages[at])
        ):
            thoughts[at] = thought
    return thoughts
