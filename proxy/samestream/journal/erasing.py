"""Deletes chosen exchanges, so that their text cannot be read from the journal's files any more."""

from samestream.journal.database import batches
from samestream.journal.history import deletion_id
from samestream.journal.selection import Selection
from samestream.journal.store import Store


def to_erase(store: Store, selection: Selection, ids: list[str]) -> dict[int, str]:
    """The exchanges with these ids, or else in the selection, and the exchanges that repeat them, by `seq`."""
    chosen = set(ids or (record.id for record in store.select(selection, bodies=False)))
    return _with_repeats(store, chosen, after=0)


def _with_repeats(store: Store, ids: set[str], after: int) -> dict[int, str]:
    """A deletion marker is erased only together with its response. Otherwise clients could retrieve it again."""
    doomed = set(ids)
    spared = set()
    found = {}
    for seq, record in store.numbered(Selection(), bodies=False, after=after) if doomed else ():
        if record.id not in spared and not doomed.isdisjoint((record.id, record.replay_of, record.recording)):
            doomed |= {record.id, deletion_id(record.id)}
            found[seq] = record.id
        else:
            spared.add(deletion_id(record.id))
    return found


def erase(store: Store, exchanges: dict[int, str]) -> int:
    """Also erases the repeats that were written since `exchanges` were chosen. Returns how many it erased in all."""
    count = 0
    while exchanges:
        for _, some in batches(exchanges, 200):
            with store.database.transaction():
                store.delete(some)
        count += len(exchanges)
        exchanges = _with_repeats(store, set(exchanges.values()), after=max(exchanges))
    store.database.rewrite()
    return count
