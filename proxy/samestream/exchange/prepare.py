"""Turns a plan into the request that one backend gets."""

from collections.abc import Mapping, Set
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from samestream.config.packs import Packs
from samestream.core.attachments import Reading
from samestream.core.jsonio import Object
from samestream.core.repair import Fit, Lesson
from samestream.dialects.dialect import AnswerRules, Dialect, Outgoing
from samestream.policy.fitting import fit
from samestream.policy.fitting.attachments import to_be_read
from samestream.policy.fitting.ceiling import ceiling_cuts_prompt, without_limit
from samestream.policy.fitting.choices import count_requests, single_choice
from samestream.policy.fitting.draft import Media
from samestream.policy.fitting.template import ChatTemplate
from samestream.policy.plan import Plan
from samestream.policy.tries import FaultyTry


class Facts(NamedTuple):
    """What had to be asked of the backend before a request can be prepared."""

    dialect: Dialect
    entry: Object | None = None  # the model's entry in the backend's list
    template: ChatTemplate | None = None
    lessons: Set[Lesson] = frozenset()  # from earlier requests
    thoughts: Mapping[int, str] = MappingProxyType({})  # that the client dropped, by assistant turn
    readings: Mapping[str, Reading] = MappingProxyType({})  # of attachments that the server cannot read
    cut_input: Any = None  # the fitted messages or prompt, after `truncate` has shortened them
    truncated: Object | None = None  # the token counts before and after that


class Amendments(NamedTuple):
    """What earlier attempts on the same backend have changed about the request."""

    choice: int = 0  # which choice to ask for, if each needs a request of its own
    params: Mapping[str, Any] = MappingProxyType({})  # None removes a parameter
    fitted: tuple[str, ...] = ()  # the names of those changes
    other_path: bool = False
    lessons: frozenset[Lesson] = frozenset()  # from this request's refusals
    most_attachments: Mapping[str, int] = MappingProxyType({})  # by kind, from this request's refusals
    faulty_tries: tuple[FaultyTry, ...] = ()


class Prepared(NamedTuple):
    plan: Plan  # fitted to the backend
    facts: Facts
    outgoing: Outgoing
    fitted: list[str]
    ignored: list[str]
    template: Object | None  # what was known of the template, for the record
    requests: int  # how many requests the whole answer takes
    given: tuple[int, int] = (0, 0)  # the characters and tokens of the answer that a continuation's prompt holds
    continues_thought: bool = False  # the prompt ends with the closed thought of a dead turn


def prepare(plan: Plan, facts: Facts, packs: Packs, amendments: Amendments) -> Prepared:
    """Raises ApiError if the backend cannot be asked for this. `plan` already has any faulty tries' turns."""
    pack = facts.dialect.pack
    lessons = facts.lessons | amendments.lessons
    media = Media(facts.readings, amendments.most_attachments)
    plan, fitted, ignored, template = fit(plan, pack, packs, facts.template, lessons, facts.thoughts, media)
    if facts.truncated:
        plan = _with_cut_input(plan, facts.cut_input)
    request = plan.request
    requests = 1
    if plan.settings.fit:
        requests = count_requests(request, pack)
        if unlimited := without_limit(request, pack):
            request = request.with_params(unlimited)
            fitted.append(Fit.no_token_limit)
        if ceiling_cuts_prompt(request, pack, facts.entry):
            request = request.with_params({"max_tokens": None})
            fitted.append(Fit.lower_max_tokens)
    if Lesson.no_seed in lessons and request.samples_with_assumed_seed:
        request = request.with_params({"seed": None})
        fitted.append(Fit.withhold_seed)
    if requests > 1:
        request = single_choice(request, amendments.choice)
        fitted.append(Fit.split_choices)
    if amendments.params:
        request = request.with_params(amendments.params)
    fitted += [name for name in amendments.fitted if name not in fitted]
    if request is not plan.request:
        plan = plan._replace(request=request)
    outgoing = encode(plan, facts.dialect)
    if amendments.other_path and outgoing.other_path:
        outgoing = replace(outgoing, path=outgoing.other_path, other_path=None)
    return Prepared(plan, facts, outgoing, fitted, outgoing.ignored + ignored, template, requests)


def would_change(prepared: Prepared, lesson: Lesson, packs: Packs) -> bool:
    """Whether a lesson would make a difference to a request. If not, the same refusal would come again."""
    pack = prepared.facts.dialect.pack
    template = prepared.facts.template
    if lesson is Lesson.no_prefill:
        return Fit.continue_last_turn in prepared.fitted
    if to_be_read(prepared.plan.request, pack, {lesson}):
        return True
    with_it = fit(prepared.plan, pack, packs, template, {lesson}).plan.request.params
    return with_it != fit(prepared.plan, pack, packs, template).plan.request.params


def _with_cut_input(plan: Plan, cut_input: object) -> Plan:
    plan = plan.with_input(cut_input)
    if plan.text.echoed:
        return plan._replace(text=replace(plan.text, echoed=plan.request.prompts))
    return plan


def encode(plan: Plan, dialect: Dialect) -> Outgoing:
    """The request in the backend's dialect, given what the pipeline will do to its answer."""
    enforces_stops = bool(plan.text.stops) and not plan.text.echoed
    return dialect.encode(plan.request, AnswerRules(enforces_stops, plan.thinks, plan.settings.on_loop != "flag"))
