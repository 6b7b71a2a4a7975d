"""Finds the reasoning that a client has dropped from its assistant turns."""

import asyncio
import logging

from cachetools import LRUCache

from samestream.core.clock import monotonic
from samestream.core.conversation import PART, assistant_turns, thought_in, turn_key
from samestream.core.jsonio import Object
from samestream.core.log import log
from samestream.core.record import Record
from samestream.core.tasks import offload
from samestream.journal.database import Unavailable
from samestream.journal.reader import Reader
from samestream.journal.turns import Turn, is_linkable, turns_of

_REMEMBERED_CHARACTERS = 16 << 20
_PATIENCE_SECONDS = 1
_PAUSE_SECONDS = 5  # after a failed look-up, so that a dead database does not delay every request


class Thoughts:
    """Reads from the journal. Without one, it keeps the latest thoughts in memory."""

    def __init__(self, reader: Reader | None) -> None:
        self._reader = reader
        self._paused_until = 0.0
        self._remembered: LRUCache[str, Turn] = LRUCache(_REMEMBERED_CHARACTERS, lambda turn: len(turn.thought) + 200)

    def remember(self, record: Record) -> None:
        if self._reader or not is_linkable(record):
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
        if not self._reader:
            matches = ((key, self._remembered.get(key[: parts * PART])) for parts in (1, 2, 3) for key in keys)
            return {key: turn for key, turn in matches if turn}
        if monotonic() < self._paused_until:
            return {}
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await self._reader.read(lambda store: store.turns(keys))
        except (Unavailable, TimeoutError) as error:
            self._paused_until = monotonic() + _PAUSE_SECONDS
            log(
                logging.ERROR, "the journal cannot be read, so no thoughts are restored", reason=str(error) or "timeout"
            )
            return {}
