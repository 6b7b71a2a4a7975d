"""Reshapes a request so that all of it reaches the model. Each rule returns whether it applied."""

from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from samestream.config.dialect_pack import DialectPack
from samestream.config.packs import Packs, TemplateSupport
from samestream.core.attachments import attachments_in
from samestream.core.conversation import ParsedArguments
from samestream.core.jsonio import Object
from samestream.core.repair import Fit, Lesson
from samestream.core.request import Request
from samestream.policy.fitting.attachments import (
    convert_media,
    move_result_media,
    note_attachments,
    note_pictures,
    read_files,
)
from samestream.policy.fitting.completions import filled_in
from samestream.policy.fitting.draft import NO_MEDIA, Draft, Media
from samestream.policy.fitting.offered_tools import describe_tools, drop_empty_lists, narrow_tools
from samestream.policy.fitting.reasoning import move_past_reasoning, nearest_effort, set_thinking_switch
from samestream.policy.fitting.schemas import describe_format, simplify_schemas, withhold_format
from samestream.policy.fitting.system_messages import join_systems, move_late_system, rename_developer, system_to_user
from samestream.policy.fitting.template import ChatTemplate, model_pack
from samestream.policy.fitting.text_rules import text_rules_for
from samestream.policy.fitting.thoughts import (
    join_notes,
    keep_thoughts,
    keeps_old_thoughts,
    restore_thoughts,
    shows_thoughts,
)
from samestream.policy.fitting.tool_turns import fix_past_arguments, map_call_ids, name_tool_results, tool_turns_as_text
from samestream.policy.fitting.turn_order import (
    add_assistant_turn,
    add_first_turn,
    continue_last_turn,
    drop_empty_turn,
    join_turns,
)
from samestream.policy.plan import Plan
from samestream.repairs.rules import TextRules

_EVERY_CHAT = frozenset({"messages"})


class FittingRule(NamedTuple):
    name: Fit
    apply: Callable[[Draft], bool]
    # Parameters, roles, fields of messages, or `attachment`. A chat with none of them skips the rule.
    subjects: Set[str] = _EVERY_CHAT


# The order matters: no rule produces something that an earlier rule would have to fix.
RULES = (
    FittingRule(Fit.drop_empty_lists, drop_empty_lists, {"tools", "tool_calls"}),
    FittingRule(Fit.drop_empty_turn, drop_empty_turn, {"assistant"}),
    FittingRule(Fit.set_thinking_switch, set_thinking_switch),
    FittingRule(Fit.nearest_effort, nearest_effort, {"reasoning_effort", "chat_template_kwargs", "think"}),
    FittingRule(Fit.move_result_media, move_result_media, {"attachment"}),
    FittingRule(Fit.note_pictures, note_pictures, {"attachment"}),
    FittingRule(Fit.note_attachments, note_attachments, {"attachment"}),
    FittingRule(Fit.read_files, read_files, {"attachment"}),
    FittingRule(Fit.convert_media, convert_media, {"attachment"}),
    FittingRule(Fit.keep_thoughts, keep_thoughts, {"tools"}),
    FittingRule(Fit.join_notes, join_notes, {"tool"}),
    FittingRule(Fit.narrow_tools, narrow_tools, {"tools"}),
    FittingRule(Fit.describe_format, describe_format, {"response_format"}),
    FittingRule(Fit.withhold_format, withhold_format, {"response_format"}),
    FittingRule(Fit.simplify_schemas, simplify_schemas, {"tools", "response_format"}),
    FittingRule(Fit.move_past_reasoning, move_past_reasoning, {"reasoning", "reasoning_content"}),
    FittingRule(Fit.fix_past_arguments, fix_past_arguments, {"tool_calls"}),
    FittingRule(Fit.describe_tools, describe_tools, {"tools"}),
    FittingRule(Fit.tool_turns_as_text, tool_turns_as_text, {"tool_calls", "tool"}),
    FittingRule(Fit.name_tool_results, name_tool_results, {"tool"}),
    FittingRule(Fit.map_call_ids, map_call_ids, {"tool_calls", "tool"}),
    FittingRule(Fit.rename_developer, rename_developer, {"developer"}),
    FittingRule(Fit.join_systems, join_systems, {"system"}),
    FittingRule(Fit.move_late_system, move_late_system, {"system"}),
    FittingRule(Fit.system_to_user, system_to_user, {"system", "developer"}),
    FittingRule(Fit.add_assistant_turn, add_assistant_turn, {"tool"}),
    FittingRule(Fit.join_turns, join_turns),
    FittingRule(Fit.add_first_turn, add_first_turn, {"assistant", "system", "developer"}),
    FittingRule(Fit.continue_last_turn, continue_last_turn, {"assistant"}),
)


class Fitted(NamedTuple):
    plan: Plan
    changes: list[str]
    ignored: list[str]
    template: Object | None  # what was known of the template, for the record


def draft_of(
    plan: Plan,
    dialect: DialectPack,
    packs: Packs,
    template: ChatTemplate | None,
    lessons: Set[Lesson] = frozenset(),
    media: Media = NO_MEDIA,
) -> Draft:
    pack = plan.text.pack if plan.settings.pack else model_pack(plan.text.pack, template, packs)
    supports = template.supports if template else pack.template
    if template and plan.settings.pack:  # values set in a rule's pack override the probed values
        supports = supports.model_copy(update=pack.template.model_dump(exclude_unset=True))
    if Lesson.no_tools in lessons or (Lesson.no_grammar in lessons and "response_format" not in plan.request.params):
        supports = TemplateSupport(**supports.model_dump() | {"tools": False, "tool_turns": False})
    elif Lesson.no_tool_turns in lessons:
        supports = TemplateSupport(**supports.model_dump() | {"tool_turns": False})
    arguments = plan.conversation.arguments if plan.conversation else ParsedArguments()
    return Draft(plan.request, pack, dialect, supports, template, lessons, arguments, media)


def fit(
    plan: Plan,
    dialect: DialectPack,
    packs: Packs,
    template: ChatTemplate | None = None,
    lessons: Set[Lesson] = frozenset(),
    thoughts: Mapping[int, str] | None = None,
    media: Media = NO_MEDIA,
) -> Fitted:
    """`template` holds the results of probing the backend. If it is None, the model's pack decides."""
    request = plan.request
    if request.kind != "chat":
        filled = filled_in(plan, dialect) if plan.settings.fit else None
        return Fitted(filled, [Fit.fill_in_middle], [], None) if filled else Fitted(plan, [], [], None)
    draft = draft_of(plan, dialect, packs, template, lessons, media)
    changes = [Fit.drop_nonce.value] if plan.had_nonce else []
    if thoughts and restore_thoughts(draft, thoughts):
        changes.append(Fit.restore_thoughts.value)
    if plan.settings.fit:
        changes += _apply_rules(draft)
    text, thinks = text_rules_for(plan, draft, packs)
    if draft.params != request.params or text is not plan.text or thinks != plan.thinks:
        plan = plan._replace(request=_with_params(request, draft.params), text=text, thinks=thinks)
    return Fitted(plan, changes, draft.ignored, _described(draft, text))


def _with_params(request: Request, params: Object) -> Request:
    """If only the messages differ, the request keeps the results that it shares with others."""
    if params | {"messages": None} == request.params | {"messages": None}:
        return request.with_input(params["messages"])
    return request._replace(params=params, memo=None)


def _apply_rules(draft: Draft) -> list[str]:
    """Returns the names of the rules that applied."""
    applied = []
    present = _subjects_of(draft)
    if any(attachments_in(draft.messages)):
        present.add("attachment")
    for rule in RULES:
        if not present.isdisjoint(rule.subjects) and rule.apply(draft):
            applied.append(rule.name.value)
            present = _subjects_of(draft) | (present & {"attachment"})
    return applied


def _subjects_of(draft: Draft) -> set[str]:
    return set(draft.params).union(draft.roles, *draft.messages)


def _described(draft: Draft, text: TextRules) -> Object:
    template = draft.template
    known: Object = {"source": "backend" if template else "pack", "pack": text.pack.pack}
    if text.starts_in_reasoning:
        known["opens"] = text.pack.reasoning.open
    if template:
        known["refuses"] = template.supports.refused
    if template and template.unknown_markers:
        known["unknown_markers"] = list(template.unknown_markers)
    if shows_thoughts(draft.pack, template):
        known["thoughts"] = "all" if keeps_old_thoughts(draft) else "current"
    if text.streamed and text.promise.binding and (text.promise.strict or text.promise.format is not None):
        known["holds"] = [name for name in ("content", "calls") if getattr(text.promise, f"holds_{name}")]
    return known
