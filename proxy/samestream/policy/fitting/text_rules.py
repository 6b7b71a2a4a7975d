"""Decides how to parse a fitted request's answer: which family's markers apply, and whether it starts as reasoning."""

from dataclasses import replace

from samestream.config.packs import ModelPack, Packs
from samestream.core.messages import texts_of
from samestream.policy.fitting.draft import Draft, calls_of
from samestream.policy.fitting.promises import promise_of
from samestream.policy.plan import Plan
from samestream.policy.thinking import thinks
from samestream.repairs.rules import TextRules


def text_rules_for(plan: Plan, draft: Draft, packs: Packs) -> tuple[TextRules, bool]:
    """Returns the text rules, and whether the model may think."""
    reasoning = draft.pack.reasoning
    template = draft.template
    last = draft.messages[-1]
    thinking = thinks(draft.params, reasoning, draft.thinking)
    continues = _continues(draft)
    is_sure = True
    if continues:
        begun = "".join(texts_of(last))
        tag = reasoning.open if reasoning.open in begun and reasoning.close not in begun else ""
    elif template and template.opening and not plan.settings.pack:
        tag = template.opening.tag
        thinking |= bool(template.switch)
        is_sure = draft.dialect.renders_itself
    else:
        opened = reasoning.opened_by_template or (reasoning.opened_after_tool and last["role"] == "tool")
        tag = reasoning.open if thinking and opened else ""
        is_sure = False
    text = read_with(plan.text, draft.pack, tag, is_sure, packs)
    promise = promise_of(plan, draft, continues)
    if promise is not text.promise:
        text = replace(text, promise=promise)
    return text, thinking or bool(tag)


def _continues(draft: Draft) -> bool:
    if draft.params.get("continue_final_message") or draft.params.get("add_generation_prompt") is False:
        return True
    return draft.dialect.continues_last_turn and draft.roles[-1] == "assistant" and not calls_of(draft.messages[-1])


def read_with(text: TextRules, pack: ModelPack, opened_tag: str, is_sure: bool, packs: Packs) -> TextRules:
    """`is_sure` says that the prompt shows the opened tag, so that it is more than a pack's guess."""
    if opened_tag and opened_tag != pack.reasoning.open:
        others = (other.reasoning for other in packs.models.values() if other.reasoning.open == opened_tag)
        pack = pack.model_copy(update={"reasoning": next(others, pack.reasoning)})
    if pack is text.pack and not (opened_tag or text.starts_in_reasoning):
        return text
    return replace(text, pack=pack, starts_in_reasoning=bool(opened_tag), opened_for_sure=is_sure)
