"""Finds the reasoning that a client has dropped from its assistant turns."""

from cachetools import LRUCache

from samestream.core.conversation import PART, assistant_turns, thought_in, turn_key
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.journal.reader import OptionalReads, Reader
from samestream.journal.turns import Turn, is_linkable, turns_of

_REMEMBERED_CHARACTERS = 16 << 20
_PATIENCE_SECONDS = 1
_UNREADABLE = "the journal cannot be read, so no thoughts are restored"


class Thoughts:
    """Reads from the journal. Without one, it keeps the latest thoughts in memory."""

    def __init__(self, reader: Reader | None) -> None:
        self._reads = OptionalReads(reader, _UNREADABLE, pause=5) if reader else None
        self._remembered: LRUCache[str, Turn] = LRUCache(_REMEMBERED_CHARACTERS, lambda turn: len(turn.thought) + 200)

    def remember(self, record: Record) -> None:
        if self._reads or not (is_linkable(record) and _has_thought(record)):
            return
        for turn in turns_of(record, record):
            if 0 < len(turn.thought) < _REMEMBERED_CHARACTERS // 16:
                for parts in (1, 2, 3):
                    self._remembered[turn.key[: parts * PART]] = turn

    async def dropped_from(
        self, messages: list[Object], owner: str, session: str, model: str, size: int
    ) -> dict[int, str]:
        """The thought of each assistant turn that has none, by the turn's position. `size` is that of the request."""
        bare = [at for at in assistant_turns(messages) if not thought_in(messages[at])]
        if not bare:
            return {}
        keys = await offload(size, lambda: {at: turn_key(owner, session, messages, at, messages[at]) for at in bare})
        turns = await self._find(set(keys.values()))
        thoughts = {}
        for at, key in keys.items():
            turn = turns.get(key)
            # Equal words may have been said in another conversation. Calls have ids of their own.
            if (
                turn
                and turn.thought
                and turn.model == model
                and (messages[at].get("tool_calls") or turn.key.startswith(key[: 2 * PART]))
            ):
                thoughts[at] = turn.thought
        return thoughts

    async def _find(self, keys: set[str]) -> dict[str, Turn]:
        if not self._reads:
            matches = ((key, self._remembered.get(key[: parts * PART])) for parts in (1, 2, 3) for key in keys)
            return {key: turn for key, turn in matches if turn}
        return await self._reads.read(lambda store: store.turns(keys), _PATIENCE_SECONDS) or {}


def _has_thought(record: Record) -> bool:
    choices = record.response["choices"] if record.response else ()
    return any(thought_in(choice["message"]) for choice in choices)
