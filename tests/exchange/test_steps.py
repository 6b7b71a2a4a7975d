"""Each recovery, with a table of attempts and no socket."""

from types import SimpleNamespace

import pytest

from samestream.core.attempt import Raw
from samestream.core.errors import ApiError, cancellation
from samestream.core.events import Defect, Ending
from samestream.dialects.registry import dialect_named
from samestream.exchange import steps
from samestream.exchange.prepare import Amendments, Facts, prepare
from samestream.exchange.steps import (
    FOR_GENERATION,
    Attempt,
    Reply,
    Situation,
    Step,
    Target,
    Way,
    next_step,
)
from samestream.policy.tries import FaultyTry
from samestream.stream.overlap import diverged
from samestream.upstream.call import StaleConnection
from tests.support.offline import PACKS, plan_of, tools

SPARE = Target("spare", "other", fallback_from="main")
MAIN = Target("main", "m", retries=1, wake_timeout=10, fallback=SPARE, may_move=True)
OPEN = SimpleNamespace(lacks_only_usage=False)
LOST = ApiError(502, "lost", "backend_connection_lost")
UNREACHABLE = ApiError(502, "refused", "backend_unreachable")
NO_TOOLS = ApiError(400, "registry/m does not support tools")
TOO_MANY = ApiError(400, "At most 2 image(s) may be provided in one prompt.")
NO_DIMENSIONS = ApiError(400, "This model does not support `dimensions`")
TOO_LONG = ApiError(400, "must be <= 2048. Given: 48 `inputs` tokens and 32000 `max_new_tokens`")


def attempt(error, dialect="openai", fields=None, pipeline=None, given=(0, 0), reply=None, **step):
    step = Step(**{"way": Way.first, "target": MAIN} | step)
    facts = Facts(dialect_named(dialect, PACKS))
    prepared = prepare(plan_of(**fields or {}), facts, PACKS, step.amendments)._replace(given=given)
    return Attempt(step, Reply(Ending(error=error), 100, "one", **reply or {}), prepared, pipeline, output_end=7)


def after(attempt, delivered=0, recoveries=FOR_GENERATION):
    return next_step(attempt, Situation(delivered, PACKS), recoveries)


TABLE = [
    (attempt(None), 0, None),
    (attempt(cancellation()), 0, None),
    (attempt(ApiError(400, "bad")), 0, None),
    (attempt(StaleConnection(502, "closed", "backend_connection_lost"), retries=1), 0, steps.reconnect),
    (attempt(ApiError(503, "loading"), reply={"waking": True}, retries=1), 0, steps.wait_for_waking),
    (attempt(ApiError(503, "loading"), reply={"waking": True}, waking_since=89), 0, steps.retry),
    (attempt(TOO_LONG, fields={"max_tokens": 32000}), 0, steps.lower_max_tokens),
    (attempt(TOO_LONG, fields={"max_tokens": 32000, "rules": [{"fit": False}]}), 0, None),
    (attempt(ApiError(404, "no"), "tgi-native", {"prompt": "Hi"}, reply={"raw": Raw(404)}), 0, steps.try_other_path),
    (attempt(LOST, pipeline=OPEN), 0, steps.retry),
    (attempt(LOST, pipeline=OPEN), 3, steps.resume),
    (attempt(LOST, pipeline=OPEN, kept=3), 3, steps.retry),
    (attempt(LOST, pipeline=SimpleNamespace(lacks_only_usage=True)), 0, steps.resume),
    (attempt(LOST), 3, None),
    (attempt(LOST, pipeline=OPEN, retries=1), 3, None),
    (attempt(diverged(), pipeline=OPEN, given=(3, 1), retries=1), 3, steps.repeat_instead),
    (attempt(diverged(), pipeline=OPEN), 3, None),
    (attempt(LOST, retries=1), 0, steps.fall_back),
    (attempt(LOST, retries=1, kept=3), 3, None),
    (attempt(ApiError(429, "busy", retry_after="60")), 0, steps.fall_back),
    (attempt(ApiError(503, "full", "queue_full")), 0, steps.fall_back),
    (attempt(LOST, target=SPARE), 0, None),
    (attempt(ApiError(404, "gone")), 0, steps.follow_moved_model),
    (attempt(ApiError(404, "gone"), target=MAIN._replace(may_move=False)), 0, None),
    (attempt(NO_TOOLS, "ollama", {"tools": tools("f")}), 0, steps.learn_from_refusal),
    (attempt(NO_TOOLS, "ollama"), 0, None),
    (attempt(TOO_MANY), 0, steps.limit_attachments),
    (attempt(TOO_MANY, amendments=Amendments(most_attachments={"image": 2})), 0, None),
]
RELAYED = [
    (attempt(UNREACHABLE), 0, steps.retry_unless_acted_on),
    (attempt(LOST), 0, None),
    (attempt(NO_DIMENSIONS), 0, steps.drop_dimensions),
    (attempt(NO_DIMENSIONS, amendments=Amendments(params={"dimensions": None})), 0, None),
]


@pytest.mark.parametrize(
    ("recoveries", "last", "delivered", "recovery"),
    [*((FOR_GENERATION, *row) for row in TABLE), *((steps.FOR_SIZED_EMBEDDINGS, *row) for row in RELAYED)],
)
def test_what_follows_an_attempt(recoveries, last, delivered, recovery):
    step = after(last, delivered, recoveries)
    assert bool(step) == bool(recovery)
    assert not recovery or step == recovery(last, last.error, Situation(delivered, PACKS))


def test_every_recovery_has_a_row():
    listed = {one for name, value in vars(steps).items() if name.startswith("FOR_") for one in value}
    assert listed | {None} == {recovery for *_, recovery in TABLE + RELAYED}


@pytest.mark.parametrize(("withheld", "earlier", "asks"), [(True, 0, True), (False, 0, False), (True, 2, False)])
def test_a_faulty_turn_is_asked_again_while_the_client_has_none_of_it(withheld, earlier, asks):
    defect = Defect("format", "it is not JSON", withheld=withheld)
    last = attempt(None, amendments=Amendments(faulty_tries=(FaultyTry(defect, 1),) * earlier))
    step = after(last._replace(reply=Reply(Ending(defect=defect), 100)))
    assert (step and (step.way, step.kept)) == ((Way.ask_again, 7) if asks else None)


def test_a_retry_waits_and_prefers_another_replica():
    step = after(attempt(ApiError(503, "busy", retry_after="2")))
    assert (step.pause, step.retries, step.avoid, step.facts) == (2, 1, ("one",), None)


def test_a_fallback_starts_afresh():
    changed = Amendments(choice=1, params={"max_tokens": None})
    assert after(attempt(LOST, retries=1, amendments=changed, kept=3)) == Step(Way.fallback, SPARE)


def test_split_choices_follow_each_other():
    first = attempt(None, "tgi", {"n": 2})
    assert (after(first).amendments.choice, after(first).kept) == (1, 7)
    assert after(attempt(None, "tgi", {"n": 2}, amendments=Amendments(choice=1))) is None
