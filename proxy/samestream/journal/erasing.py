"""Deletes chosen exchanges, so that their text cannot be read from the journal's files any more."""

from samestream.journal.database import batches
from samestream.journal.selection import Selection
from samestream.journal.store import Store


def to_erase(store: Store, selection: Selection, ids: list[str]) -> list[int]:
    """Those with these ids, or else the selected ones. Their replays and shadow copies go too."""
    doomed = set(ids or (record.id for record in store.select(selection, bodies=False)))
    seqs = []
    for seq, record in store.numbered(Selection(), bodies=False) if doomed else ():
        if record.id in doomed or record.replay_of in doomed:
            doomed.add(record.id)
            seqs.append(seq)
    return seqs


def erase(store: Store, seqs: list[int]) -> None:
    for _, some in batches(seqs, 200):
        with store.database.transaction():
            store.delete(some)
    store.database.rewrite()
