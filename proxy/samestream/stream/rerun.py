"""Running a recorded request, or a recorded raw answer, again."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from samestream.apis import openai
from samestream.config.load import Setup
from samestream.config.schema import Rule
from samestream.core.attempt import Raw, RecordedAttempt, by_part
from samestream.core.choices import gather
from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, Output, as_deltas
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.repair import Fit, Flag
from samestream.dialects.decoder import Expected
from samestream.dialects.dialect import Dialect
from samestream.dialects.registry import dialect_named
from samestream.policy.fitting import fit
from samestream.policy.fitting.text_rules import read_with
from samestream.policy.overflow import is_inferred_overflow
from samestream.policy.plan import Policy
from samestream.policy.rulebook import KEY_NAME
from samestream.policy.tries import FaultyTry, asked_again, faulty_try
from samestream.repairs.rules import TextRules
from samestream.stream.joining import AttemptOutcome, Joined, join
from samestream.stream.pipeline import Pipeline

_EVENT = re.compile(rb"(?:[^\r\n]++|.)*?(?:\n\n|\r\n\r\n|\n(?=\{)|\Z)", re.DOTALL)


def ruled_body(record: Record) -> Object:
    """The client's request with the recorded rule changes applied, so that it can be replayed without the rules."""
    body = {name: value for name, value in (record.translated | record.ruled).items() if value is not None}
    if "max_tokens" in record.ruled:
        body.pop("max_completion_tokens", None)  # it would override `max_tokens`
    return body


class EventStep(NamedTuple):
    """One event of the backend, and the output that it produced. An attempt's last step has no event."""

    at: int
    raw: bytes
    deltas: list[Delta]
    repairs: list[str]
    attempt: int = 0  # its place among the record's attempts


def events_of(raw: Raw) -> Iterator[tuple[int, bytes]]:
    """Yields each event with the time of the read that completed it."""
    reads = zip(raw.times, raw.pieces, strict=False)
    received = 0
    at = 0
    for event in _EVENT.finditer(b"".join(raw.pieces)):
        while received < event.end() and (read := next(reads, None)):
            at = read[0]
            received = received + len(read[1])
        if event[0]:
            yield at, event[0]


class Rerun:
    """Raises ApiError if the rules refuse the request."""

    def __init__(self, record: Record, setup: Setup, policy: Policy, body: Object) -> None:
        self._record = record
        self._setup = setup
        self._attempts = record.every_attempt()
        self._asked = openai.parse(body, record.kind, record.thinking)
        headers = {"x-samestream-sampling": record.sampling or "deterministic"}
        if record.key_name:
            headers[KEY_NAME] = record.key_name
        self._plan = policy.plan(self._asked, record.path, headers)
        if record.fallback_from and isinstance(model := (record.sent or {}).get("model"), str):
            self._plan = policy.for_model(self._plan, model)
        api = openai.BY_KIND[record.kind]
        self._encoder = api.encoder(self._asked._replace(model=record.model), record.id, int(record.started), body)

    @classmethod
    def as_recorded(cls, record: Record, setup: Setup) -> "Rerun":
        known = {
            name: value for name, value in record.text_rules.items() if name != "pack" or value in setup.packs.models
        }
        then = setup._replace(config=setup.config.model_copy(update={"rules": [Rule.model_validate(known)]}))
        return cls(record, then, Policy(then), ruled_body(record))

    def run(self, in_detail: bool = True) -> tuple[list[EventStep], Joined]:
        """Today's rules may accept a try that was rejected then. The later tries are then left out.

        Without `in_detail`, a repair that many tokens need is named only at the first of them.
        """
        steps: list[EventStep] = []
        outcomes: list[AttemptOutcome] = []
        faulty: list[FaultyTry] = []
        for part in by_part(self._attempts):
            if outcomes:
                ending = outcomes[-1].ending
                if ending.error or bool(ending.defect) != (part[0].purpose.kind == "try"):
                    break
                faulty += [faulty_try(ending, ending.defect)] if ending.defect else []
            own_steps, own_outcomes = self._part(part, faulty, in_detail)
            steps += own_steps
            outcomes += own_outcomes
        return steps, join(outcomes, self._asked.n)

    def outcome(self) -> Record:
        """The record that the current code and rules would produce."""
        record = self._record
        steps, (ending, repairs, flags, _) = self.run(in_detail=False)
        is_cancelled = record.outcome == "cancelled"
        choices = gather([delta for step in steps for delta in step.deltas] + ending.finishes)
        return replace(
            record,
            outcome="cancelled" if is_cancelled else "error" if ending.error else "ok",
            error=ending.error.to_json() if ending.error and not is_cancelled else None,
            response=self._encoder.whole(choices, ending.usage) if choices else None,
            repairs=repairs,
            flags=sorted([*flags, Flag.truncated_prompt]) if record.truncated else flags,
        )

    def _part(
        self, part: list[RecordedAttempt], faulty: list[FaultyTry], in_detail: bool
    ) -> tuple[list[EventStep], list[AttemptOutcome]]:
        """One request, and those that resumed it."""
        first = part[0]
        dialect = dialect_named(first.dialect or self._record.dialect, self._setup.packs)
        index = first.purpose.part if first.purpose.kind == "choice" else 0
        text = self._text_rules(first, dialect, faulty)
        longest = self._setup.config.limits.event
        pipeline = Pipeline(dialect, self._expected(first, dialect), text, longest, index, len(part) > 1)
        steps: list[EventStep] = []
        outcomes = []
        for attempt in part:
            if attempt is not first and attempt.raw:
                pipeline.resume(self._expected(attempt, dialect), *attempt.given)
            number = next(at for at, one in enumerate(self._attempts) if one is attempt)
            own, ending = _run(pipeline, attempt, number, is_last=attempt is part[-1], in_detail=in_detail)
            steps += own
            repairs = {repair for step in steps for repair in step.repairs}
            gave_output = any(step.deltas for step in steps)
            outcomes.append(AttemptOutcome(attempt.purpose, ending, repairs, set(pipeline.notes.flags), gave_output))
            if pipeline.closed:
                break
        return steps, outcomes

    def _expected(self, attempt: RecordedAttempt, dialect: Dialect) -> Expected:
        asked = self._asked
        sent = attempt.sent or self._record.sent or {}
        chat = asked.kind == "chat"
        was_split = Fit.split_choices in self._record.fitted or self._attempts[-1].purpose.kind == "choice"
        choices = 1 if was_split else asked.n * (1 if chat else len(asked.prompts))
        usages_per_prompt = asked.n if dialect.pack.usage_per_choice and choices > 1 else 0
        needs_finish = dialect.pack.done_needs_finish
        return Expected(
            chat, bool(sent.get("stream")), sent.get("model", ""), choices, needs_finish, sent, usages_per_prompt
        )

    def _text_rules(self, attempt: RecordedAttempt, dialect: Dialect, faulty: list[FaultyTry]) -> TextRules:
        """Today's rules, with what was known then about the backend."""
        packs = self._setup.packs
        text = fit(asked_again(self._plan, faulty), dialect.pack, packs).plan.text
        known = attempt.template or {}
        is_probed = known.get("source") == "backend" and not self._plan.settings.pack
        if is_probed or faulty:
            pack = packs.models.get(str(known.get("pack")), text.pack) if is_probed else text.pack
            text = read_with(text, pack, str(known.get("opens", "")), is_probed and dialect.pack.renders_itself, packs)
        # The proxy asks again only for what it has held back.
        held = ["content", "calls"] if self._attempts[-1].purpose.kind == "try" else None
        if (held := known.get("holds", held)) is not None and text.promise.binding:
            promise = text.promise._replace(holds_content="content" in held, holds_calls="calls" in held)
            text = replace(text, promise=promise)
        return text


def _run(
    pipeline: Pipeline, attempt: RecordedAttempt, number: int, is_last: bool, in_detail: bool
) -> tuple[list[EventStep], Ending]:
    repairs = pipeline.notes.repairs
    failure = attempt.failure()
    lost = failure or ApiError(502, "the answer was not read to its end")
    steps = []
    at = 0
    output: Output = []
    ending = Ending(error=lost)
    if raw := attempt.raw:
        pipeline.begin(raw.status, {"content-type": raw.content_type})
        for at, event in events_of(raw):
            repairs.clear()
            # Splitting the event avoids the token short cut, which reports a repair only the first time.
            reads = (event[:1], event[1:]) if in_detail else (event,)
            deltas = as_deltas([item for read in reads for item in pipeline.feed(read)])
            steps.append(EventStep(at, event, deltas, sorted(repairs), number))
        repairs.clear()
        output, ending = pipeline.close(None if raw.complete else lost)
    if failure and (failure.cancelled or is_inferred_overflow(failure)):  # no bytes show these
        ending = Ending(usage=ending.usage, error=failure)
    if is_last and not pipeline.closed and (raw or attempt.purpose.resumes):
        held, whole = pipeline.abandon(at)
        output += held
        ending = whole if whole and not lost.cancelled else ending
    return [*steps, EventStep(at, b"", as_deltas(output), sorted(repairs), number)], ending
