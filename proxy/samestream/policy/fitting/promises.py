"""What a request was promised about its answer, and which parts of that the proxy has to keep itself."""

from samestream.core.repair import Lesson
from samestream.core.request import ToolChoice
from samestream.policy.fitting.draft import Draft, has_function
from samestream.policy.fitting.schemas import format_schema
from samestream.policy.plan import Plan
from samestream.repairs.json.validity import can_check, count_patterns
from samestream.repairs.rules import NO_PROMISE, Promise

_PROMISING = frozenset({"tools", "response_format"})


def promise_of(plan: Plan, draft: Draft, continues: bool) -> Promise:
    """Adds the schemas that cannot be checked to `draft.ignored`. `continues`: the answer completes a begun turn."""
    asked = plan.request.params
    if _PROMISING.isdisjoint(asked):
        return NO_PROMISE
    schema = None if continues else format_schema(asked)
    functions = [tool["function"] for tool in asked.get("tools", ()) if has_function(tool)]
    strict = [function for function in functions if function.get("strict") is True]
    schemas = {"response_format.schema": schema} if type(schema) is dict else {}
    schemas |= {f"tools.{one.get('name')}.strict": one["parameters"] for one in strict if "parameters" in one}
    patterns = count_patterns(list(schemas.values())) if schemas else 0
    draft.ignored += [name for name, one in schemas.items() if not can_check(one, patterns)]
    offered = plan.request.offered_tools().keys()
    choice = plan.request.tool_choice
    needs_call = choice.demands_call and bool(offered) and not continues
    # A choice of tools that are not offered is the client's mistake, and promises nothing.
    is_limited = "tools" in asked and choice.names is not None and (not choice.names or choice.names & offered)

    # The client of an unstreamed request has nothing before the end, so holding costs it nothing.
    is_trusted = plan.request.stream and Lesson.unenforced not in draft.lessons
    enforces = draft.dialect.enforces
    sent = draft.params
    format_has_grammar = is_trusted and enforces.format and sent.get("response_format") == asked.get("response_format")
    is_forced = ToolChoice.read(sent.get("tool_choice")).demands_call
    calls_have_grammar = is_trusted and (enforces.arguments or (enforces.forced_arguments and is_forced))
    sent_functions = [tool["function"] for tool in sent.get("tools", ()) if has_function(tool)]
    are_whole = bool(sent_functions) and all(one in strict for one in sent_functions if one.get("strict") is True)
    binding = plan.settings.enforce
    return Promise(
        schema,
        frozenset(str(function.get("name")) for function in strict),
        needs_call,
        choice.names if is_limited else None,
        choice.named if needs_call and is_limited else "",
        one_call=asked.get("parallel_tool_calls") is False,
        binding=binding,
        holds_content=binding and not format_has_grammar,
        holds_calls=bool(strict) and not (calls_have_grammar and are_whole),
        patterns=patterns,
    )
