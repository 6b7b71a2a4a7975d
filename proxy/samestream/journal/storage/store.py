"""Reading and writing records. Synchronous; one store serves one thread at a time."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.core.text import one_line
from samestream.journal.database import FORMAT, SIZES, Database, Unavailable, batches, rows_of
from samestream.journal.selection import Selection, column_text, exchange_id_in, tags_of
from samestream.journal.sessions.cache_breaks import Prompt, cache_break
from samestream.journal.sessions.turn_keys import TurnKey
from samestream.journal.sessions.turns import Links, StoredTurn, find_parents, find_turns, links_of
from samestream.journal.storage.packing import Packed, Packer

_PAGE = 200
_ROWS = 32  # per statement; SQLite keeps a prepared statement for each row count
_LAST = 2**62
_IS_PINNED = "EXISTS (SELECT 1 FROM pins WHERE pins.seq = details.seq)"


def _columns(packed: Packed) -> tuple[Any, ...]:
    record = packed.record
    searched = record.model, record.run, tags_of(record), record.answer_hash
    joined = "".join(searched)
    return (
        *(record.id, record.started, record.fingerprint, record.outcome, record.source),
        *(searched if column_text(joined) is joined else map(column_text, searched)),
        int(packed.imported),
        len(packed.summary) + len(packed.body or b""),
        FORMAT,
        int(record.outdated),
        "" if record.session == record.id else column_text(record.session),
    )


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.packer = Packer()
        self._run = database.run

    def close(self) -> None:
        self.database.close()

    def check_writable(self) -> None:
        try:
            with self.database.transaction():
                self._run("UPDATE meta SET value = value WHERE name = 'secret'")
        except Unavailable as error:
            self.close()
            raise UsageError(f"the journal at {self.database.where} cannot be written: {error}") from None

    def secret(self) -> bytes:
        """The HMAC key for hashing callers' credentials. The journal stores the key, so that all proxies share it."""
        return bytes.fromhex(self._run("SELECT value FROM meta WHERE name = 'secret'")[0][0])

    def write(self, batch: Sequence[Packed], expired: float = 0) -> int:
        """Commits the records that are not there yet, and returns how many those were.

        The first pin of a key wins, unless it was made before `expired`.
        """
        with self.database.transaction():
            return sum(self._write(list(batch[at : at + _ROWS]), expired) for at in range(0, len(batch), _ROWS))

    def _write(self, batch: list[Packed], expired: float) -> int:
        """Each statement covers the whole batch, because a statement costs a round trip or a release of the GIL."""
        if not (batch := self._without_orphans(batch)):
            return 0
        self._mark_drift([packed for packed in batch if packed.record.answer_hash and not packed.imported])
        self._link([packed for packed in batch if not packed.imported])
        seqs = dict(
            self._run(
                "INSERT INTO exchanges"
                " (id, started, fingerprint, outcome, source, model, run, tags, answer, imported, size,"
                " format, outdated, session)"
                f" VALUES {rows_of(14, len(batch))} ON CONFLICT (id) DO NOTHING RETURNING id, seq",
                list(itertools.chain.from_iterable(map(_columns, batch))),
            )
        )
        fresh = [(seq, packed) for packed in batch if (seq := seqs.pop(packed.record.id, None))]
        ids = self._share([packed for _, packed in fresh if packed.parts])
        details: list[Any] = []
        for seq, packed in fresh:
            parts = self.packer.pack_ids([ids[digest] for digest in packed.parts]) if packed.parts else b"[]"
            details += seq, packed.summary, parts, packed.body
            if packed.record.pinned:
                self._run(
                    "INSERT INTO pins VALUES (?,?,?) ON CONFLICT (key)"
                    " DO UPDATE SET seq = excluded.seq, created = excluded.created WHERE pins.created < ?",
                    (packed.record.pin_key, seq, packed.record.started, expired),
                )
        if fresh:
            self._run(f"INSERT INTO details VALUES {rows_of(4, len(fresh))}", details)
            self._add_turns([(seq, packed.links) for seq, packed in fresh])
        return len(fresh)

    def _link(self, batch: list[Packed]) -> None:
        """Gives each later turn its parent, its session, and the reason for any cache break."""
        later = [(packed, packed.links) for packed in batch if packed.links and packed.links.last_turn]
        parents = find_parents(self.database, [links for _, links in later]) if later else []
        for (packed, links), parent in zip(later, parents, strict=True):
            if parent:
                record = packed.record
                record.parent = parent.id
                record.session = record.session or parent.session or parent.id
                if links.prompt and parent.prompt:
                    record.cache_break = cache_break(links.prompt, Prompt.from_bytes(parent.prompt))
                packed.summary = self.packer.summary(record)

    def _add_turns(self, fresh: Sequence[tuple[int, Links | None]]) -> None:
        rows = [
            (
                seq,
                choice,
                turn.key.joined,
                column_text(turn.model),
                self.packer.pack_thought(turn),
                links.prompt and links.prompt.to_bytes(),
            )
            for seq, links in fresh
            if links
            for choice, turn in enumerate(links.turns)
        ]
        for _, some in batches(rows, _ROWS):
            self._run(f"INSERT INTO turns VALUES {rows_of(6, len(some))}", list(itertools.chain(*some)))

    def replace_turns(self, seq: int, record: Record) -> None:
        """Gives an exchange's turns today's keys. Call this in a transaction."""
        old = self._run("DELETE FROM turns WHERE seq = ? RETURNING thought", (seq,))
        if old and (links := links_of(record, record)):
            # The thought of a redacted exchange was never kept.
            turns = (
                links.turns
                if any(thought for (thought,) in old)
                else [StoredTurn(turn.key, "") for turn in links.turns]
            )
            self._add_turns([(seq, links._replace(turns=turns))])

    def _without_orphans(self, batch: list[Packed]) -> list[Packed]:
        """Leaves out each shadow copy or replay whose original was erased meanwhile, because it holds the same text."""
        originals = [packed.record.replay_of for packed in batch if packed.record.replay_of and not packed.imported]
        if not originals:
            return batch
        query = f"SELECT id FROM exchanges WHERE id IN {rows_of(len(originals), 1)}"
        present = {one for (one,) in self._run(query, originals)} | {packed.record.id for packed in batch}
        return [packed for packed in batch if packed.imported or packed.record.replay_of in ("", *present)]

    def _mark_drift(self, batch: list[Packed]) -> None:
        if not batch:
            return
        keys = [(packed.record.fingerprint, packed.record.answer_hash.partition(":")[0] + ":%") for packed in batch]
        rows = self._run(
            f"WITH asked (request, weights) AS (VALUES {rows_of(2, len(keys))})"
            " SELECT request, weights, id, answer FROM asked JOIN exchanges ON seq = (SELECT seq FROM exchanges"
            " WHERE fingerprint = request AND source = 'live' AND answer LIKE weights ORDER BY seq DESC LIMIT 1)",
            list(itertools.chain.from_iterable(keys)),
        )
        latest = {tuple(row[:2]): row[2:] for row in rows}
        for key, packed in zip(keys, batch, strict=True):
            record = packed.record
            earlier = latest.get(key)
            if earlier and earlier[1] != record.answer_hash:
                record.flags = sorted({*record.flags, Flag.drift})
                record.drifted_from = earlier[0]
                packed.summary = self.packer.summary(record)
            latest[key] = record.id, record.answer_hash

    def _share(self, batch: list[Packed]) -> dict[bytes, int]:
        """Stores the parts that are new and counts the uses of all. Returns their ids."""
        if not batch:
            return {}
        uses: Counter[bytes] = Counter()
        data: dict[bytes, bytes] = {}
        for packed in batch:
            uses.update(packed.parts.keys())
            data |= packed.parts
        ids = {}
        for _, rows in batches(uses.items()):
            for part_id, digest, total in self._run(
                f"INSERT INTO parts (hash, uses) VALUES {rows_of(2, len(rows))}"
                " ON CONFLICT (hash) DO UPDATE SET uses = parts.uses + excluded.uses RETURNING id, hash, uses",
                list(itertools.chain.from_iterable(rows)),
            ):
                ids[digest] = part_id
                if total == uses[digest]:
                    self._run("INSERT INTO part_data VALUES (?,?)", (part_id, self.packer.compress(data[digest])))
        return ids

    def delete(self, seqs: list[int]) -> None:
        """Deletes exchanges, and the parts that no other exchange uses. Call this in a transaction."""
        run = self._run
        marks = ",".join("?" * len(seqs))
        run(f"DELETE FROM pins WHERE seq IN ({marks})", seqs)
        sizes = run(f"DELETE FROM turns WHERE seq IN ({marks}) RETURNING {SIZES['turns']}", seqs)
        sizes += run(f"DELETE FROM exchanges WHERE seq IN ({marks}) RETURNING {SIZES['exchanges']}", seqs)
        sizes += self._release(run(f"DELETE FROM details WHERE seq IN ({marks}) RETURNING parts", seqs))
        freed = sum(size for (size,) in sizes)
        run("UPDATE meta SET value = CAST(CAST(value AS BIGINT) + ? AS TEXT) WHERE name = 'freed'", (freed,))

    def replace(self, seq: int, record: Record, bodies: bool) -> None:
        """Stores a changed record in place. Without `bodies`, those stay as they are. Call this in a transaction."""
        if bodies:
            old_parts = self._run("SELECT parts FROM details WHERE seq = ?", (seq,))
            packed = self.packer.pack(record)
            ids = self._share([packed])
            parts = self.packer.pack_ids([ids[digest] for digest in packed.parts])
            self._run("UPDATE details SET parts = ?, body = ? WHERE seq = ?", (parts, packed.body, seq))
            self._release(old_parts)
        self._run("UPDATE details SET summary = ? WHERE seq = ?", (self.packer.summary(record), seq))
        values = (record.fingerprint, int(record.outdated), column_text(tags_of(record)), seq)
        self._run("UPDATE exchanges SET fingerprint = ?, outdated = ?, tags = ? WHERE seq = ?", values)
        if record.pinned:  # if two requests have become the same, the first pin wins
            key = record.pin_key
            if self._run("SELECT 1 FROM pins WHERE key = ? AND seq <> ?", (key, seq)):
                self._run("DELETE FROM pins WHERE seq = ?", (seq,))
            else:
                self._run("UPDATE pins SET key = ? WHERE seq = ?", (key, seq))

    def _release(self, rows: list[tuple[bytes]]) -> list[tuple[int]]:
        """Takes one use off each part in these rows of `details`. Returns the sizes of those that it deleted."""
        run = self._run
        released = Counter(part_id for (packed,) in rows for part_id in self.packer.unpack_ids(packed))
        for count, group in itertools.groupby(released.most_common(), lambda pair: pair[1]):
            for marks, ids in batches(part_id for part_id, _ in group):
                run(f"UPDATE parts SET uses = uses - ? WHERE id IN ({marks})", (count, *ids))
        sizes = []
        for marks, ids in batches(released):
            unused = f"FROM parts WHERE uses <= 0 AND id IN ({marks})"
            sizes += run(f"DELETE FROM part_data WHERE id IN (SELECT id {unused}) RETURNING {SIZES['part_data']}", ids)
            run(f"DELETE {unused}", ids)
        return sizes

    def last_seq(self) -> int:
        return int(self._run("SELECT COALESCE(MAX(seq), 0) FROM exchanges")[0][0])

    def select(self, selection: Selection, bodies: bool, **span: Any) -> Iterator[Record]:
        return (record for _, record in self.numbered(selection, bodies, **span))

    def numbered(
        self, selection: Selection, bodies: bool, newest_first: bool = False, after: int = 0, upto: int = _LAST
    ) -> Iterator[tuple[int, Record]]:
        """In the order of commits. Reads a page at a time, so that memory stays flat and no lock is held long."""
        condition, values = selection.sql(self.database.like_in_any_case)
        order = "DESC" if newest_first else "ASC"
        query = (
            f"SELECT seq FROM exchanges WHERE seq > ? AND seq <= ? AND {condition} ORDER BY seq {order} LIMIT {_PAGE}"
        )
        while seqs := self._run(query, (after, upto, *values)):
            for (seq,) in seqs:
                record = self.load(seq, bodies or selection.text is not None)
                if record and selection.matches_beyond_sql(record):
                    yield seq, record
            if len(seqs) < _PAGE:
                return
            after, upto = (after, seqs[-1][0] - 1) if newest_first else (seqs[-1][0], upto)

    def count(self, selection: Selection, after: int, upto: int) -> int:
        """Counts the matching exchanges, ignoring the key and text filters."""
        condition, values = selection.sql(self.database.like_in_any_case)
        query = f"SELECT COUNT(*) FROM exchanges WHERE seq > ? AND seq <= ? AND {condition}"
        return int(self._run(query, (after, upto, *values))[0][0])

    def find(self, prefix: str) -> Record:
        """The exchange with this id or unique id prefix. A response id such as `chatcmpl-…` works too."""
        wanted = exchange_id_in(prefix)
        rows = self._run("SELECT seq, id FROM exchanges WHERE id >= ? ORDER BY id LIMIT 2", (wanted,))
        rows = [row for row in rows if wanted and row[1].startswith(wanted)]
        if len(rows) > 1 and rows[0][1] != wanted:
            raise UsageError(f"several exchanges have an id that starts with `{one_line(prefix)}`; give more of it")
        if record := rows and self.load(rows[0][0], bodies=True):
            return record
        raise UsageError(f"no exchange in {self.database.where} has the id `{one_line(prefix)}`")

    def load(self, seq: int, bodies: bool) -> Record | None:
        if not bodies:
            rows = self._run(f"SELECT summary, {_IS_PINNED} FROM details WHERE seq = ?", (seq,))
            return self.packer.unpack(*rows[0]) if rows else None
        with self.database.transaction(writing=False):  # so that pruning cannot delete the parts meanwhile
            return self.load_whole(seq)

    def load_whole(self, seq: int) -> Record | None:
        """Call this in a transaction."""
        stored = self.load_json(seq)
        return Record.from_json(stored) if stored else None

    def load_json(self, seq: int) -> Object | None:
        query = f"SELECT summary, {_IS_PINNED}, body, parts FROM details WHERE seq = ?"
        for summary, is_pinned, body, packed_ids in self._run(query, (seq,)):
            ids = self.packer.unpack_ids(packed_ids)
            data: dict[int, Any] = {}
            for marks, some in batches(ids):
                data.update(self._run(f"SELECT id, data FROM part_data WHERE id IN ({marks})", some))
            return self.packer.unpack_json(summary, is_pinned, body, [data[part_id] for part_id in ids])
        return None

    def exchange(self, exchange_id: str, requests: bool) -> Record | None:
        """The exchange with exactly this id, with its answer. `requests` also loads its requests, which is slower."""
        query = "SELECT seq, summary, body FROM exchanges JOIN details USING (seq) WHERE id = ?"
        for seq, summary, body in self._run(query, (column_text(exchange_id),)):
            return self.load(seq, bodies=True) if requests else self.packer.unpack(summary, False, body)
        return None

    def seq_of(self, exchange_id: str) -> int:
        rows = self._run("SELECT seq FROM exchanges WHERE id = ?", (column_text(exchange_id),))
        return int(rows[0][0]) if rows else 0

    def pinned(self, key: str, expired: float) -> tuple[bytes, bytes] | None:
        """The summary and the body of the pinned exchange, still packed."""
        query = "SELECT summary, body FROM pins JOIN details USING (seq) WHERE key = ? AND created >= ?"
        return next(iter(self._run(query, (key, expired))), None)

    def unpin(self, key: str) -> bool:
        with self.database.transaction():
            return bool(self._run("DELETE FROM pins WHERE key = ? RETURNING seq", (key,)))

    def outcomes(self, fingerprint: str) -> list[int]:
        """The `seq` of each live outcome of a request, in order.

        If there is none, returns the first successful answer from the journal.
        """
        query = "SELECT seq FROM exchanges WHERE fingerprint = ? AND source = ? AND outcome"
        rows = self._run(f"{query} <> 'cancelled' ORDER BY seq", (fingerprint, "live"))
        return [seq for (seq,) in rows or self._run(f"{query} = 'ok' ORDER BY seq LIMIT 1", (fingerprint, "journal"))]

    def turns(self, keys: Collection[str]) -> dict[str, StoredTurn]:
        found = find_turns(self.database, keys)
        return {
            wanted: StoredTurn(TurnKey.read(one.key), one.model, *self.packer.unpack_thought(one.thought))
            for wanted, one in found.items()
        }

    def models(self) -> list[str]:
        return [name for (name,) in self._run("SELECT DISTINCT model FROM exchanges WHERE outcome = 'ok'") if name]

    def runs(self, start: str) -> list[str]:
        """The labels that begin with this text."""
        query = "SELECT DISTINCT run FROM exchanges WHERE substr(run, 1, ?) = ? ORDER BY run"
        return [run for (run,) in self._run(query, (len(start), start))]
