"""The page that compares shadow copies with the live answers."""

import itertools
from typing import NamedTuple
from urllib.parse import urlencode

from samestream.config.packs import Packs
from samestream.config.schema import SHADOW_RUN
from samestream.core.record import Record
from samestream.diff.comparison import Comparison, comparable, compare
from samestream.journal.reading.lookup import original_of
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store

_PAGE = 200


class ShadowRun(NamedTuple):
    """One page of a backend's copies."""

    backend: str
    total: int
    comparisons: list[Comparison]
    uncompared: list[Record]  # the journal lacks the text of the copy or of its original
    older: str  # the address of the next page, if there is one


def shadow_runs(store: Store, packs: Packs, only: str | None, upto: int) -> list[ShadowRun]:
    return [_page_of(store, packs, run, upto) for run in store.runs(SHADOW_RUN) if only in (None, run)]


def _page_of(store: Store, packs: Packs, run: str, upto: int) -> ShadowRun:
    selection = Selection(run=run)
    copies = store.numbered(selection, True, newest_first=True, upto=upto)
    comparisons = []
    uncompared = []
    for _, copy in itertools.islice(copies, _PAGE):
        if comparable(copy) and copy.outcome != "cancelled" and (original := original_of(store, copy)):
            comparisons.append(compare(original, copy, packs))
        else:
            uncompared.append(copy.without_bodies())
    following = next(copies, None)
    older = "/shadow?" + urlencode({"run": run, "upto": following[0]}) if following else ""
    total = store.count(selection, 0, store.last_seq())
    return ShadowRun(run.removeprefix(SHADOW_RUN), total, comparisons, uncompared, older)
