"""Reading and writing records. Synchronous; one store serves one thread at a time."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

from samestream.core.errors import UsageError
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.journal.database import Database, Unavailable
from samestream.journal.packing import Packed, Packer
from samestream.journal.selection import Selection, column_text, tags_of
from samestream.journal.sqlite import Sqlite

_PAGE = 200
Item = TypeVar("Item")


def _batches(items: Iterable[Item], size: int = 1000) -> Iterator[tuple[str, list[Item]]]:
    """Lists short enough for one statement, each with its placeholders."""
    source = iter(items)
    while batch := list(itertools.islice(source, size)):
        yield ",".join("?" * len(batch)), batch


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.packer = Packer()
        self._run = database.run

    @classmethod
    def open(cls, where: str, create: bool = False) -> Self:
        if "://" in where:
            raise UsageError("a journal is a path, or off")
        return cls(Sqlite(where, create))

    def close(self) -> None:
        self.database.close()

    def check_writable(self) -> None:
        try:
            with self.database.transaction():
                self._run("UPDATE meta SET value = value")
        except Unavailable as error:
            self.close()
            raise UsageError(f"the journal at {self.database.where} cannot be written: {error}") from None

    def write(self, batch: Sequence[Packed]) -> int:
        """Commits the records that are not there yet, and returns how many those were."""
        with self.database.transaction():
            fresh = [(seq, packed) for packed in batch if (seq := self._insert(packed))]
            ids = self._share([packed for _, packed in fresh])
            for seq, packed in fresh:
                parts = self.packer.pack_ids([ids[digest] for digest in packed.parts])
                self._run("INSERT INTO details VALUES (?,?,?,?)", (seq, packed.summary, parts, packed.body))
        return len(fresh)

    def _insert(self, packed: Packed) -> int | None:
        record = packed.record
        rows = self._run(
            "INSERT INTO exchanges"
            " (id, started, fingerprint, outcome, source, model, run, tags, answer, imported, size)"
            " VALUES (?,?,?,?,?,?,?,?,?,?,?) ON CONFLICT (id) DO NOTHING RETURNING seq",
            (
                *(record.id, record.started, record.fingerprint, record.outcome, record.source),
                *(column_text(record.model), column_text(record.run), tags_of(record), "", 0),
                len(packed.summary) + len(packed.body or b""),
            ),
        )
        return int(rows[0][0]) if rows else None

    def _share(self, batch: list[Packed]) -> dict[bytes, int]:
        """Stores the parts that are new and counts the uses of all. Returns their ids."""
        uses = Counter(digest for packed in batch for digest in packed.parts)
        data = {digest: part for packed in batch for digest, part in packed.parts.items()}
        ids = {}
        for _, digests in _batches(uses):
            for part_id, digest, total in self._run(
                f"INSERT INTO parts (hash, uses) VALUES {','.join(['(?,?)'] * len(digests))}"
                " ON CONFLICT (hash) DO UPDATE SET uses = parts.uses + excluded.uses RETURNING id, hash, uses",
                [value for one in digests for value in (one, uses[one])],
            ):
                ids[digest] = part_id
                if total == uses[digest]:
                    self._run("INSERT INTO part_data VALUES (?,?)", (part_id, self.packer.compress(data[digest])))
        return ids

    def select(self, selection: Selection, bodies: bool, newest_first: bool = False) -> Iterator[Record]:
        """Reads a page at a time, so that memory stays flat and no lock is held for long."""
        condition, values = selection.sql()
        beyond, order, last = ("<", "DESC", 2**62) if newest_first else (">", "ASC", 0)
        while seqs := self._run(
            f"SELECT seq FROM exchanges WHERE seq {beyond} ? AND {condition} ORDER BY seq {order} LIMIT {_PAGE}",
            (last, *values),
        ):
            for (seq,) in seqs:
                if record := self.load(seq, bodies):
                    yield record
            if len(seqs) < _PAGE:
                return
            last = seqs[-1][0]

    def find(self, prefix: str) -> Record:
        """The exchange with this id, or with the only id that starts so. An answer's own id will do too."""
        wanted = column_text(prefix).removeprefix("chatcmpl-").removeprefix("cmpl-")
        rows = self._run("SELECT seq, id FROM exchanges WHERE id >= ? ORDER BY id LIMIT 2", (wanted,))
        rows = [row for row in rows if wanted and row[1].startswith(wanted)]
        if len(rows) > 1 and rows[0][1] != wanted:
            raise UsageError(f"several exchanges have an id that starts with `{one_line(prefix)}`; give more of it")
        if record := rows and self.load(rows[0][0], bodies=True):
            return record
        raise UsageError(f"no exchange in {self.database.where} has the id `{one_line(prefix)}`")

    def load(self, seq: int, bodies: bool) -> Record | None:
        if not bodies:
            rows = self._run("SELECT summary FROM details WHERE seq = ?", (seq,))
            return self.packer.unpack(rows[0][0]) if rows else None
        with self.database.transaction(writing=False):  # or pruning could take its parts away meanwhile
            for summary, packed_ids, body in self._run(
                "SELECT summary, parts, body FROM details WHERE seq = ?", (seq,)
            ):
                ids = self.packer.unpack_ids(packed_ids)
                data: dict[int, Any] = {}
                for marks, some in _batches(ids):
                    data.update(self._run(f"SELECT id, data FROM part_data WHERE id IN ({marks})", some))
                return self.packer.unpack(summary, body, [data[part_id] for part_id in ids])
        return None

    def prune(self, before: float | None, max_size: int | None) -> int:
        """Deletes one page of what retention no longer keeps. Returns how many; call it until that is none."""
        spare = "imported = 0 AND NOT EXISTS (SELECT 1 FROM pins WHERE pins.seq = exchanges.seq)"
        with self.database.transaction():
            query = f"SELECT seq FROM exchanges WHERE started < ? AND {spare} ORDER BY started LIMIT ?"
            rows = self._run(query, (before, _PAGE)) if before else []
            if not rows and max_size and (excess := (size := self.database.size()) - max_size) > 0:
                # In proportion, so that a few huge exchanges do not take a page of others with them.
                count = self._run("SELECT (SELECT MAX(seq) FROM exchanges) - (SELECT MIN(seq) FROM exchanges)")[0][0]
                rows = self._run(query, (float("inf"), min(_PAGE, 1 + (count or 0) * excess // size // 4)))
            if rows:
                self._delete([seq for (seq,) in rows])
        return len(rows)

    def _delete(self, seqs: list[int]) -> None:
        marks = ",".join("?" * len(seqs))
        self._run(f"DELETE FROM exchanges WHERE seq IN ({marks})", seqs)
        rows = self._run(f"DELETE FROM details WHERE seq IN ({marks}) RETURNING parts", seqs)
        released = Counter(part_id for (packed,) in rows for part_id in self.packer.unpack_ids(packed))
        for count, group in itertools.groupby(released.most_common(), lambda pair: pair[1]):
            for marks, ids in _batches(part_id for part_id, _ in group):
                self._run(f"UPDATE parts SET uses = uses - ? WHERE id IN ({marks})", (count, *ids))
        for marks, ids in _batches(released):
            unused = self._run(f"DELETE FROM parts WHERE uses <= 0 AND id IN ({marks}) RETURNING id", ids)
            for marks, ids in _batches(part_id for (part_id,) in unused):
                self._run(f"DELETE FROM part_data WHERE id IN ({marks})", ids)
