"""Compares two deployments' measurements, layer by layer."""

import difflib
import math
import re
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from samestream.core.jsonio import Object
from samestream.verify.baseline import Context, Measurement, Sample
from samestream.verify.defaults import differences_in_ends, differences_in_sampling, early_ends
from samestream.verify.weights import Status, Weights, compare_weights

Pairs = list[tuple[Sample, Sample]]
# Llama 3, gpt-oss, Granite and others write today's date into the prompt.
_DATE = re.compile(r"\b(\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]{2,8} \d{4}|[A-Z][a-z]{2,8} \d\d?, \d{4})\b")
_SAME_DAY_SECONDS = 3600
_FORMS = {
    "structure": "as structure",
    "invalid": "as structure that does not fit the schema",
    "text": "as plain text",
    "refused": "as an error",
}
_NEXT_STEP = (
    "To decide, verify the reference against a baseline of itself after a restart. If that is `same`, the candidate "
    "differs slightly. More prompts, with --prompts, make the test stronger."
)


class Layer(NamedTuple):
    status: Status
    summary: str
    diff: Sequence[str] = ()  # lines that start with a space, `-` or `+`


def _as_json(layer: Layer | Weights) -> Object:
    prompts = {"prompts": [one._asdict() for one in layer.prompts]} if isinstance(layer, Weights) else {}
    return layer._asdict() | prompts


def equal_prompts(reference: Sample, other: Sample) -> bool:
    """Whether the model saw the same tokens, as far as the servers show."""
    if reference.token_ids and other.token_ids:
        return reference.token_ids == other.token_ids
    if reference.prompt_tokens and other.prompt_tokens and reference.prompt_tokens != other.prompt_tokens:
        return False
    one = reference.prompt or ""
    two = other.prompt or ""
    return one.endswith(two) or two.endswith(one)  # some servers do not show the start token


def _other_date(reference: Sample, other: Sample) -> bool:
    one, two = (_DATE.sub("", sample.prompt or "") for sample in (reference, other))
    dates = [_DATE.findall(sample.prompt or "") for sample in (reference, other)]
    return all(dates) and dates[0] != dates[1] and (one.endswith(two) or two.endswith(one))


def hides_date(reference: Sample, other: Sample) -> bool:
    """Whether two prompts of equal length might differ in a date, because a server does not show its prompt."""
    if (reference.token_ids and other.token_ids) or (reference.prompt and other.prompt):
        return False
    shown = reference.prompt or other.prompt
    return not shown or bool(_DATE.search(shown))


def _is_recent(measured: float | None) -> bool:
    return measured is not None and abs(time.time() - measured) < _SAME_DAY_SECONDS


def judge_weights(pairs: Pairs, measured: float | None) -> Weights:
    """`measured` is when the reference was. After the day has changed, a date in a prompt must not pass for weights."""
    certain = [pair for pair in pairs if not pair[1].may_hide_date]
    weights = compare_weights(pairs)
    if _is_recent(measured) or len(certain) == len(pairs) or weights.status == "same":
        return weights
    if (surely := compare_weights(certain)).status != "not examined":
        return surely
    advice = " A date in the unseen prompts could cause that, so compare with the running reference, with --reference."
    return (
        weights._replace(status="inconclusive", summary=weights.summary + advice)
        if weights.status == "different"
        else weights
    )


def compare_templates(pairs: Pairs) -> Layer:
    for one, other in pairs:
        # A server without a tool parser refuses tools, and the `parsing` layer reports that.
        if bool(one.refusal) != bool(other.refusal) and not _is_about_parser(one, other):
            side = "reference" if one.refusal else "candidate"
            return Layer("different", f"Only the {side} refuses `{one.name}`: {one.refusal or other.refusal}")
    known = [(a, b) for a, b in pairs if (a.prompt_tokens and b.prompt_tokens) or (a.prompt and b.prompt)]
    if not known:
        return Layer("not examined", "One side shows neither its prompts nor their token counts.")
    rendered = [(a, b) for a, b in known if a.prompt and b.prompt and "messages" in a.request]
    if not (differing := [(a, b) for a, b in known if not (equal_prompts(a, b) or _other_date(a, b))]):
        if rendered:
            return Layer("same", f"{len(known)} prompts are rendered alike.")
        return Layer("same", f"{len(known)} prompts have equal token counts. One side does not show their text.")
    one, other = min(differing, key=lambda pair: (pair not in rendered, pair[0].prompt_tokens or 0))
    summary = f"{len(differing)} of {len(known)} prompts differ."
    if one.prompt_tokens and other.prompt_tokens:
        summary += f" `{one.name}` has {other.prompt_tokens} tokens, and {one.prompt_tokens} on the reference."
    return Layer("different", summary + _start_token(one, other), _diff(one, other))


def _is_about_parser(reference: Sample, other: Sample) -> bool:
    """A refusal by the template itself names no parser, and comes only for some conversations with tools."""
    is_by_template = re.search("(?i)template|jinja|raise_exception", reference.refusal or other.refusal)
    return "tools" in reference.request and not is_by_template


def _start_token(reference: Sample, other: Sample) -> str:
    one = reference.token_ids or []
    two = other.token_ids or []
    if one and two and (one == two[1:] or two == one[1:]):
        return f" The candidate {'adds a' if len(two) > len(one) else 'lacks the'} start token."
    return " The text is equal, so the tokens differ." if reference.prompt and reference.prompt == other.prompt else ""


def _diff(reference: Sample, other: Sample) -> list[str]:
    if not (reference.prompt and other.prompt):
        return []
    one = reference.prompt.split("\n")
    two = other.prompt.split("\n")
    if one == two:
        one, two = ([f"token {number}" for number in sample.token_ids or ()] for sample in (reference, other))
    lines = list(difflib.unified_diff(one, two, lineterm="", n=2))[3:]
    return [" …" if line.startswith("@@") else line for line in lines[:200]]


def _defaults(
    reference: Measurement, candidate: Measurement, pairs: Pairs, same_model: bool
) -> tuple[Layer, list[str]]:
    """Also returns the parts that could not be compared."""
    names = [name for name in reference.defaults if name in candidate.defaults]
    differing = [
        f"With no {name} set, the candidate {candidate.defaults[name]} and the reference {reference.defaults[name]}."
        for name in names
        if reference.defaults[name] != candidate.defaults[name]
    ]
    parts: dict[str, list[str] | None] = {"sampling values": None, "how answers end": None}
    # Each kind of server has defaults and a random generator of its own.
    if reference.sampling and candidate.sampling and reference.dialect == candidate.dialect:
        parts["sampling values"] = differences_in_sampling(reference.sampling, candidate.sampling, same_model)
    # Another model may simply talk longer.
    if reference.ends and candidate.ends and (same_model or reference.ends.by_itself == candidate.ends.by_itself):
        parts["how answers end"] = differences_in_ends(reference.ends, candidate.ends)
    differing += [sentence for found in parts.values() for sentence in found or ()]
    if same_model:
        differing += early_ends(pairs)
    unexamined = [name for name, found in parts.items() if found is None]
    if differing:
        return Layer("different", " ".join(differing)), unexamined
    if not names:
        return Layer("not examined", "The defaults could not be measured on both sides."), []
    alike = [f"With no {name} set, each {reference.defaults[name]}." for name in names]
    if parts["sampling values"] is not None:
        alike.append("The sampling values agree.")
    if parts["how answers end"] is not None and reference.ends and candidate.ends:
        if wrote := min(reference.ends.wrote, candidate.ends.wrote):
            alike.append(f"Answers end alike, as far as {wrote} tokens show.")
        else:
            unexamined.append("a hidden token limit")
    return Layer("same", " ".join(alike)), unexamined


def _parsing(reference: Measurement, candidate: Measurement, same_model: bool) -> Layer:
    differing = []
    alike = []
    for name, one in reference.parsing.items():
        forms = {one, other := candidate.parsing.get(name, "absent")}
        # A different model may write no call or a wrong call, which says nothing about the parser.
        if "absent" in forms or (forms == {"structure", "invalid"} and not same_model):
            continue
        if one == other:
            alike.append(f"Both return {name} {_FORMS[one]}.")
        else:
            differing.append(f"The candidate returns {name} {_FORMS[other]}, and the reference {_FORMS[one]}.")
    if not (differing or alike):
        return Layer("not examined", "At least one side's model wrote no tool call and no reasoning.")
    return Layer("different" if differing else "same", " ".join(differing or alike))


def _described(context: Context) -> str:
    if context.most is None:
        return f"takes at least {context.least:,} tokens"
    if not context.tested:
        return f"states a limit of {context.least:,} tokens, which was not tested"
    size = f"{context.least:,}" if context.least == context.most else f"{context.least:,} to {context.most:,}"
    return f"takes {size} tokens and {'cuts a longer prompt silently' if context.cuts else 'refuses more'}"


def _context(one: Context | None, other: Context | None) -> Layer:
    if not (one and other):
        return Layer("not examined", "One side neither states its limit nor counts a prompt's tokens.")
    apart = any(a.most is not None and a.most < b.least for a, b in ((one, other), (other, one)))
    summary = f"The candidate {_described(other)}. The reference {_described(one)}."
    both_cut = one.cuts and other.cuts  # `least` is then the kept length, apart from the room for an answer
    apart |= both_cut and not math.isclose(one.least, other.least, rel_tol=0.1)
    if apart or (one.tested and other.tested and one.most and other.most and one.cuts != other.cuts):
        return Layer("different", summary)
    if one == other and one.most:
        return Layer("same", f"Each {_described(one)}.")
    return Layer("same" if both_cut else "not examined", summary)


def _images(one: int | None, other: int | None) -> Layer:
    if one is None or other is None:
        return Layer("not examined", "A picture's tokens could not be counted on both sides.")
    if one == other == 0:
        return Layer("not examined", "Neither takes pictures.")
    if one == other:
        return Layer("same", f"A picture costs {one:,} tokens on both.")
    cost = [f"spends {count:,} tokens on a picture" if count else "takes no pictures" for count in (other, one)]
    return Layer("different", f"The candidate {cost[0]}, and the reference {cost[1]}.")


class Verification(NamedTuple):
    reference: Measurement
    candidate: Measurement
    evidence: dict[str, Layer | Weights]
    caveat: str
    unexamined_parts: list[str]  # of the layers that were examined

    def having(self, status: Status) -> list[str]:
        return [name for name, layer in self.evidence.items() if layer.status == status]

    @property
    def verdict(self) -> Literal["same", "different", "inconclusive"]:
        if self.having("different"):
            return "different"
        return "same" if self.evidence["weights"].status == "same" else "inconclusive"

    @property
    def sentence(self) -> str:
        who = f"{self.candidate.model} at {self.candidate.url}"
        if self.verdict == "different":
            return f"{who} differs from the reference in: {', '.join(self.having('different'))}."
        if self.verdict == "inconclusive":
            return f"It is not certain whether {who} is the same model as the reference. {_NEXT_STEP}"
        unseen = ", ".join(self.having("not examined") + self.unexamined_parts)
        unseen = f" (not examined: {unseen})" if unseen else ""
        return f"{who} is the same model as the reference{unseen}. {self.caveat}".strip()

    def to_json(self) -> Object:
        sides = {"reference": self.reference, "candidate": self.candidate}
        return {
            "verdict": self.verdict,
            "summary": self.sentence,
            "layers": self.having("different"),
            "not_examined": self.having("not examined"),
            "parts_not_examined": self.unexamined_parts,
            **{name: side.model_dump(include={"url", "dialect", "model"}) for name, side in sides.items()},
            "evidence": {name: _as_json(layer) for name, layer in self.evidence.items()},
        }


def compare_deployments(reference: Measurement, candidate: Measurement) -> Verification:
    """The candidate's samples are in the order of the reference's."""
    cut_at = min((one.least for one in (reference.context, candidate.context) if one and one.cuts), default=None)
    pairs = usable_pairs(reference.samples + reference.reserve, candidate.samples + candidate.reserve, cut_at)
    shapes = shape_pairs(reference, candidate.shapes, candidate.dialect, cut_at)
    template = compare_templates(pairs + shapes)
    weights = judge_weights(pairs, reference.measured)
    same_model = weights.status == template.status == "same"
    same_day = _is_recent(reference.measured)
    has_other_date = any(_other_date(one, other) or (other.may_hide_date and not same_day) for one, other in pairs)
    defaults, unexamined = _defaults(reference, candidate, pairs, same_model and not has_other_date)
    evidence: dict[str, Layer | Weights] = {
        "template": template,
        "weights": weights,
        "defaults": defaults,
        "parsing": _parsing(reference, candidate, same_model),
        "context": _context(reference.context, candidate.context),
        "images": _images(reference.picture_tokens, candidate.picture_tokens),
    }
    if not shapes:
        unexamined.insert(0, "tool loops and other shapes in the template")
    return Verification(reference, candidate, evidence, weights.caveat, unexamined)


def usable_pairs(references: list[Sample], others: list[Sample], cut_at: int | None = None) -> Pairs:
    """A prompt that one side had to refuse or cut for its length tells nothing about the other layers."""
    return [
        (one, other)
        for one, other in zip(references, others, strict=False)
        if not (one.too_long or other.too_long)
        and (cut_at is None or max(one.prompt_tokens or 0, other.prompt_tokens or 0) < cut_at)
    ]


def shape_pairs(reference: Measurement, shapes: list[Sample], dialect: str, cut_at: int | None = None) -> Pairs:
    """Each kind of server rewrites `developer` messages in its own way before the template sees them."""
    pairs = usable_pairs(reference.shapes, shapes, cut_at)
    if dialect == reference.dialect:
        return pairs
    return [pair for pair in pairs if all(one["role"] != "developer" for one in pair[0].request.get("messages", ()))]
