"""Finds the turn that a request continues, whichever proxy served it."""

from typing import NamedTuple

from samestream.core.conversation import Conversation
from samestream.core.jsonio import Object
from samestream.journal.selection import column_text
from samestream.journal.sessions.cache_breaks import Prompt
from samestream.journal.sessions.turn_keys import TurnKey, may_be_parent, offered_in, turn_keys
from samestream.journal.sessions.turns import find_turns
from samestream.journal.storage.store import Store


class StoredParent(NamedTuple):
    replica: int  # its checksum
    tokens: int = 0  # of its prompt, if the request extends that
    ended: float = 0  # in seconds since 1970


def find_parent(
    store: Store, chat: Object, conversation: Conversation, last_turn: int, owner: str, session: str
) -> StoredParent | None:
    """`last_turn` is the place of the last assistant turn, or -1. Without a parent, a session's latest turn counts."""
    if last_turn >= 0:
        turn = conversation.messages[last_turn]
        (key,) = turn_keys(owner, session, offered_in(chat), conversation, [(last_turn, turn)])
        found = find_turns(store.database, [key.joined]).get(key.joined)
        if found and found.prompt and may_be_parent(turn, key, theirs := TurnKey.read(found.key)):
            replica = Prompt.from_bytes(found.prompt).replica
            record = store.load(store.seq_of(found.id), bodies=False)
            if not record or (key.history, key.offered, chat.get("model")) != (
                theirs.history,
                theirs.offered,
                record.model,
            ):
                return StoredParent(replica)
            tokens = (record.usage or {}).get("prompt_tokens", 0)
            return StoredParent(replica, tokens, record.started + record.timings.get("total", 0))
    if not session:
        return None
    rows = store.database.run(
        "SELECT prompt FROM exchanges JOIN turns USING (seq)"
        " WHERE session <> '' AND session = ? AND format >= 3 AND prompt IS NOT NULL ORDER BY seq + 0 DESC LIMIT 1",
        (column_text(session),),
    )
    return StoredParent(Prompt.from_bytes(rows[0][0]).replica) if rows else None
