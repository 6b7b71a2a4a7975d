"""A backend's bytes in, repaired deltas out. No I/O, so it also runs on recorded bytes."""

from operator import attrgetter

from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, merged
from samestream.dialects.decoder import Expected
from samestream.dialects.dialect import Dialect
from samestream.repairs.normalizer import Normalizer
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Notes

_HAS_OUTPUT = attrgetter("has_output")


class Pipeline:
    def __init__(self, dialect: Dialect, expected: Expected, rules: TextRules, max_event: int) -> None:
        self.notes = Notes()
        self.decoder = dialect.decoder(expected, self.notes.repairs, max_event)
        self.normalizer = Normalizer(rules, self.notes, dialect.finish_reasons, expected.choices)
        self.producing = False  # the backend has sent output, though it may all be held back
        self.ended = False  # no more bytes are needed

    def feed(self, data: bytes) -> list[Delta]:
        if self.ended:
            return []
        template = self.decoder.template
        if not (template and (delta := template.read(data))):
            deltas = self.decoder.feed(data)
            self.producing = self.producing or any(map(_HAS_OUTPUT, deltas))
            deltas = self.normalizer.feed(deltas) if deltas else deltas
        elif delta.content and (choice := self.normalizer.choices[delta.index]).steady:  # as for most tokens
            deltas = [delta] if choice.feed_text(delta) else []
            if not choice.progress.cut:
                return deltas
            self.normalizer.end(delta, choice, None)
        else:
            deltas = self.normalizer.feed([delta])
        self.ended = self.decoder.ended or self.normalizer.error is not None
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
