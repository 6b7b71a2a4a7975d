"""Exchanges from the journal, ready to be compared."""

import contextlib
from collections.abc import Sequence

from samestream.core.errors import UsageError
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.diff.comparison import comparable
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store


def _with_origin(store: Store, record: Record) -> Record:
    """Fills in `sent`, flags and advice from the recording, because a journal hit never reached a backend."""
    if record.recording:
        with contextlib.suppress(UsageError):  # the recording has been pruned
            origin = store.find(record.recording)
            record.sent = origin.sent
            record.answered_by = origin.answered_by
            record.flags = origin.flags
            record.advice = origin.advice
    return record


def is_resumed(store: Store, record: Record) -> bool:
    """Whether it only repeats an answer of its own run, which was started again."""
    original = store.load(store.seq_of(record.recording), bodies=False) if record.recording and record.run else None
    return bool(original and original.run == record.run and not original.pinned)


def _run(store: Store, label: str) -> list[Record]:
    """Without what an interruption has left: cancelled requests, repeats, and failures that were made good."""
    found = [one for one in store.select(Selection(run=label), bodies=True) if comparable(one)]
    found = [one for one in found if one.outcome != "cancelled" and not is_resumed(store, one)]
    settled = set()
    records = []
    for record in reversed(found):
        if not (record.error and record.fingerprint in settled):
            records.append(_with_origin(store, record))
        if record.fingerprint and (record.outcome == "ok" or record.failure().transient):
            settled.add(record.fingerprint)
    records.reverse()
    if not records:
        raise UsageError(f"the run `{one_line(label)}` has no chat or completion with its bodies in the journal")
    return records


def original_of(store: Store, record: Record) -> Record | None:
    """The exchange that a shadow copy or a replay repeats, if the journal still has it with its bodies."""
    original = store.exchange(record.replay_of, requests=True) if record.replay_of else None
    return _with_origin(store, original) if original and comparable(original) else None


def exchanges_to_compare(store: Store, ids: Sequence[str]) -> list[Record]:
    """The exchanges with these two ids. Given a single id, returns the original exchange and its repeat."""
    records = [_with_origin(store, store.find(one)) for one in ids]
    if len(records) == 2:
        return records
    if not (original := original_of(store, records[0])):
        raise UsageError(f"{records[0].id} repeats no exchange that is in the journal, so give a second id")
    return [original, *records]


def runs_to_compare(store: Store, labels: Sequence[str]) -> list[list[Record]]:
    """The runs with these two labels. Given a single label, returns the run's originals and the run."""
    runs = [_run(store, label) for label in labels]
    if len(runs) == 2:
        return runs
    if not (originals := {one.id: one for record in runs[0] if (one := original_of(store, record))}):
        raise UsageError(f"the run `{one_line(labels[0])}` repeats no exchange in the journal, so name a second run")
    return [list(originals.values()), *runs]
