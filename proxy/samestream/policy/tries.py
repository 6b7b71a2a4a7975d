"""A turn that broke a promise or died in its thinking gets another try. This says how to ask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from samestream.core.events import Call, Defect, Ending
from samestream.core.jsonio import Object
from samestream.core.request import Request
from samestream.policy.plan import Plan
from samestream.policy.thinking import without_thinking

MOST_TRIES = 3
_CHARACTERS_A_TOKEN = 3  # on the low side, so that an estimate does not exceed the client's limit


class FaultyTry(NamedTuple):
    """A try that ended in a defect."""

    defect: Defect
    tokens: int  # how many the model wrote


def faulty_try(ending: Ending, defect: Defect) -> FaultyTry:
    if ending.usage:
        return FaultyTry(defect, ending.usage["completion_tokens"])
    written = len(defect.text) + sum(len(call.arguments) for call in defect.calls)
    return FaultyTry(defect, written // _CHARACTERS_A_TOKEN + 1)


def may_try_again(request: Request, earlier: Sequence[FaultyTry], latest: FaultyTry) -> bool:
    """`request` is that of the latest try. All tries together stay within the client's token limit."""
    limit = request.params.get("max_tokens", -1)
    has_room = limit < 0 or latest.tokens < limit
    died_before = latest.defect.kind == "dead" and any(one.defect.kind == "dead" for one in earlier)
    return latest.defect.withheld and has_room and not died_before and len(earlier) + 1 < MOST_TRIES


def asked_again(plan: Plan, earlier: Sequence[FaultyTry]) -> Plan:
    """The plan with each faulty answer and a sentence about it, and with the constraint that prevents it."""
    if not earlier:
        return plan
    request = plan.request
    defect = earlier[-1].defect
    turns = [turn for one in earlier for turn in _feedback(one.defect)]
    changes: Object = {"messages": [*request.input, *turns]}
    if (limit := request.params.get("max_tokens", -1)) > 0:
        changes["max_tokens"] = limit - sum(one.tokens for one in earlier)
    kinds = {one.defect.kind for one in earlier}
    if "format" in kinds and "tools" in request.params:
        changes["tool_choice"] = "none"  # the model has chosen to answer, so the format's grammar may apply
    if calls := next((one.defect.calls for one in earlier if one.defect.calls), ()):
        changes["tool_choice"] = _forced(request, calls)
    request = request.with_params(changes)
    if "dead" in kinds:
        request = without_thinking(request, plan.text.pack.reasoning)
    return plan._replace(request=request, text=replace(plan.text, after_defect=defect.kind))


def _forced(request: Request, calls: Sequence[Call]) -> object:
    """The `tool_choice` that asks for these calls again. It never allows more than the client's."""
    choice = request.params.get("tool_choice")
    allowed = request.tool_choice.names
    if allowed and not allowed.issuperset(call.name for call in calls):
        return choice
    if len(calls) == 1:
        return {"type": "function", "function": {"name": calls[0].name}}
    return choice if allowed else "required"


def _feedback(defect: Defect) -> list[Object]:
    if defect.kind == "dead":
        complaint = "That was your thinking. Now act on it: give your answer, or call a tool."
    else:
        complaint = f"That was not accepted, because {defect.reason}. Try again, and correct this."
    if not defect.calls:
        return [{"role": "assistant", "content": defect.text.strip() or "…"}, {"role": "user", "content": complaint}]
    calls = [
        {"id": one.id, "type": "function", "function": {"name": one.name, "arguments": one.arguments}}
        for one in defect.calls
    ]
    results = [
        {"role": "tool", "tool_call_id": one.id, "content": f"No tool was run. {complaint}"} for one in defect.calls
    ]
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *results]
