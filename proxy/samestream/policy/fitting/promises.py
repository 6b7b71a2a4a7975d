"""What a request was promised about its answer, and which parts of that the proxy has to keep itself."""

from typing import Any

from samestream.core.repair import Lesson
from samestream.policy.fitting.draft import Draft, has_function
from samestream.policy.fitting.schemas import format_schema
from samestream.policy.plan import Plan
from samestream.repairs.rules import NO_PROMISE, Promise
from samestream.repairs.validity import can_check

_PROMISING = frozenset({"tools", "response_format"})


def promise_of(plan: Plan, draft: Draft, continues: bool) -> Promise:
    """Adds the schemas that cannot be checked to `draft.ignored`. `continues`: the answer completes a begun turn."""
    asked = plan.request.params
    if _PROMISING.isdisjoint(asked):
        return NO_PROMISE
    schema = None if continues else format_schema(asked)
    if type(schema) is dict and not can_check(schema):
        draft.ignored.append("response_format.schema")
        schema = True
    functions = [tool["function"] for tool in asked.get("tools", ()) if has_function(tool)]
    strict = [function for function in functions if function.get("strict") is True]
    for function in strict:
        if "parameters" in function and not can_check(function["parameters"]):
            draft.ignored.append(f"tools.{function.get('name')}.strict")
    offered = plan.request.offered_tools()
    needs_call, named_tool = _demanded(asked.get("tool_choice"))
    needs_call = needs_call and bool(offered) and not continues

    # The client of an unstreamed request has nothing before the end, so holding costs it nothing.
    is_trusted = plan.request.stream and Lesson.unenforced not in draft.lessons
    enforces = draft.dialect.enforces
    sent = draft.params
    format_has_grammar = is_trusted and enforces.format and sent.get("response_format") == asked.get("response_format")
    is_forced = _demanded(sent.get("tool_choice"))[0]
    calls_have_grammar = is_trusted and (enforces.arguments or (enforces.forced_arguments and is_forced))
    sent_functions = [tool["function"] for tool in sent.get("tools", ()) if has_function(tool)]
    are_whole = bool(sent_functions) and all(one in strict for one in sent_functions if one.get("strict") is True)
    binding = plan.settings.enforce and plan.request.n == 1
    return Promise(
        schema,
        frozenset(str(function.get("name")) for function in strict),
        needs_call,
        named_tool if needs_call and named_tool in offered else "",
        one_call=asked.get("parallel_tool_calls") is False,
        binding=binding,
        holds_content=binding and not format_has_grammar,
        holds_calls=bool(strict) and not (calls_have_grammar and are_whole),
    )


def _demanded(choice: Any) -> tuple[bool, str]:
    """Whether a `tool_choice` demands a call, and of which tool."""
    if type(choice) is not dict:
        return choice == "required", ""
    if type(allowed := choice.get("allowed_tools")) is dict:
        return allowed.get("mode") == "required", ""
    name = choice["function"].get("name") if has_function(choice) else None
    return (True, name) if type(name) is str else (False, "")
