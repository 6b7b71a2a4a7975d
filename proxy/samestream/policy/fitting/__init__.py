"""Reshapes a request so that all of it reaches the model. Each rule has a file, and returns whether it applied."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from samestream.config.packs import DialectPack, Packs
from samestream.core.jsonio import Object
from samestream.core.repair import Fit
from samestream.core.request import THINKING
from samestream.policy.fitting.call_arguments import fix_past_arguments
from samestream.policy.fitting.call_ids import map_call_ids
from samestream.policy.fitting.developer import rename_developer
from samestream.policy.fitting.draft import Draft
from samestream.policy.fitting.effort import nearest_effort
from samestream.policy.fitting.first_turn import add_first_turn
from samestream.policy.fitting.late_system import move_late_system
from samestream.policy.fitting.leading_systems import join_systems
from samestream.policy.fitting.no_system import system_to_user
from samestream.policy.fitting.past_reasoning import move_past_reasoning
from samestream.policy.fitting.reading import text_rules_for
from samestream.policy.fitting.repeated_roles import join_turns
from samestream.policy.fitting.result_names import name_tool_results
from samestream.policy.fitting.template import ChatTemplate, model_pack
from samestream.policy.fitting.thinking_switch import set_thinking_switch
from samestream.policy.fitting.tool_choice import narrow_tools
from samestream.policy.fitting.tool_schemas import simplify_schemas
from samestream.policy.fitting.tool_turns import tool_turns_as_text
from samestream.policy.fitting.tools_in_prompt import describe_tools
from samestream.policy.fitting.user_after_tool import add_assistant_turn
from samestream.policy.plan import Plan

# The order matters: no rule produces something that an earlier rule would have to fix.
RULES: dict[Fit, Callable[[Draft], bool]] = {
    Fit.set_thinking_switch: set_thinking_switch,
    Fit.nearest_effort: nearest_effort,
    Fit.narrow_tools: narrow_tools,
    Fit.simplify_schemas: simplify_schemas,
    Fit.move_past_reasoning: move_past_reasoning,
    Fit.fix_past_arguments: fix_past_arguments,
    Fit.describe_tools: describe_tools,
    Fit.tool_turns_as_text: tool_turns_as_text,
    Fit.name_tool_results: name_tool_results,
    Fit.map_call_ids: map_call_ids,
    Fit.rename_developer: rename_developer,
    Fit.join_systems: join_systems,
    Fit.move_late_system: move_late_system,
    Fit.system_to_user: system_to_user,
    Fit.add_assistant_turn: add_assistant_turn,
    Fit.join_turns: join_turns,
    Fit.add_first_turn: add_first_turn,
}


@dataclass(slots=True)
class Fitted:
    plan: Plan
    changes: list[str]
    ignored: list[str]
    template: Object | None  # what was known of the template, for the record


def draft_of(plan: Plan, dialect: DialectPack, packs: Packs, template: ChatTemplate | None) -> Draft:
    pack = plan.text.pack if plan.settings.pack else model_pack(plan.text.pack, template, packs)
    takes = template.takes if template else pack.template
    if template and plan.settings.pack:  # values set in a rule's pack override the probed values
        takes = takes.model_copy(update=pack.template.model_dump(exclude_unset=True))
    return Draft(plan.request, pack, dialect, takes, template)


def fit(plan: Plan, dialect: DialectPack, packs: Packs, template: ChatTemplate | None = None) -> Fitted:
    """`template` holds the results of probing the backend. If it is None, the model's pack decides."""
    request, changes = plan.request, [Fit.drop_nonce.value] if plan.had_nonce else []
    if request.kind != "chat":
        return Fitted(plan, changes, [], None)
    draft = draft_of(plan, dialect, packs, template)
    changes += [name.value for name, rule in RULES.items() if rule(draft)] if plan.settings.fit else []
    text, thinks = text_rules_for(plan, draft, packs)
    draft.params.pop(THINKING, None)
    if draft.params | {"messages": None} == request.params | {"messages": None}:
        request = request.with_input(draft.messages)
    else:
        request = replace(request, params=draft.params, memo={})
    known = {"source": "backend" if template else "pack", "pack": text.pack.pack}
    if text.starts_in_reasoning:
        known["opens"] = text.pack.reasoning.open
    described = known | {"refuses": template.takes.refused} if template else known
    return Fitted(Plan(request, plan.rules, plan.settings, text, thinks), changes, draft.ignored, described)
