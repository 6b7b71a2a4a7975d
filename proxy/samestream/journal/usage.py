"""Sums of requests and tokens."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from samestream.apis.relayed_usage import usage_in
from samestream.core.record import Record
from samestream.journal.selection import Selection
from samestream.journal.store import Store

GROUPS: dict[str, Callable[[Record], str]] = {
    "key": lambda record: record.key_name,
    "model": lambda record: record.model,
    "day": lambda record: time.strftime("%Y-%m-%d", time.localtime(record.started)),
}


@dataclass
class Usage:
    requests: int = 0
    errors: int = 0
    from_journal: int = 0  # these cost the backend no tokens
    input_tokens: int = 0
    output_tokens: int = 0
    uncounted: int = 0  # answers that the backend gave no counts for, as when a client hangs up


def sum_usage(store: Store, selection: Selection, by: tuple[str, ...]) -> dict[tuple[str, ...], Usage]:
    """Replays and shadow copies are not client requests, so they count only if their run is selected."""
    sums: dict[tuple[str, ...], Usage] = defaultdict(Usage)
    for seq, record in store.numbered(selection, bodies=False, upto=store.last_seq()):
        is_note = not (record.timings or record.model)  # a model list, or the mark of a deleted response
        if is_note or (record.replay_of and not selection.run):
            continue
        group, usage = sums[tuple(GROUPS[name](record) for name in by)], record.usage
        group.requests += 1
        group.errors += record.outcome == "error"
        group.from_journal += record.source == "journal"
        if not (usage or record.sampling) and (whole := store.load(seq, bodies=True)) and whole.raw:
            usage = usage_in(record.path, whole.raw)  # earlier releases stored the usage only in the raw answer
        if usage and record.source == "live":
            group.input_tokens += usage.get("prompt_tokens", 0)
            group.output_tokens += usage.get("completion_tokens", 0)
        elif record.sampling and record.source == "live":
            group.uncounted += record.outcome != "error" or "first_output" in record.timings
    return dict(sorted(sums.items()))
