"""Decides how to parse a fitted request's answer: which family's markers apply, and whether it starts as reasoning."""

from dataclasses import replace

from samestream.config.packs import ModelPack, Packs
from samestream.policy.fitting.draft import Draft, calls_of, texts_of
from samestream.policy.plan import Plan
from samestream.policy.thinking import thinks
from samestream.repairs.rules import TextRules


def text_rules_for(plan: Plan, draft: Draft, packs: Packs) -> tuple[TextRules, bool]:
    """Returns the text rules, and whether the model may think."""
    reasoning, template, last = draft.pack.reasoning, draft.template, draft.messages[-1]
    thinking = thinks(draft.params, reasoning, draft.thinking)
    if _continues(draft):
        begun = "".join(texts_of(last))
        tag = reasoning.open if reasoning.open in begun and reasoning.close not in begun else ""
    elif template and template.opening and not plan.settings.pack:
        tag = template.opening.tag
        thinking |= bool(template.switch)
    else:
        opened = reasoning.opened_by_template or (reasoning.opened_after_tool and last["role"] == "tool")
        tag = reasoning.open if thinking and opened else ""
    return read_with(plan.text, draft.pack, tag, packs), thinking or bool(tag)


def _continues(draft: Draft) -> bool:
    if draft.params.get("continue_final_message") or draft.params.get("add_generation_prompt") is False:
        return True
    return draft.dialect.continues_last_turn and draft.roles[-1] == "assistant" and not calls_of(draft.messages[-1])


def read_with(text: TextRules, pack: ModelPack, opened_tag: str, packs: Packs) -> TextRules:
    if opened_tag and opened_tag != pack.reasoning.open:
        others = (other.reasoning for other in packs.models.values() if other.reasoning.open == opened_tag)
        pack = pack.model_copy(update={"reasoning": next(others, pack.reasoning)})
    if pack is text.pack and bool(opened_tag) == text.starts_in_reasoning:
        return text
    return replace(text, pack=pack, starts_in_reasoning=bool(opened_tag))
