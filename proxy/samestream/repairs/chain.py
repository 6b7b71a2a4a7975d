"""Which stages a choice needs, and in which order."""

from samestream.repairs.calls.arguments import MendArguments
from samestream.repairs.calls.checks import CallCheck, ForcedCall
from samestream.repairs.calls.doubled import DoubledCalls
from samestream.repairs.calls.identity import CallIdentity
from samestream.repairs.calls.lifting import ReasoningCalls, TextCalls
from samestream.repairs.json.response_format import JsonAnswer
from samestream.repairs.markers import Markers
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Progress, Stage
from samestream.repairs.text.bare_channels import BareChannels
from samestream.repairs.text.channels import Channels
from samestream.repairs.text.echo import Echo
from samestream.repairs.text.loops import LoopGuard
from samestream.repairs.text.reasoning import (
    DeadTurn,
    DropContent,
    DropReasoning,
    InlineReasoning,
    Thinking,
    UnmarkedAnswer,
)
from samestream.repairs.text.special_tokens import EndTokens, Wrappers
from samestream.repairs.text.stops import NextTurn, Stops
from samestream.repairs.text.white_space import Spacing


def build_chain(rules: TextRules, index: int, output: Stage, progress: Progress) -> Stage:
    """Builds the chain from last stage to first, so text flows from the bottom of this function to the top."""
    settings = rules.settings
    switches = settings.repairs
    pack = rules.pack
    promise = rules.promise
    lifts_calls = bool(rules.tools) and switches.lift_tool_calls
    bare_calls = not (rules.constrained or pack.channels)  # otherwise, JSON without a marker is an ordinary answer
    formats = [form for form in pack.tool_calls if form.open or bare_calls] if lifts_calls else []

    stage = output
    if settings.reasoning == "drop" or rules.after_defect:
        stage = DropReasoning(stage, progress)
    elif settings.reasoning == "inline":
        stage = InlineReasoning(stage, progress)
    if rules.after_defect == "call" and promise.needs_call:
        stage = DropContent(stage, progress)
    if rules.tools or promise.allowed is not None:
        stage = CallCheck(stage, progress, rules)
    if lifts_calls:
        stage = DoubledCalls(stage, progress)
    if rules.tools and (switches.type_arguments or switches.mend_json):
        stage = MendArguments(stage, progress, rules)
    stage = CallIdentity(stage, progress, rules)
    if promise.needs_call:
        stage = ForcedCall(stage, progress, promise)
    elif promise.format is not None:
        stage = JsonAnswer(stage, progress, promise, switches.mend_json)
    if rules.chat and settings.enforce and rules.n == 1:
        stage = DeadTurn(stage, progress, promise)
    if lifts_calls or settings.trim:
        stage = Spacing(stage, progress, settings.trim)
    if rules.stops or rules.next_turn:
        # A stop can make an end token in mid-answer the last token, so EndTokens runs again after it.
        stage = EndTokens(stage, progress, rules.end_tokens)
    if rules.stops:
        stage = Stops(stage, progress, Markers(rules.stops))
    if rules.next_turn:
        stage = NextTurn(stage, progress, rules)
    if rules.chat and pack.wrappers and switches.drop_end_token:
        stage = Wrappers(stage, progress, pack.wrappers)
    if lifts_calls:
        stage = TextCalls(stage, progress, formats, rules)
    if rules.starts_in_reasoning and not rules.opened_for_sure and switches.lift_reasoning:
        stage = UnmarkedAnswer(stage, progress, rules.streamed)
    if lifts_calls:
        stage = ReasoningCalls(stage, progress, formats, rules.tools)
    if rules.chat and pack.channels:
        stage = Channels(stage, progress, rules)
        if switches.lift_reasoning and pack.channel_format.recipient_is_tool:
            stage = BareChannels(stage, progress, rules.tools)
    elif rules.chat and switches.lift_reasoning:
        stage = Thinking(stage, progress, rules)
    stage = LoopGuard(EndTokens(stage, progress, rules.end_tokens), progress, settings.on_loop)
    if rules.echoed:
        stage = Echo(stage, progress, rules.echoed[index // rules.n % len(rules.echoed)], output)
    return stage
