"""Sessions as people and load generators want them: summed up, and as a trace."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.journal.reading.reports import FAULTY

_BLOCK = 512  # tokens, as in Mooncake's own traces


@dataclass
class Session:
    session: str
    title: str
    model: str
    started: float
    turns: int = 0
    seconds: float = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cache_breaks: int = 0
    problems: int = 0  # turns that failed or were flagged
    pinned_turns: int = 0  # the journal answered them, so their tokens are counted apart
    pinned_input_tokens: int = 0
    pinned_output_tokens: int = 0


def went_wrong(record: Record) -> bool:
    return record.outcome == "error" or not FAULTY.isdisjoint(record.flags)


def sum_sessions(records: Iterable[Record]) -> list[Session]:
    """In the order of their latest turns. `records` come oldest first."""
    sessions: dict[str, Session] = {}
    for record in records:
        if not record.is_generation or record.replay_of:
            continue
        session = sessions.pop(record.session, None) or Session(
            record.session, record.preview, record.model, record.started
        )
        sessions[record.session] = session
        session.turns += 1
        session.seconds = max(session.seconds, record.started + record.timings.get("total", 0) - session.started)
        tokens = record.tokens or {}
        if record.source == "live":
            session.input_tokens += tokens.get("prompt_tokens", 0)
            session.cached_tokens += record.cached_tokens or 0
            session.output_tokens += tokens.get("completion_tokens", 0)
        elif record.outcome == "ok":
            session.pinned_turns += 1
            session.pinned_input_tokens += tokens.get("prompt_tokens", 0)
            session.pinned_output_tokens += tokens.get("completion_tokens", 0)
        session.cache_breaks += bool(record.cache_break)
        session.problems += went_wrong(record)
    return list(sessions.values())


def mooncake_trace(records: Iterable[Record]) -> Iterator[Object]:
    """One line for each answered request. A turn shares blocks with its parent as far as it extends that prompt."""
    counted = [record for record in records if record.is_generation and record.usage and record.outcome == "ok"]
    counted.sort(key=lambda record: record.started)
    new_ids = itertools.count()
    whole_blocks: dict[str, list[int]] = {}
    for record in counted:
        assert record.usage
        length = max(record.usage["prompt_tokens"], 1)
        shared = whole_blocks.get(record.parent, [])
        if record.cache_break and record.cache_break["reason"] != "replica":
            shared = shared[: (record.cached_tokens or 0) // _BLOCK]
        blocks = shared[: length // _BLOCK]
        blocks += itertools.islice(new_ids, math.ceil(length / _BLOCK) - len(blocks))
        whole_blocks[record.id] = blocks[: length // _BLOCK]
        yield {
            "timestamp": round((record.started - counted[0].started) * 1000),
            "session": record.session,  # under `session_id`, AIPerf would add the earlier turns to the prompt again
            "input_length": length,
            "output_length": max(record.usage["completion_tokens"], 1),
            "hash_ids": blocks,
        }
