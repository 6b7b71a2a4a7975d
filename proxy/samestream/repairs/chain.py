"""Which stages a choice needs, and in which order."""

from samestream.repairs.calls import CallIdentity
from samestream.repairs.channels import Channels
from samestream.repairs.echo import Echo
from samestream.repairs.end_tokens import EndTokens
from samestream.repairs.loops import LoopGuard
from samestream.repairs.rules import TextRules
from samestream.repairs.spacing import Spacing
from samestream.repairs.stage import Progress, Stage
from samestream.repairs.stops import Stops
from samestream.repairs.text_calls import TextCalls
from samestream.repairs.thinking import DropReasoning, InlineReasoning, Thinking


def build_chain(rules: TextRules, index: int, output: Stage, progress: Progress) -> Stage:
    """Built from the client's end backwards; text flows through it from the bottom of this function up."""
    settings, switches, pack = rules.settings, rules.settings.repairs, rules.pack
    lifts_calls = bool(rules.tools) and switches.lift_tool_calls

    stage: Stage = CallIdentity(output, progress, rules)
    if settings.reasoning == "inline":
        stage = InlineReasoning(stage, progress)
    elif settings.reasoning == "drop":
        stage = DropReasoning(stage, progress)
    if lifts_calls or settings.trim:
        stage = Spacing(stage, progress, settings.trim)
    if rules.stops:
        # A stop can turn a token in mid-answer into the last one.
        stage = Stops(EndTokens(stage, progress, rules.end_tokens), progress, rules.stops)
    if lifts_calls:
        formats = [form for form in pack.tool_calls if form.open or not rules.constrained]
        stage = TextCalls(stage, progress, formats, rules.tools, rules.stops)
    if rules.chat and pack.channels:
        stage = Channels(stage, progress, rules)
    elif rules.chat and switches.lift_reasoning:
        stage = Thinking(stage, progress, pack.reasoning, rules.starts_in_reasoning)
    stage = LoopGuard(EndTokens(stage, progress, rules.end_tokens), progress, settings.on_loop)
    if rules.echoed:
        stage = Echo(stage, progress, rules.echoed[index // rules.n % len(rules.echoed)], output)
    return stage
