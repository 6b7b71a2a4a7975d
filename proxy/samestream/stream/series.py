"""Joins the answers to several requests, one for each choice, into one answer."""

from samestream.core.events import Ending, usage_of
from samestream.core.record import Raw
from samestream.repairs.stage import Notes


class Series:
    """Holds every answer except the latest."""

    def __init__(self, n: int) -> None:
        self.endings: list[Ending] = []
        self.notes = Notes()
        self._n = n
        self._raws: list[Raw] = []

    @property
    def size(self) -> int:
        return sum(len(piece) for raw in self._raws for piece in raw.pieces)

    def add(self, ending: Ending, raw: Raw, notes: Notes) -> None:
        self.endings.append(ending)
        self._raws.append(raw)
        self.notes.repairs |= notes.repairs
        self.notes.flags |= notes.flags

    def ending(self, last: Ending) -> Ending:
        """Each prompt's tokens count once, as they do on a server that takes `n`."""
        endings = [*self.endings, last]
        if last.error or len(endings) == 1:
            return last
        whole = Ending([finish for one in endings for finish in one.finishes])
        if len(usages := [one.usage for one in endings if one.usage]) == len(endings):
            prompt = sum(usage["prompt_tokens"] for usage in usages[:: self._n])
            completion = sum(usage["completion_tokens"] for usage in usages)
            whole.usage = usage_of(prompt, completion)
        return whole

    def raw(self, last: Raw | None) -> Raw | None:
        return Raw.joined([*self._raws, last] if last else self._raws) if self._raws else last
