"""Exchanges from the journal, ready to be compared."""

import contextlib

from samestream.core.errors import UsageError
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.diff.comparison import comparable
from samestream.journal.selection import Selection
from samestream.journal.store import Store


def _with_origin(store: Store, record: Record) -> Record:
    """An answer from the journal was never sent; the one that it repeats was."""
    if record.recording:
        with contextlib.suppress(UsageError):  # pruned since
            origin = store.find(record.recording)
            record.sent, record.flags, record.advice = origin.sent, origin.flags, origin.advice
    return record


def exchange_to_compare(store: Store, prefix: str) -> Record:
    return _with_origin(store, store.find(prefix))


def run_to_compare(store: Store, label: str) -> list[Record]:
    records = [_with_origin(store, one) for one in store.select(Selection(run=label), bodies=True) if comparable(one)]
    if not records:
        raise UsageError(f"the run `{one_line(label)}` has no chat or completion with its bodies in the journal")
    return records
