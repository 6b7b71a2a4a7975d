"""Links exchanges into sessions. This runs where records are packed and written, so it costs a request nothing."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from samestream.core.conversation import Conversation
from samestream.core.jsonio import Object, listed
from samestream.core.messages import history_length, thought_in
from samestream.core.record import Record
from samestream.journal.database import Database, batches, rows_of
from samestream.journal.privacy import REDACTED
from samestream.journal.sessions.cache_breaks import Prompt
from samestream.journal.sessions.turn_keys import PART, PARTS, TurnKey, may_be_parent, offered_in, turn_keys

_MOST_EQUAL = 100


class StoredTurn(NamedTuple):
    """One choice of an answer, as a later request can find it."""

    key: TurnKey
    model: str
    thought: str = ""
    offered: Sequence[str] = ()  # what the model saw beside the messages while it thought


class Links(NamedTuple):
    """What the store needs to link one chat."""

    turns: list[StoredTurn]
    last_turn: tuple[Object, TurnKey] | None  # the request's, which is its parent's answer
    prompt: Prompt | None


class FoundTurn(NamedTuple):
    key: str
    id: str
    session: str
    model: str
    thought: bytes | None
    prompt: bytes | None


def model_of(record: Record) -> str:
    """The model that answered, under the backend's name for it."""
    return "" if record.fallback_from else str(record.ruled.get("model") or (record.translated or {}).get("model", ""))


def links_of(record: Record, stored: Record) -> Links | None:
    """`stored` is the record as it may be kept. If any of it was left out or redacted, its thoughts are not kept."""
    if not is_linkable(record):
        return None
    conversation = record.conversation or Conversation.read(record.translated["messages"])
    messages = conversation.messages
    choices = listed(record.response.get("choices"), dict) if record.outcome == "ok" and record.response else []
    answers = [choice.get("message") or {} for choice in choices]
    wanted = [(len(messages), answer) for answer in answers]
    last = history_length(messages) - 1
    if last >= 0:
        wanted.append((last, messages[last]))
    offered = offered_in(record.translated)
    keys = turn_keys(record.owner, record.session, offered, conversation, wanted)
    is_whole = stored is record or (stored.request, stored.response) == (record.request, record.response)
    turns = []
    for key, answer in zip(keys, answers, strict=False):
        thought = thought_in(answer) if is_whole else ""
        is_kept = thought and REDACTED not in thought
        turns.append(StoredTurn(key, model_of(record), thought, offered) if is_kept else StoredTurn(key, ""))
    return Links(turns, (messages[last], keys[-1]) if last >= 0 else None, Prompt.of(record, conversation))


def is_linkable(record: Record) -> bool:
    """Replays and shadow copies stand outside the sessions that they repeat."""
    is_chat = record.is_generation and record.kind == "chat"
    return bool(is_chat and not record.replay_of and record.translated and record.translated.get("messages"))


def find_turns(database: Database, keys: Collection[str]) -> dict[str, FoundTurn]:
    """For each key, the newest turn that shares most of it, and at least its first part. One indexed read."""
    newest = (
        "(SELECT seq FROM turns WHERE key BETWEEN {0} || '{1}' AND {0} || '{2}' ORDER BY key DESC, seq DESC LIMIT 1)"
    )
    matches = [
        newest.format(f"substr(wanted, 1, {length})", "0" * (PARTS * PART - length), "f" * (PARTS * PART - length))
        for length in range(PARTS * PART, 0, -PART)
    ]
    found: dict[str, FoundTurn] = {}
    for _, some in batches(keys, 400):
        rows = database.run(
            f"WITH asked (wanted) AS (VALUES {rows_of(1, len(some))})"
            " SELECT wanted, key, id, session, turns.model, thought, prompt FROM asked"
            f" JOIN turns ON turns.seq = COALESCE({', '.join(matches)})"
            f" AND substr(key, 1, {PART}) = substr(wanted, 1, {PART})"
            " JOIN exchanges ON exchanges.seq = turns.seq",
            some,
        )
        found |= {wanted: FoundTurn(*rest) for wanted, *rest in rows}
    return found


def find_parents(database: Database, chats: list[Links]) -> list[FoundTurn | None]:
    """The parent of each chat, if it has one."""
    found = find_turns(database, {links.last_turn[1].joined for links in chats if links.last_turn})
    parents: list[FoundTurn | None] = []
    for links in chats:
        parent = found.get(links.last_turn[1].joined) if links.last_turn else None
        if not (links.last_turn and parent and may_be_parent(*links.last_turn, TurnKey.read(parent.key))):
            parents.append(None)
        elif parent.session:
            parents.append(parent)
        else:
            taken = {one.id for one in parents if one}
            parents.append(next((one for one in _unanswered(database, parent.key) if one.id not in taken), parent))
    return parents


def _unanswered(database: Database, key: str) -> list[FoundTurn]:
    """Equal first turns that nobody has gone on from. Strangers who began alike then each get a session."""
    rows = database.run(
        "SELECT key, id, session, equal.model, thought, prompt"
        f" FROM (SELECT * FROM turns WHERE key = ? ORDER BY seq DESC LIMIT {_MOST_EQUAL}) AS equal"
        " JOIN exchanges ON exchanges.seq = equal.seq WHERE session = '' AND NOT EXISTS"
        " (SELECT 1 FROM exchanges AS later WHERE later.session <> '' AND later.session = exchanges.id)"
        " ORDER BY equal.seq DESC",
        (key,),
    )
    return [FoundTurn(*row) for row in rows]
