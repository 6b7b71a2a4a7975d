"""What a source hands back when an answer has ended. For a live answer, it is read from the attempts."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Literal

from samestream.core.errors import as_api_error
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Raw, Record
from samestream.core.repair import Flag, Repair
from samestream.core.values import value
from samestream.exchange.steps import Attempt, Target, Way
from samestream.policy.fitting.ceiling import silent_cut
from samestream.stream.overlap import DIVERGED
from samestream.stream.prepare import Prepared, joined_ending
from samestream.stream.tries import ending_of_tries, spent_in

_COUNTED_AS_RETRIES = (Way.retry, Way.resume, Way.fallback, Way.moved)


@value
class Provenance:
    """Where an answer comes from, and what was done to its request. `Record` explains the fields."""

    source: Literal["live", "journal"] = "live"
    recording: str = ""
    backend: str = ""
    fallback_from: str = ""
    dialect: str = ""
    injected: Mapping[str, Any] = field(default_factory=dict)
    ignored: Sequence[str] = ()
    fitted: Sequence[str] = ()
    truncated: Object | None = None
    template: Object | None = None
    seed: int | None = None  # of a recording


@value
class Answer:
    ending: Ending
    provenance: Provenance
    sent: Any = None
    raw: Raw | None = None
    spent: Object | None = None
    calls: Sequence[str] = ()  # the result of each tool call's check, in every try
    repairs: Sequence[str] = ()
    flags: Sequence[str] = ()
    attempts: Sequence[Object] = ()  # as the record lists them
    replica: str = ""
    retries: int = 0
    resumed: str = ""  # the result of resuming a broken stream, such as `continued`
    dispatched: float | None = None  # when a replica took the request, on the monotonic clock
    flawless: bool = False  # complete, unflagged and from the backend that was asked for, so it may be pinned
    pinned: bool = False
    settled: Callable[[], None] | None = None  # to call once the journal has the record, or has dropped it

    def failed(self, error: BaseException) -> "Answer":
        return replace(self, ending=Ending(usage=self.ending.usage, error=as_api_error(error)))


def failure(error: BaseException, provenance: Provenance) -> Answer:
    return Answer(Ending(error=as_api_error(error)), provenance)


def provenance_of(target: Target, prepared: Prepared | None) -> Provenance:
    if not prepared:
        return Provenance(backend=target.backend, fallback_from=target.fallback_from)
    return Provenance(
        backend=target.backend,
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
    requests = _by_request(attempts)
    used = list(itertools.chain.from_iterable(requests))
    prepared = used[0].prepared or next((one.prepared for one in reversed(attempts) if _same_target(one, last)), None)
    provenance = provenance_of(last.step.target, prepared)
    endings = list(map(_ending_of, requests))
    repairs: set[str] = set()
    flags: set[str] = set()
    for attempt in used:
        repairs |= attempt.repairs
        flags |= attempt.flags
    faulty_tries = last.step.amendments.faulty_tries
    spent = _spent(attempts, endings) if len(attempts) > 1 else None
    if faulty_tries:
        repairs |= {Repair.finish_thought if one.defect.kind == "dead" else Repair.ask_again for one in faulty_tries}
        if _failed_to_finish(last):
            endings.pop()
        else:
            flags = {flag for attempt in requests[-1] for flag in attempt.flags}
    ending = ending_of_tries(endings) if faulty_tries or endings[-1].defect else joined_ending(endings, n)
    resumed = _resumed(used)
    flawless = last.complete and not (flags or ending.error or provenance.fallback_from or resumed == "continued")
    if provenance.truncated:
        flags.add(Flag.truncated_prompt)
    if resumed:
        flags.add(Flag.resumed)
    return Answer(
        ending,
        provenance,
        sent=prepared.outgoing.body if prepared else None,
        raw=_raw_of(requests),
        spent=spent,
        calls=[result for request in requests for result in request[-1].calls],
        repairs=sorted(repairs),
        flags=sorted(flags),
        attempts=[_listed(attempt, arrived) for attempt in attempts] if len(attempts) > 1 else (),
        retries=sum([attempt.step.way in _COUNTED_AS_RETRIES for attempt in attempts]),
        replica=last.reply.replica,
        resumed=resumed,
        dispatched=used[0].reply.dispatched,
        flawless=flawless,
    )


def _spent(attempts: list[Attempt], endings: list[Ending]) -> Object | None:
    """The tokens of all tries. A fallback starts afresh, but the tries before it were paid for."""
    last = attempts[-1].step
    discarded = [one.reply.ending for one in attempts if one.reply.ending.usage and one.step.target != last.target]
    return spent_in(discarded + endings) if last.amendments.faulty_tries or discarded else None


def _failed_to_finish(last: Attempt) -> bool:
    """Whether the try after a dead turn failed without output. The client then gets the dead turn as it was."""
    is_finishing = last.step.amendments.faulty_tries[-1].defect.kind == "dead"
    return bool(is_finishing and last.error and not last.error.cancelled and last.output_end <= last.step.kept)


def _same_target(one: Attempt, other: Attempt) -> bool:
    return bool(one.prepared) and one.step.target == other.step.target


def _by_request(attempts: list[Attempt]) -> list[list[Attempt]]:
    """The attempts whose output the answer consists of: for each choice or try, one and those that resumed it."""
    requests: list[list[Attempt]] = []
    for attempt in attempts:
        if attempt.step.pipeline:
            requests[-1].append(attempt)
        else:
            amendments = attempt.step.amendments
            requests[amendments.choice + len(amendments.faulty_tries) :] = [[attempt]]
    return requests


def _ending_of(request: list[Attempt]) -> Ending:
    """If resuming fails, the client gets the error that broke the stream."""
    first = request[0].error
    ending = request[-1].reply.ending
    prepared = request[-1].prepared
    if prepared and not ending.error:
        facts = prepared.facts
        if cut := silent_cut(prepared.plan.request, facts.dialect.pack, facts.entry, ending.usage):
            return Ending(usage=ending.usage, error=cut)
    if len(request) == 1 or not first or not ending.error or ending.error.cancelled:
        return ending
    message = f"{first.message}; it could not be resumed: {ending.error.message}"
    return Ending(usage=ending.usage, error=first.replace(message=message))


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


def _raw_of(requests: list[list[Attempt]]) -> Raw | None:
    raws = []
    for first, *resumes in requests:
        if first.reply.raw and first.prepared and first.step.amendments.faulty_tries:
            raws.append(replace(first.reply.raw, tries=[[0, int(first.prepared.plan.text.starts_in_reasoning)]]))
        elif first.reply.raw:
            raws.append(first.reply.raw)
        for attempt in resumes:
            raw = attempt.reply.raw
            if raw and raw.status == 200 and raw.pieces and attempt.prepared:
                raws.append(replace(raw, resumes=[[0, *attempt.prepared.given]]))
    if len(raws) > 1:
        return Raw.joined(raws)
    return raws[0] if raws else None


def _listed(attempt: Attempt, arrived: float) -> Object:
    way = attempt.step.way.value
    if attempt.step.pipeline:
        way = "continue" if attempt.continued else "repeat"
    listed = {"replica": attempt.reply.replica, "way": way, "ended": round(attempt.reply.ended - arrived, 6)}
    if attempt.prepared and attempt.prepared.continues_thought:
        listed["way"] = "continue"
    if error := attempt.error:
        listed["error"] = error.code or str(error.status)
    elif defect := attempt.reply.ending.defect:
        listed["defect"] = defect.reason
    return listed
