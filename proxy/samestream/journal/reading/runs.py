"""A run that goes on: the nth equal request gets the nth answer that the run has already recorded."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

from samestream.config.schema import BackendConfig
from samestream.core.errors import UsageError, unavailable
from samestream.core.jsonio import dumps
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.journal.database import Unavailable, describe
from samestream.journal.privacy import REDACTED
from samestream.journal.reading.reader import Reader
from samestream.journal.selection import Selection, column_text
from samestream.journal.storage.store import Store


class Run:
    """Only the reader's thread marks answers as used, which also keeps equal requests in order."""

    def __init__(self, reader: Reader, labels: Sequence[str], first: int, last: int) -> None:
        """The answers from earlier starts have a `seq` from `first` to `last`."""
        self.labels = labels
        self.counts: Counter[str] = Counter()  # of this start's exchanges: new, resumed and failed
        self._reader = reader
        self._first = first
        self._last = last
        self._used = bytearray(max(last - first + 1, 0))

    @classmethod
    async def open(cls, reader: Reader, labels: Sequence[str], backends: Mapping[str, BackendConfig] | None) -> Self:
        """Raises UsageError if the recorded answers came from other backends than these."""

        def span(store: Store) -> tuple[int, int]:
            seqs = []
            for label in labels:
                answers = Selection(run=label, outcome="ok", source="live")
                for newest_first in (False, True):
                    if found := next(store.numbered(answers, False, newest_first), None):
                        seqs.append(found[0])
                        if newest_first and backends is not None:
                            _require_same_backend(found[1], backends)
            return (min(seqs), max(seqs)) if seqs else (1, 0)

        return cls(reader, labels, *await reader.read(span))

    async def next_answer(self, label: str, fingerprint: str) -> Record | None:
        if not self._used or label not in self.labels:
            return None
        try:
            return await self._reader.read(lambda store: self._next(store, label, fingerprint))
        except Unavailable as error:
            raise unavailable(f"the journal cannot be read: {error}", "journal_unavailable") from None

    def _next(self, store: Store, label: str, fingerprint: str) -> Record | None:
        rows = store.database.run(
            "SELECT seq, id FROM exchanges WHERE fingerprint = ? AND source = 'live' AND seq BETWEEN ? AND ?"
            " AND outcome = 'ok' AND run = ? ORDER BY seq",
            (fingerprint, self._first, self._last, column_text(label)),
        )
        for seq, exchange_id in rows:
            if not self._used[seq - self._first]:
                self._used[seq - self._first] = True
                record = store.exchange(exchange_id, requests=False)
                if record and _is_whole(record):
                    return record
        return None

    def note(self, record: Record) -> None:
        is_probe = record.request is None  # such as lm-eval's look at /tokenizer_info
        if record.outcome != "cancelled" and not is_probe:
            self.counts["failed" if record.error else "resumed" if record.recording else "new"] += 1

    def summary(self) -> str:
        counts = self.counts
        return f"{counts['new']:,} new answers, {counts['resumed']:,} resumed, {counts['failed']:,} failed"


def _is_whole(record: Record) -> bool:
    return REDACTED.encode() not in dumps(record.response) if record.response else bool(record.raw)


def _require_same_backend(record: Record, backends: Mapping[str, BackendConfig]) -> None:
    def has_replica(config: BackendConfig) -> bool:
        # Discovered and hosted replicas get their addresses later.
        urls = [describe(url) for url in config.url if url.startswith("http")]
        return (
            len(urls) < len(config.url)
            or not record.replica
            or any(f"{url}/".startswith(f"{record.replica}/") for url in urls)
        )

    if any(has_replica(one) and one.revision == record.revision for one in backends.values()):
        return
    origin = record.replica + (f" with the revision `{record.revision}`" if record.revision else "")
    raise UsageError(
        f"the run `{one_line(record.run)}` has answers from {one_line(origin)}, which is not the backend now. "
        "Choose another label or, if the model is the same, add --same-model."
    )
