"""Runs a backend's bytes through the decoder and the repairs.

There is one short cut, for a token: an event that differs from the last only in its text. A template reads it, and it
skips the stages if none has anything to do for it. The stages read the skipped text later, to keep their state right.
A property test holds the short cut equal to the general path.
"""

import functools
import re
from collections.abc import Callable, Mapping

from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, Output, TokenKind, merged
from samestream.dialects.decoder import Expected
from samestream.dialects.dialect import Dialect, Handling, Outgoing
from samestream.policy.plan import Plan
from samestream.repairs.normalizer import Normalizer
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Notes
from samestream.stream.template import Template


def encode(plan: Plan, dialect: Dialect) -> Outgoing:
    """The request for a backend, given what the pipeline will do to its answer."""
    enforces_stops = bool(plan.text.stops) and not plan.text.echoed
    return dialect.encode(plan.request, Handling(enforces_stops, plan.thinks, plan.settings.on_loop != "flag"))


@functools.lru_cache(256)
def _any_of(*patterns: str) -> Callable[[str], object]:
    return re.compile("|".join(patterns) or "(?!)").search


class Pipeline:
    _kind: TokenKind  # in which tokens leave the short cut
    _trigger: Callable[[str], object]  # finds what a stage has to see

    def __init__(
        self, dialect: Dialect, expected: Expected, rules: TextRules, max_event: int, first_index: int = 0
    ) -> None:
        """`first_index` is added to the backend's choice indexes."""
        self._first_index = first_index
        self.notes = Notes()
        self.decoder = dialect.decoder(expected, self.notes.repairs, max_event)
        self._normalizer = Normalizer(rules, self.notes, dialect.finish_reasons, expected.choices, first_index)
        self.producing = False  # the backend has sent output, though it may all be held back
        self.ended = False  # no more bytes are needed
        self.satisfied = False  # no more bytes are needed, except for the usage
        self._template: Template | None = None
        self._room = 0  # characters that may still skip the stages
        self._skipped: list[str] = []

    @property
    def finished(self) -> bool:
        return self.decoder.done or self.decoder.reported_failure

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.decoder.begin(status, headers)

    def feed(self, data: bytes, at: int = 0) -> Output:
        """`at` is the time of the read."""
        if (template := self._template) and (text := template.text(data)):
            if len(text) <= (self._room or self._ask_stages(template.kind)) and not self._trigger(text):
                self._room -= len(text)
                self._skipped.append(text)
                return [(self._kind, text, at)]
            self._catch_up()
            return self._repair([template.kind.delta(text, at)])
        if self.ended:
            return []
        if len(events := self.decoder.split(data)) > 1:
            return [item for event in events for item in self.feed(event, at)]
        self._catch_up()
        deltas = self._renumbered(self.decoder.feed(data))
        self._template = Template.of(data, deltas[0]) if self.decoder.repeatable else None
        for delta in deltas:
            delta.at = at
            self.producing = self.producing or delta.has_output
        return self._repair(deltas)

    def close(self, lost: ApiError | None = None, at: int = 0) -> tuple[Output, Ending]:
        """Returns what was held back, and the ending. `lost` says why the bytes stopped, unless they came to an end."""
        self._catch_up()
        decoder, normalizer = self.decoder, self._normalizer
        deltas = [] if normalizer.error else normalizer.feed(self._renumbered(decoder.close(lost is not None)))
        tails, ending = normalizer.close(decoder.done, decoder.failure, lost)
        for delta in (deltas := deltas + tails):
            delta.at = at
        ending.usage = decoder.usage
        if decoder.spare and ending.finishes:
            last = ending.finishes[-1]
            last.in_chunk = merged(last.in_chunk, decoder.spare)
        return [*deltas], ending

    def _renumbered(self, deltas: list[Delta]) -> list[Delta]:
        for delta in deltas if self._first_index else ():
            delta.index += self._first_index
        return deltas

    def _repair(self, deltas: list[Delta]) -> Output:
        output: Output = [*self._normalizer.feed(deltas)]
        self.ended = self.decoder.ended or self._normalizer.error is not None
        self.satisfied = self.ended or self._normalizer.settled
        if self.ended:
            self._template = None
        return output

    def _ask_stages(self, kind: TokenKind) -> int:
        """Returns how many characters of this kind may skip them."""
        self._catch_up()
        if allowed := self._normalizer.choices[kind.model.index].bypass(kind):
            bypass, self._kind = allowed
            self._room, self._trigger = bypass.room, _any_of(*bypass.triggers)
        return self._room

    def _catch_up(self) -> None:
        """Gives the stages the text that skipped them. What comes out has been sent already."""
        self._room = 0
        if self._skipped and self._template:
            self._normalizer.feed([self._template.kind.delta("".join(self._skipped))])
            self._skipped.clear()
