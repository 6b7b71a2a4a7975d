"""What a source hands back when an answer has ended. For a live answer, it is read from the attempts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from samestream.core.attempt import RecordedAttempt, by_part, with_answer
from samestream.core.errors import as_api_error
from samestream.core.events import Ending
from samestream.core.record import Provenance, Record, Work
from samestream.core.repair import Flag
from samestream.exchange.prepare import Prepared
from samestream.exchange.steps import Attempt, Target, Way
from samestream.repairs.text.loops import NAN_ADVICE
from samestream.stream.joining import AttemptOutcome, join
from samestream.stream.overlap import DIVERGED

_COUNTED_AS_RETRIES = (Way.retry, Way.resume, Way.fallback, Way.moved)


class Answer(NamedTuple):
    ending: Ending
    provenance: Provenance
    work: Work = Work()
    calls: Sequence[str] = ()  # the result of each tool call's check, in every try
    resumed: str = ""  # the result of resuming a broken stream, such as `continued`
    dispatched: float | None = None  # when a replica took the request, on the monotonic clock
    flawless: bool = False  # complete, unflagged and from the backend that was asked for, so it may be pinned
    held: float = 0  # seconds
    pinned: bool = False
    settled: Callable[[], None] | None = None  # to call once the journal has the record, or has dropped it

    def failed(self, error: BaseException) -> "Answer":
        return self._replace(ending=Ending(usage=self.ending.usage, error=as_api_error(error)))


def failure(error: BaseException, provenance: Provenance) -> Answer:
    return Answer(Ending(error=as_api_error(error)), provenance)


def provenance_of(target: Target, prepared: Prepared | None) -> Provenance:
    if not prepared:
        return Provenance(backend=target.backend, revision=target.revision, fallback_from=target.fallback_from)
    return Provenance(
        backend=target.backend,
        revision=target.revision,
        fallback_from=target.fallback_from,
        dialect=prepared.facts.dialect.name,
        injected=prepared.outgoing.injected,
        ignored=prepared.ignored,
        fitted=prepared.fitted,
        truncated=prepared.facts.truncated,
        template=prepared.template,
    )


def recorded_provenance(recording: Record) -> Provenance:
    return Provenance(
        source="journal",
        recording=recording.id,
        backend=recording.backend,
        revision=recording.revision,
        dialect=recording.dialect,
        injected=recording.injected,
        ignored=recording.ignored,
        fitted=recording.fitted,
        truncated=recording.truncated,
        template=recording.template,
        seed=recording.seed,
    )


def answer_of(attempts: list[Attempt], n: int, arrived: float) -> Answer:
    """`n` is the number of choices for each prompt. `arrived` is when the request came."""
    last = attempts[-1]
    parts = by_part(attempts) if attempts[1:] else [attempts]
    used = [attempt for part in parts for attempt in part]
    prepared = used[0].prepared or next((one.prepared for one in reversed(attempts) if _same_target(one, last)), None)
    provenance = provenance_of(last.step.target, prepared)
    ending, repairs, flags, spent = join(list(map(_outcome, attempts)), n)
    resumed = _resumed(used)
    has_flaw = set(flags) - {Flag.resumed} or ending.error or provenance.fallback_from or resumed == "continued"
    work = Work(
        answered_by=next((one.answered_by for one in reversed(used) if one.answered_by), ""),
        replica=last.reply.replica,
        repairs=repairs,
        flags=sorted([*flags, Flag.truncated_prompt]) if provenance.truncated else flags,
        advice=NAN_ADVICE if Flag.nan_logits in flags else "",
        spent=spent,
        sent=prepared.outgoing.body if prepared else None,
        raw=last.reply.raw,
    )
    if len(attempts) > 1:
        listed = [_recorded(attempt, arrived) for attempt in attempts]
        retries = sum(attempt.step.way in _COUNTED_AS_RETRIES for attempt in attempts)
        answers = with_answer(listed)
        work = replace(work, attempts=listed, retries=retries, raw=answers[-1].raw if answers else None)
    calls = [result for part in parts for result in part[-1].calls]
    flawless = last.complete and not has_flaw
    held = sum([attempt.held for attempt in attempts])
    return Answer(ending, provenance, work, calls, resumed, used[0].reply.dispatched, flawless, held)


def _outcome(attempt: Attempt) -> AttemptOutcome:
    gave_output = attempt.output_end > attempt.step.kept
    return AttemptOutcome(attempt.purpose, attempt.reply.ending, attempt.repairs, attempt.flags, gave_output)


def _same_target(one: Attempt, other: Attempt) -> bool:
    return bool(one.prepared) and one.step.target == other.step.target


def _resumed(used: list[Attempt]) -> str:
    resumes = [attempt for attempt in used if attempt.step.pipeline]
    if not resumes:
        return ""
    if error := resumes[-1].error:
        if error.cancelled:
            return "cancelled"
        return "diverged" if error.code == DIVERGED else "failed"
    return "continued" if any(map(_passed_on_continuation, resumes)) else "repeated"


def _passed_on_continuation(attempt: Attempt) -> bool:
    error = attempt.error
    return attempt.continued and (not error or (attempt.reply.produced and error.code != DIVERGED))


def _recorded(attempt: Attempt, arrived: float) -> RecordedAttempt:
    prepared = attempt.prepared
    reply = attempt.reply
    return RecordedAttempt(
        way=_way_of(attempt),
        purpose=attempt.purpose,
        backend=attempt.step.target.backend,
        replica=reply.replica,
        dialect=prepared.facts.dialect.name if prepared else "",
        template=prepared.template if prepared else None,
        ended=round(reply.ended - arrived, 6),
        given=prepared.given if prepared else (0, 0),
        answered_by=attempt.answered_by,
        defect=reply.ending.defect.reason if reply.ending.defect else "",
        sent=attempt.sent,
        raw=reply.raw,
    ).failed(attempt.error)


def _way_of(attempt: Attempt) -> str:
    if attempt.continued or (attempt.prepared and attempt.prepared.continues_thought):
        return "continue"
    return "repeat" if attempt.step.pipeline else attempt.step.way.value
