"""Runs a backend's bytes through the decoder and the repairs.

There is one short cut, for a token: an event that differs from the last only in its text. A pattern reads it, and it
skips the stages if none has anything to do for it. The stages read the skipped text later, to keep their state right.
A property test checks that the short cut and the general path give the same output.
"""

import functools
import re
from collections.abc import Callable, Mapping

from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, Output, TokenKind, merged, usage_of
from samestream.core.jsonio import Object
from samestream.core.memory import FOR_PARSED_BYTE, FOR_TOKEN
from samestream.dialects.decoder import Expected
from samestream.dialects.dialect import Dialect
from samestream.repairs.normalizer import Normalizer
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Notes
from samestream.stream.overlap import Overlap, Received, diverged
from samestream.stream.token_pattern import TokenPattern


@functools.lru_cache(256)
def _any_of(*patterns: str) -> Callable[[str], object]:
    return re.compile("|".join(patterns) or "(?!)").search


def _timed(deltas: list[Delta], at: int) -> list[Delta]:
    for delta in deltas:
        delta.at = at
    return deltas


def _as_if_unbroken(usage: Object | None, given: int) -> Object | None:
    """Counts the `given` answer tokens in a continuation's prompt as completion tokens."""
    if not (usage and given):
        return usage
    return usage_of(max(usage["prompt_tokens"] - given, 0), usage["completion_tokens"] + given)


class Pipeline:
    _kind: TokenKind  # the kind of the tokens that the short cut emits
    _trigger: Callable[[str], object]  # matches text that must go through the stages

    def __init__(
        self,
        dialect: Dialect,
        expected: Expected,
        rules: TextRules,
        max_event: int,
        first_index: int = 0,
        resumable: bool = False,
    ) -> None:
        """`first_index` is added to the backend's choice indexes."""
        self.notes = Notes()
        self.received = Received() if resumable else None
        self.closed = False  # a resumable pipeline stays open after a failure, until `abandon`
        self.lacks_only_usage = False  # the connection broke after every choice had finished
        self.memory = 0
        self._expects_usage = expected.stream and dialect.pack.stream_usage
        self._pack = dialect.pack
        self._first_index = first_index
        self._new_decoder = functools.partial(dialect.decoder, repairs=self.notes.repairs, max_event=max_event)
        self._normalizer = Normalizer(rules, self.notes, dialect.finish_reasons, expected.choices, first_index)
        self._overlap: Overlap | None = None
        self._given_tokens = 0
        self._skipped: list[str] = []
        self._start(expected)

    def _start(self, expected: Expected) -> None:
        self.decoder = self._new_decoder(expected)
        self.producing = False  # the backend has sent output, though it may all be held back
        self.ended = False  # no more bytes are needed
        self.satisfied = False  # no more bytes are needed, except for the usage
        self._pattern: TokenPattern | None = None
        self._room = 0  # characters that may still skip the stages

    def resume(self, expected: Expected, characters: int = 0, tokens: int = 0) -> None:
        """Starts another attempt. Its prompt holds this much of the answer, and its output repeats the remainder."""
        assert self.received
        self._overlap = Overlap(self.received, self._normalizer, characters, self.lacks_only_usage)
        self._given_tokens = tokens
        self._normalizer.error = None
        self._start(expected)

    def abandon(self, at: int) -> tuple[Output, Ending | None]:
        """Flushes the held output after a failure that will not be retried. A whole answer gets its ending."""
        self._catch_up()
        self.closed = True
        if self.lacks_only_usage:
            self._normalizer.error = None
        tails, ending = self._normalizer.close(False, None, None)
        return [*_timed(tails, at)], ending if self.lacks_only_usage else None

    @property
    def finished(self) -> bool:
        return self.decoder.done or self.decoder.reported_failure

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.decoder.begin(status, headers)

    def feed(self, data: bytes, at: int = 0) -> Output:
        """`at` is the time of the read."""
        if (pattern := self._pattern) and (text := pattern.text(data)):
            self.memory += FOR_TOKEN
            if len(text) <= (self._room or self._ask_stages(pattern.kind)) and not self._trigger(text):
                self._room -= len(text)
                self._skipped.append(text)
                return [(self._kind, text, at)]
            self._catch_up()
            return self._repair([pattern.kind.delta(text, at)])
        if self.ended:
            return []
        if len(events := self.decoder.split(data)) > 1:
            return [item for event in events for item in self.feed(event, at)]
        self._catch_up()
        self.memory += len(data) * FOR_PARSED_BYTE
        deltas = self.decoder.feed(data)
        self.producing = self.producing or any(delta.has_output for delta in deltas)
        deltas = _timed(self._placed(deltas), at)
        self._pattern = TokenPattern.of(data, deltas[0]) if self.decoder.repeatable and deltas else None
        return self._repair(deltas)

    def close(self, lost: ApiError | None = None, at: int = 0) -> tuple[Output, Ending]:
        """Returns what was held back, and the ending. `lost` is the error, if the response was cut off."""
        self._catch_up()
        decoder = self.decoder
        normalizer = self._normalizer
        deltas = [] if normalizer.error else self._normalize(self._placed(decoder.close(lost is not None)))
        usage = _as_if_unbroken(decoder.usage, self._given_tokens)
        failure = decoder.failure
        if failure and not self.producing and self._pack.lessons_in(failure):
            # Some servers refuse with a 500, but no replica would do better and none is unhealthy.
            failure = failure.replace(status=400, fault="client")
        if self.received:
            error = normalizer.failure(decoder.done, failure, lost)
            if not error and lost and self._lost_usage(lost):
                self.lacks_only_usage = True
                error = lost
            if not error and self._overlap and not self._overlap.passed:
                error = lost or diverged()
            if error:
                return [*_timed(deltas, at)], Ending(usage=usage, error=error)
        self.closed = True
        tails, ending = normalizer.close(decoder.done, failure, lost)
        ending.usage = usage
        if decoder.spare and ending.finishes:
            last = ending.finishes[-1]
            last.in_chunk = merged(last.in_chunk, decoder.spare)
        return [*_timed(deltas + tails, at)], ending

    def _lost_usage(self, lost: ApiError) -> bool:
        is_missing = self._expects_usage and not (self.decoder.usage or self.decoder.done)
        was_cut = any(choice.progress.cut for choice in self._normalizer.choices.values())
        return is_missing and not was_cut and lost.code in ("backend_connection_lost", "backend_unreachable")

    def _placed(self, deltas: list[Delta]) -> list[Delta]:
        """Offsets the choice indexes, and removes the output that an earlier attempt has delivered."""
        for delta in deltas if self._first_index else ():
            delta.index += self._first_index
        if not self._overlap:
            return deltas
        try:
            return list(filter(self._overlap.trim, deltas))
        except ApiError as error:
            self._normalizer.error = error
            return []

    def _normalize(self, deltas: list[Delta]) -> list[Delta]:
        normalizer = self._normalizer
        repaired = []
        if not self.received:
            return normalizer.feed(deltas)
        for delta in deltas:
            if normalizer.error:
                break
            self.received.add(delta)
            repaired += normalizer.feed([delta])
        return repaired

    def _repair(self, deltas: list[Delta]) -> Output:
        output: Output = [*self._normalize(deltas)]
        self.ended = self.decoder.ended or self._normalizer.error is not None
        self.satisfied = self.ended or self._normalizer.settled
        if self.ended:
            self._pattern = None
        return output

    def _ask_stages(self, kind: TokenKind) -> int:
        """Returns how many characters of this kind may skip the stages."""
        self._catch_up()
        if allowed := self._normalizer.choices[kind.model.index].bypass(kind):
            bypass, self._kind = allowed
            self._room = bypass.room
            self._trigger = _any_of(*bypass.triggers)
        return self._room

    def _catch_up(self) -> None:
        """Feeds the skipped text to the stages. Their output is discarded, because it has already been sent."""
        self._room = 0
        if self._skipped and self._pattern:
            self._normalize([self._pattern.kind.delta("".join(self._skipped))])
            self._skipped.clear()
