"""An answer that comes from the journal."""

import asyncio
import itertools
import time

from samestream.config.packs import Common
from samestream.core import jsonio
from samestream.core.answer import answer_hash, gather
from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending
from samestream.core.record import Record
from samestream.dialects.decoder import Expected
from samestream.dialects.openai_decoder import OpenAIDecoder
from samestream.exchange.source import Source


def choices_of(record: Record, common: Common) -> list[Delta]:
    """A record's gathered answer, read back from its `response`."""
    if not record.response:
        return []
    count = len(record.response.get("choices") or ())
    decoder = OpenAIDecoder(Expected(True, False, "", count), common, set(), 0)
    choices = decoder.feed(jsonio.dumps(record.response)) + decoder.close(lost=False)
    for choice in choices:
        for index, call in enumerate(choice.calls or ()):
            call.index, call.id = index, call.id or f"call_{record.id}_{index}"
    return choices


def _deltas(record: Record, common: Common) -> list[Delta]:
    """The recorded chunks, unless there are none or someone has edited the answer in an export."""
    choices = choices_of(record, common)
    if record.deltas and answer_hash(gather(record.deltas)) == answer_hash(choices):
        return record.deltas
    finishes = [Delta(choice.index, finish=choice.finish or "stop") for choice in choices if record.outcome == "ok"]
    for choice in choices:
        choice.finish, choice.in_delta = None, {key: value for key, value in (choice.in_delta or {}).items() if value}
    return [choice for choice in choices if choice.has_output] + finishes


class Recording(Source):
    def __init__(self, record: Record, common: Common, paced: bool = False) -> None:
        super().__init__()
        self._record = record
        deltas = _deltas(record, common)
        self._ending = Ending([delta for delta in deltas if delta.finish], record.usage)
        if record.outcome != "ok" or not self._ending.finishes:
            failure = record.error or {"status": 502, "message": f"the recording {record.id} has no answer"}
            self._ending = Ending(error=ApiError.from_json(failure))
        output = [delta for delta in deltas if not delta.finish]
        self._timer: asyncio.TimerHandle | None = None
        self.dispatched = time.monotonic()
        if paced:
            self._reads = ((at / 1000, list(group)) for at, group in itertools.groupby(output, lambda delta: delta.at))
            self._play([])
        else:
            self.deltas, self.ending, self.first_output = output, self._ending, self.dispatched if output else None

    def introduce(self, record: Record) -> None:
        played = self._record
        record.source, record.recording = "journal", played.id
        record.backend, record.dialect, record.truncated = played.backend, played.dialect, played.truncated
        record.injected, record.ignored = played.injected, played.ignored

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _play(self, deltas: list[Delta] | None) -> None:
        if deltas is None:
            self.ending = self._ending
            self._changed()
            return
        if deltas:
            self._publish(deltas)
        at, following = next(self._reads, (self._record.timings.get("total", 0), None))
        delay = (self.dispatched or 0) + at - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(max(delay, 0), self._play, following)
