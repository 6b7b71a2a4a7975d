"""Deletes chosen exchanges, so that their text cannot be read from the journal's files any more."""

from samestream.journal.database import batches
from samestream.journal.history import deletion_id
from samestream.journal.selection import Selection
from samestream.journal.store import Store


def to_erase(store: Store, selection: Selection, ids: list[str]) -> list[int]:
    """The `seq` of each exchange with these ids, or else in the selection, and of the exchanges that repeat them.

    A deletion marker is erased only together with its response. Otherwise clients could retrieve the response again.
    """
    doomed, spared = set(ids or (record.id for record in store.select(selection, bodies=False))), set()
    seqs = []
    for seq, record in store.numbered(Selection(), bodies=False) if doomed else ():
        if record.id not in spared and not doomed.isdisjoint((record.id, record.replay_of, record.recording)):
            doomed |= {record.id, deletion_id(record.id)}
            seqs.append(seq)
        else:
            spared.add(deletion_id(record.id))
    return seqs


def erase(store: Store, seqs: list[int]) -> None:
    for _, some in batches(seqs, 200):
        with store.database.transaction():
            store.delete(some)
    store.database.rewrite()
