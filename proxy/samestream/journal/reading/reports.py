"""What `log` makes of many exchanges: sums of usage."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store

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
