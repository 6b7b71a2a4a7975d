"""A backend's bytes in, repaired deltas out. No I/O, so it also runs on recorded bytes."""

from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, merged
from samestream.dialects.decoder import Expected
from samestream.dialects.dialect import Dialect
from samestream.repairs.normalizer import Normalizer
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Notes


class Pipeline:
    def __init__(self, dialect: Dialect, expected: Expected, rules: TextRules, max_event: int) -> None:
        self.notes = Notes()
        self.decoder = dialect.decoder(expected, self.notes.repairs, max_event)
        self.normalizer = Normalizer(rules, self.notes, dialect.finish_reasons, expected.choices)
        self.producing = False  # the backend has sent output, though it may all be held back
        self.repeating = False  # the last read was one event like that before it
        self.ended = False  # no more bytes are needed
        self.satisfied = False  # at most the usage is

    def feed(self, data: bytes, at: int = 0) -> list[Delta]:
        """`at` is the time of the read."""
        if self.ended:
            return []
        template, normalizer = self.decoder.template, self.normalizer
        delta = template.read(data, at) if template else None
        self.repeating = delta is not None
        if delta:
            deltas = normalizer.feed([delta])
        elif deltas := self.decoder.feed(data):
            for delta in deltas:
                delta.at = at
                self.producing = self.producing or delta.has_output
            deltas = normalizer.feed(deltas)
        self.ended = self.decoder.ended or normalizer.error is not None
        self.satisfied = self.ended or normalizer.settled
        return deltas

    def close(self, lost: ApiError | None = None) -> tuple[list[Delta], Ending]:
        """`lost` says why the bytes stopped, unless they came to their end."""
        decoder, normalizer = self.decoder, self.normalizer
        deltas = [] if normalizer.error else decoder.close(lost is not None)
        sound = len(deltas) == 1 and decoder.done and not (lost or decoder.failure)
        if not (sound and (ending := normalizer.as_it_is(deltas[0]))):
            deltas = normalizer.feed(deltas)
            tails, ending = normalizer.close(decoder.done, decoder.failure, lost)
            deltas += tails
        ending.usage = decoder.usage
        if decoder.spare and ending.finishes:
            last = ending.finishes[-1]
            last.in_chunk = merged(last.in_chunk, decoder.spare)
        return deltas, ending
