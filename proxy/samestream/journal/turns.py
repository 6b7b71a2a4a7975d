"""Links exchanges into sessions. This runs where records are packed and written, so it costs a request nothing."""

import itertools
import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from samestream.core import jsonio
from samestream.core.conversation import history_length, thought_in
from samestream.core.jsonio import Object, listed
from samestream.core.record import Record
from samestream.journal.database import Database, batches, rows_of
from samestream.journal.parts import Cutter
from samestream.journal.privacy import REDACTED
from samestream.journal.turn_keys import PART, PARTS, TurnKey, may_be_parent, offered_in, turn_keys

_CHECKSUM = 4  # bytes
_MOST_EQUAL = 100


class Turn(NamedTuple):
    """One choice of an answer, as a later request can find it."""

    key: TurnKey
    model: str
    thought: str = ""
    offered: Sequence[str] = ()  # what the model saw beside the messages while it thought


class Links(NamedTuple):
    """What the store needs to link one chat."""

    turns: list[Turn]
    last_turn: tuple[Object, TurnKey] | None  # the request's, which is its parent's answer
    prompt: bytes  # checksums of what was sent: the replica, the model, the tools, and each message
    leading_systems: int = 0
    dropped_thought: int | None = None  # the first message whose thought the template has stopped showing


class Found(NamedTuple):
    key: str
    id: str
    session: str
    model: str
    thought: bytes | None
    prompt: bytes | None


def model_of(record: Record) -> str:
    """The model that answered, under the backend's name for it."""
    return "" if record.fallback_from else str(record.ruled.get("model") or (record.asked or {}).get("model", ""))


def turns_of(record: Record, stored: Record, cutter: Cutter) -> tuple[list[Turn], tuple[Object, TurnKey] | None]:
    """The answer's turns, and the turn before them with its key.

    `stored` is the record as it may be kept. If any of it was left out or redacted, its thoughts are not kept.
    """
    messages = record.asked["messages"]
    choices = listed(record.response.get("choices"), dict) if record.outcome == "ok" and record.response else []
    answers = [choice.get("message") or {} for choice in choices]
    wanted = [(len(messages), answer) for answer in answers]
    last = history_length(messages) - 1
    if last >= 0:
        wanted.append((last, messages[last]))
    offered = offered_in(record.asked)
    keys = turn_keys(record.owner, record.session, offered, messages, wanted, cutter.digests)
    is_whole = stored is record or (stored.request, stored.response) == (record.request, record.response)
    turns = []
    for key, answer in zip(keys, answers, strict=False):
        thought = thought_in(answer) if is_whole else ""
        is_kept = thought and REDACTED not in thought
        turns.append(Turn(key, model_of(record), thought, offered) if is_kept else Turn(key, ""))
    return turns, (messages[last], keys[-1]) if last >= 0 else None


def is_linkable(record: Record) -> bool:
    """Replays and shadow copies stand outside the sessions that they repeat."""
    is_chat = record.is_generation and record.kind == "chat"
    return bool(is_chat and not record.replay_of and record.asked and record.asked.get("messages"))


def links_of(record: Record, stored: Record, cutter: Cutter) -> Links | None:
    if not is_linkable(record):
        return None
    turns, last_turn = turns_of(record, stored, cutter)
    sent = listed((record.sent or {}).get("messages"), dict) if record.source == "live" else []
    if not sent:
        return Links(turns, last_turn, b"")
    settings = (record.replica, (record.backend, record.sent.get("model")), record.sent.get("tools"))
    checksums = [zlib.crc32(jsonio.dumps(one)).to_bytes(_CHECKSUM) for one in settings]
    prompt = b"".join(checksums + [digest[:_CHECKSUM] for digest in cutter.digests(sent)])
    systems = next((at for at, one in enumerate(sent) if one.get("role") not in ("system", "developer")), len(sent))
    dropped = _dropped_thought(sent) if (record.template or {}).get("thoughts") == "current" else None
    return Links(turns, last_turn, prompt, systems, dropped)


def _dropped_thought(sent: list[Object]) -> int | None:
    """For a template that shows only the thoughts since the last user turn. A new user turn then drops some."""
    last = history_length(sent) - 1
    if last < 0 or all(message["role"] != "user" for message in sent[last:]):
        return None
    loop = itertools.takewhile(lambda at: sent[at]["role"] != "user", range(last - 1, -1, -1))
    return min((at for at in loop if thought_in(sent[at]) or sent[at].get("thinking")), default=None)


def cache_break(links: Links, earlier: bytes) -> Object | None:
    """Why a prompt does not extend its parent's, whose checksums are `earlier`. Messages count from 0, as sent."""
    if not links.prompt or not earlier:
        return None
    replica, model, tools, *messages = (
        links.prompt[at : at + _CHECKSUM] != earlier[at : at + _CHECKSUM] for at in range(0, len(earlier), _CHECKSUM)
    )
    if model:
        return {"reason": "model"}
    if tools:
        return {"reason": "tools"}
    if any(messages):
        number = messages.index(True)
        return {"reason": "system" if number < links.leading_systems else "history", "message": number}
    if links.dropped_thought is not None:
        return {"reason": "thoughts", "message": links.dropped_thought}
    return {"reason": "replica"} if replica else None


def find_turns(database: Database, keys: Collection[str]) -> dict[str, Found]:
    """For each key, the newest turn that shares most of it, and at least its first part. One indexed read."""
    newest = (
        "(SELECT seq FROM turns WHERE key BETWEEN {0} || '{1}' AND {0} || '{2}' ORDER BY key DESC, seq DESC LIMIT 1)"
    )
    matches = [
        newest.format(f"substr(wanted, 1, {length})", "0" * (PARTS * PART - length), "f" * (PARTS * PART - length))
        for length in range(PARTS * PART, 0, -PART)
    ]
    found: dict[str, Found] = {}
    for _, some in batches(keys, 400):
        rows = database.run(
            f"WITH asked (wanted) AS (VALUES {rows_of(1, len(some))})"
            " SELECT wanted, key, id, session, turns.model, thought, prompt FROM asked"
            f" JOIN turns ON turns.seq = COALESCE({', '.join(matches)})"
            f" AND substr(key, 1, {PART}) = substr(wanted, 1, {PART})"
            " JOIN exchanges ON exchanges.seq = turns.seq",
            some,
        )
        found |= {wanted: Found(*rest) for wanted, *rest in rows}
    return found


def find_parents(database: Database, chats: list[Links]) -> list[Found | None]:
    """The parent of each chat, if it has one."""
    found = find_turns(database, {links.last_turn[1].joined for links in chats if links.last_turn})
    parents: list[Found | None] = []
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


def _unanswered(database: Database, key: str) -> list[Found]:
    """Equal first turns that nobody has gone on from. Strangers who began alike then each get a session."""
    rows = database.run(
        "SELECT key, id, session, equal.model, thought, prompt"
        f" FROM (SELECT * FROM turns WHERE key = ? ORDER BY seq DESC LIMIT {_MOST_EQUAL}) AS equal"
        " JOIN exchanges ON exchanges.seq = equal.seq WHERE session = '' AND NOT EXISTS"
        " (SELECT 1 FROM exchanges AS later WHERE later.session <> '' AND later.session = exchanges.id)"
        " ORDER BY equal.seq DESC",
        (key,),
    )
    return [Found(*row) for row in rows]
