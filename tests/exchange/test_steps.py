"""Each recovery, with a table of attempts and no socket."""

from types import SimpleNamespace

import pytest

from samestream.core.attempt import Raw
from samestream.core.errors import ApiError, cancellation
from samestream.core.events import Ending
from samestream.dialects.registry import dialect_named
from samestream.exchange.prepare import Amendments, Facts, prepare
from samestream.exchange.steps import (
    FOR_GENERATION,
    FOR_RELAY,
    Attempt,
    Reply,
    Situation,
    Step,
    Target,
    Way,
    next_step,
)
from samestream.stream.overlap import diverged
from samestream.upstream.call import StaleConnection
from tests.support.offline import PACKS, plan_of

SPARE = Target("spare", "other", fallback_from="main")
MAIN = Target("main", "m", retries=1, wake_timeout=10, fallback=SPARE, may_move=True)
OPEN = SimpleNamespace(lacks_only_usage=False)
LOST = ApiError(502, "lost", "backend_connection_lost")
UNREACHABLE = ApiError(502, "refused", "backend_unreachable")
TOO_LONG = ApiError(400, "must be <= 2048. Given: 48 `inputs` tokens and 32000 `max_new_tokens`")


def attempt(error, dialect="openai", fields=None, pipeline=None, given=(0, 0), reply=None, **step):
    step = Step(**{"way": Way.first, "target": MAIN} | step)
    facts = Facts(dialect_named(dialect, PACKS))
    prepared = prepare(plan_of(**fields or {}), facts, PACKS, step.amendments)._replace(given=given)
    return Attempt(step, Reply(Ending(error=error), 100, "one", **reply or {}), prepared, pipeline, output_end=7)


def after(attempt, delivered=0, recoveries=FOR_GENERATION):
    return next_step(attempt, Situation(delivered, PACKS), recoveries)


@pytest.mark.parametrize(
    ("last", "delivered", "way"),
    [
        (attempt(None), 0, None),
        (attempt(cancellation()), 0, None),
        (attempt(ApiError(400, "bad")), 0, None),
        (attempt(StaleConnection(502, "closed", "backend_connection_lost"), retries=1), 0, "reconnect"),
        (attempt(ApiError(503, "loading"), reply={"waking": True}, retries=1), 0, "wake"),
        (attempt(ApiError(503, "loading"), reply={"waking": True}, waking_since=89), 0, "retry"),
        (attempt(TOO_LONG, fields={"max_tokens": 32000}), 0, "refit"),
        (attempt(TOO_LONG, fields={"max_tokens": 32000, "rules": [{"fit": False}]}), 0, None),
        (attempt(ApiError(404, "no"), "tgi-native", {"prompt": "Hi"}, reply={"raw": Raw(404)}), 0, "refit"),
        (attempt(LOST, pipeline=OPEN), 0, "retry"),
        (attempt(LOST, pipeline=OPEN), 3, "resume"),
        (attempt(LOST, pipeline=OPEN, kept=3), 3, "retry"),
        (attempt(LOST, pipeline=SimpleNamespace(lacks_only_usage=True)), 0, "resume"),
        (attempt(LOST), 3, None),
        (attempt(LOST, pipeline=OPEN, retries=1), 3, None),
        (attempt(diverged(), pipeline=OPEN, given=(3, 1), retries=1), 3, "repeat"),
        (attempt(diverged(), pipeline=OPEN), 3, None),
        (attempt(LOST, retries=1), 0, "fallback"),
        (attempt(LOST, retries=1, kept=3), 3, None),
        (attempt(ApiError(429, "busy", retry_after="60")), 0, "fallback"),
        (attempt(ApiError(503, "full", "queue_full")), 0, "fallback"),
        (attempt(LOST, target=SPARE), 0, None),
        (attempt(ApiError(404, "gone")), 0, "moved"),
        (attempt(ApiError(404, "gone"), target=MAIN._replace(may_move=False)), 0, None),
    ],
)
def test_what_follows_an_attempt(last, delivered, way):
    step = after(last, delivered)
    assert (step and step.way) == way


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


def test_a_relayed_request_is_sent_again_only_if_no_server_saw_it():
    assert after(attempt(UNREACHABLE), recoveries=FOR_RELAY).way == "retry"
    assert after(attempt(LOST), recoveries=FOR_RELAY) is None
