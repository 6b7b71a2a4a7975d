"""Decides what follows an attempt. Nothing here does I/O.

Each kind of recovery is one function, which returns the next step or None. The functions go by what the client has
received, so a request that is not streamed can always start again.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from samestream.config.packs import Packs
from samestream.core.attempt import Purpose, Raw
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.repair import Fit, Lesson
from samestream.core.waiting import backoff, waking_pause
from samestream.exchange.prepare import Amendments, Facts, Prepared, would_change
from samestream.policy.fitting.ceiling import lower_ceiling
from samestream.policy.tries import faulty_try, may_try_again
from samestream.stream.overlap import DIVERGED
from samestream.stream.pipeline import Pipeline
from samestream.upstream.call import StaleConnection


class Way(StrEnum):
    first = "first"
    reconnect = "reconnect"
    wake = "wake"
    refit = "refit"
    next_choice = "next_choice"
    ask_again = "ask_again"
    resume = "resume"
    repeat = "repeat"
    retry = "retry"
    fallback = "fallback"
    moved = "moved"


_FIRST = Purpose()


class Target(NamedTuple):
    """A model on a backend, and the recoveries that the configuration allows there."""

    backend: str
    model: str
    retries: int = 0
    wake_timeout: float = 0
    resumes: bool = True  # a stream that has begun may be carried on after a failure
    fallback: "Target | None" = None
    may_move: bool = False  # the backend was chosen because it listed the model
    fallback_from: str = ""
    revision: str = ""


class Step(NamedTuple):
    """An attempt that is still to be made."""

    way: Way
    target: Target
    pause: float = 0  # seconds to wait first
    amendments: Amendments = Amendments()
    facts: Facts | None = None  # None if the backend has to be asked for them
    kept: int = 0  # the items of output that stay, because they come from earlier choices or tries
    retries: int = 0  # made so far on this target
    avoid: tuple[str, ...] = ()  # the replicas that have failed
    waking_since: float | None = None
    pipeline: Pipeline | None = None  # keeps a broken answer's output; without it, the output goes back to `kept`
    may_continue: bool = True  # False once the server has failed to continue a text
    dead_try: Prepared | None = None  # the request whose thought this step may continue

    @property
    def purpose(self) -> Purpose:
        if self.way is Way.first:
            return _FIRST
        resumes = self.pipeline is not None
        if tries := len(self.amendments.faulty_tries):
            return Purpose("try", tries, resumes)
        return Purpose("choice" if self.amendments.choice else "first", self.amendments.choice, resumes)


class Reply(NamedTuple):
    """What came back from a replica, or the error that kept a request from reaching one."""

    ending: Ending
    ended: float  # on the monotonic clock, like `dispatched`
    replica: str = ""
    dispatched: float | None = None
    raw: Raw | None = None
    produced: bool = False  # the backend sent output
    waking: bool = False  # the error says that the model is starting
    still_working: bool = False  # the proxy hung up, so the server may still be generating


class Attempt(NamedTuple):
    step: Step
    reply: Reply
    prepared: Prepared | None = None
    pipeline: Pipeline | None = None  # set if the answer broke off and can be resumed
    repairs: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()
    calls: tuple[str, ...] = ()  # the result of each tool call's check
    complete: bool = False  # every choice that was asked for has come
    output_end: int = 0  # how many items of output there were afterwards
    sent: Any = None
    answered_by: str = ""
    held: float = 0  # seconds

    @property
    def gave_up(self) -> bool:
        return bool(self.error and (self.error.cancelled or self.error.code == "first_output_timeout"))

    @property
    def purpose(self) -> Purpose:
        return self.step.purpose

    @property
    def error(self) -> ApiError | None:
        return self.reply.ending.error

    @property
    def continued(self) -> bool:
        return bool(self.prepared and self.prepared.given[0])


class Situation(NamedTuple):
    """What a recovery may know besides the attempt."""

    delivered: int  # the items of output that a client has received
    packs: Packs
    jitter: float = 0  # a random number from 0 to 1


Recovery = Callable[[Attempt, ApiError, Situation], Step | None]


def next_step(attempt: Attempt, situation: Situation, recoveries: Sequence[Recovery]) -> Step | None:
    error = attempt.error
    if not error:
        return next_choice(attempt) or ask_again(attempt)
    if error.cancelled:
        return None
    for recovery in recoveries:
        if step := recovery(attempt, error, situation):
            return step
    return None


def _again(attempt: Attempt, way: Way, **changes: Any) -> Step:
    """The same request once more, at once and with the same facts."""
    facts = attempt.prepared.facts if attempt.prepared else attempt.step.facts
    return attempt.step._replace(way=way, pause=0, facts=facts)._replace(**changes)


def _amended(attempt: Attempt, way: Way, **changes: Any) -> Step:
    return _again(attempt, way, amendments=attempt.step.amendments._replace(**changes))


def _after_backoff(attempt: Attempt, error: ApiError, situation: Situation, way: Way, **changes: Any) -> Step | None:
    """A step that uses up one of the target's retries, and prefers another replica."""
    step = attempt.step
    pause = backoff(step.retries, error.retry_after, situation.jitter)
    if not error.transient or step.retries >= step.target.retries or pause is None:
        return None
    avoid = (*step.avoid, attempt.reply.replica)
    return _again(attempt, way, pause=pause, retries=step.retries + 1, avoid=avoid, **changes)


def _can_start_again(attempt: Attempt, situation: Situation) -> bool:
    """Whether this request's output may be thrown away."""
    pipeline = attempt.step.pipeline or attempt.pipeline
    return situation.delivered <= attempt.step.kept and not (pipeline and pipeline.lacks_only_usage)


def next_choice(attempt: Attempt) -> Step | None:
    """A server that cannot make several choices at once gets one request for each."""
    amendments = attempt.step.amendments
    if not attempt.prepared or attempt.reply.ending.defect or amendments.choice + 1 >= attempt.prepared.requests:
        return None
    following = Amendments(amendments.choice + 1, other_path=amendments.other_path, lessons=amendments.lessons)
    return _again(attempt, Way.next_choice, amendments=following, kept=attempt.output_end, pipeline=None)


def ask_again(attempt: Attempt) -> Step | None:
    """A turn that broke a promise, or that died in its thinking, gets another try."""
    ending = attempt.reply.ending
    if not ending.defect or not attempt.prepared or attempt.prepared.plan.text.n > 1:
        return None
    amendments = attempt.step.amendments
    latest = faulty_try(ending, ending.defect)
    if not may_try_again(attempt.prepared.plan.request, amendments.faulty_tries, latest):
        return None
    lessons = amendments.lessons | attempt.prepared.facts.lessons
    return _again(
        attempt,
        Way.ask_again,
        amendments=Amendments(lessons=lessons, faulty_tries=(*amendments.faulty_tries, latest)),
        facts=None,
        kept=attempt.output_end,
        pipeline=None,
        dead_try=attempt.prepared if ending.defect.kind == "dead" else None,
    )


def reconnect(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    return _again(attempt, Way.reconnect) if isinstance(error, StaleConnection) else None


def wait_for_waking(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    if not attempt.reply.waking:
        return None
    since = attempt.step.waking_since or attempt.reply.ended
    pause = waking_pause(attempt.reply.ended - since, attempt.step.target.wake_timeout)
    return None if pause is None else _again(attempt, Way.wake, pause=pause, waking_since=since)


def try_other_path(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    raw = attempt.reply.raw
    if raw and raw.status in (404, 405) and attempt.prepared and attempt.prepared.outgoing.other_path:
        return _amended(attempt, Way.refit, other_path=True)
    return None


def lower_max_tokens(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    prepared = attempt.prepared
    if not prepared or not prepared.plan.settings.fit or attempt.reply.produced or attempt.continued:
        return None
    changes = lower_ceiling(prepared.plan.request, error, situation.packs.common)
    if not changes:
        return None
    amendments = attempt.step.amendments
    fitted = (*amendments.fitted, Fit.lower_max_tokens)
    return _amended(attempt, Way.refit, params={**amendments.params, **changes}, fitted=fitted)


def learn_from_refusal(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    """Asks again without a feature that the server refused, if fitting can supply it or do without it."""
    prepared = attempt.prepared
    if not prepared or not prepared.plan.settings.fit or attempt.reply.produced or attempt.step.pipeline:
        return None
    own = attempt.step.amendments.lessons
    known = own | prepared.facts.lessons
    taught = prepared.facts.dialect.pack.lessons_in(error)
    if Lesson.plain_schemas in taught:
        taught.append(Lesson.no_grammar)
    for lesson in taught:
        if lesson not in known and would_change(prepared, lesson, situation.packs):
            amendments = attempt.step.amendments._replace(lessons=own | {lesson})
            return _again(attempt, Way.refit, amendments=amendments, facts=None)
    return None


def limit_attachments(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    """Asks again without the oldest pictures, sound or video, if the server has named its limit."""
    stated = situation.packs.common.most_attachments.search(error.message)
    prepared = attempt.prepared
    if not (stated and prepared and prepared.plan.settings.fit) or attempt.reply.produced or attempt.step.pipeline:
        return None
    known = attempt.step.amendments.most_attachments
    if stated["kind"] in known:
        return None
    return _amended(attempt, Way.refit, most_attachments={**known, stated["kind"]: int(stated["most"])})


def repeat_instead(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    """A server that refuses to continue a text, or continues it wrongly, can still repeat the request."""
    if attempt.prepared and attempt.prepared.continues_thought and attempt.output_end <= attempt.step.kept:
        return _again(attempt, Way.ask_again, dead_try=None)
    if attempt.continued and attempt.pipeline and (error.code == DIVERGED or error.fault == "client"):
        return _again(attempt, Way.repeat, may_continue=False)
    return None


def resume(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    if not attempt.pipeline or _can_start_again(attempt, situation):
        return None
    return _after_backoff(attempt, error, situation, Way.resume, pipeline=attempt.pipeline)


def retry(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    if not _can_start_again(attempt, situation) or (situation.delivered and not attempt.step.target.resumes):
        return None
    # Another kind of server may have come up, so the facts are gathered again. Earlier choices rest on the old ones.
    facts = attempt.step.facts if attempt.step.amendments.choice else None
    return _after_backoff(attempt, error, situation, Way.retry, facts=facts)


def fall_back(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    fallback = attempt.step.target.fallback
    if fallback and error.local and not situation.delivered and _can_start_again(attempt, situation):
        return Step(Way.fallback, fallback)
    return None


def follow_moved_model(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    """The step still names the old backend. Finding the new one takes I/O."""
    is_gone = error.status == 404 or error.code == "backend_unreachable"
    if is_gone and attempt.step.target.may_move and not situation.delivered and _can_start_again(attempt, situation):
        return Step(Way.moved, attempt.step.target)
    return None


def retry_unless_acted_on(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    """A relayed request may not be idempotent, so it is only sent again if no server has seen it."""
    return retry(attempt, error, situation) if error.code == "backend_unreachable" else None


def drop_dimensions(attempt: Attempt, error: ApiError, situation: Situation) -> Step | None:
    """vLLM refuses `dimensions` for most models, even their own width. The answer's width is checked anyway."""
    is_refused = not situation.delivered and "dimensions" in error.message.lower()
    if not is_refused or attempt.step.amendments.params:
        return None
    return _amended(attempt, Way.refit, params={"dimensions": None})


def lessons_of(attempts: Sequence[Attempt]) -> frozenset[Lesson]:
    """What to remember of a turn. A refusal counts only if the request got through without the feature.

    A later try is another request than the client's, so it teaches nothing about that.
    """
    for attempt in attempts:
        if not attempt.error and attempt.step.target == attempts[-1].step.target:
            lessons = attempt.step.amendments.lessons
            defect = attempt.reply.ending.defect
            return lessons | {Lesson.unenforced} if defect and not defect.withheld else lessons
    return frozenset()


# The first function that has a step wins.
FOR_GENERATION: tuple[Recovery, ...] = (
    reconnect,
    wait_for_waking,
    try_other_path,
    lower_max_tokens,
    learn_from_refusal,
    limit_attachments,
    repeat_instead,
    resume,
    retry,
    fall_back,
    follow_moved_model,
)
FOR_RELAY: tuple[Recovery, ...] = (reconnect, wait_for_waking, retry_unless_acted_on, follow_moved_model)
FOR_SIZED_EMBEDDINGS: tuple[Recovery, ...] = (drop_dimensions, *FOR_RELAY)
FOR_COUNTING: tuple[Recovery, ...] = (retry, follow_moved_model)
