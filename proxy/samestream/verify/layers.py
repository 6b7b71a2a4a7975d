"""Compares two deployments' measurements, layer by layer."""

import difflib
import math
import re
from dataclasses import asdict, dataclass, field
from typing import Literal

from samestream.core.jsonio import Object
from samestream.verify.baseline import Context, Measurement, Sample
from samestream.verify.weights import Status, Weights, compare_weights

Pairs = list[tuple[Sample, Sample]]
# Llama 3, gpt-oss, Granite and others write today's date into the prompt.
_DATE = re.compile(r"\b(\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]{2,8} \d{4}|[A-Z][a-z]{2,8} \d\d?, \d{4})\b")
_FORMS = {
    "structure": "as structure",
    "invalid": "as structure that does not fit the schema",
    "text": "as plain text",
    "refused": "as an error",
}


@dataclass(frozen=True)
class Layer:
    status: Status
    summary: str
    diff: list[str] = field(default_factory=list)  # lines that start with a space, `-` or `+`


def equal_prompts(reference: Sample, other: Sample) -> bool:
    """Whether the model saw the same tokens, as far as the servers show."""
    if reference.token_ids and other.token_ids:
        return reference.token_ids == other.token_ids
    if reference.prompt_tokens and other.prompt_tokens and reference.prompt_tokens != other.prompt_tokens:
        return False
    one, two = reference.prompt or "", other.prompt or ""
    return one.endswith(two) or two.endswith(one)  # some servers do not show the start token


def _other_date(reference: Sample, other: Sample) -> bool:
    one, two = (_DATE.sub("", sample.prompt or "") for sample in (reference, other))
    dates = [_DATE.findall(sample.prompt or "") for sample in (reference, other)]
    return all(dates) and dates[0] != dates[1] and (one.endswith(two) or two.endswith(one))


def compare_templates(pairs: Pairs) -> Layer:
    for one, other in pairs:
        # A server without a tool parser refuses tools, and the `parsing` layer reports that.
        if bool(one.refusal) != bool(other.refusal) and "tools" not in one.request:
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


def _start_token(reference: Sample, other: Sample) -> str:
    one, two = reference.token_ids or [], other.token_ids or []
    if one and two and (one == two[1:] or two == one[1:]):
        return f" The candidate {'adds a' if len(two) > len(one) else 'lacks the'} start token."
    return " The text is equal, so the tokens differ." if reference.prompt and reference.prompt == other.prompt else ""


def _diff(reference: Sample, other: Sample) -> list[str]:
    if not (reference.prompt and other.prompt):
        return []
    one, two = reference.prompt.split("\n"), other.prompt.split("\n")
    if one == two:
        one, two = ([f"token {number}" for number in sample.token_ids or ()] for sample in (reference, other))
    lines = list(difflib.unified_diff(one, two, lineterm="", n=2))[3:]
    return [" …" if line.startswith("@@") else line for line in lines[:200]]


def _defaults(reference: dict[str, str], candidate: dict[str, str]) -> Layer:
    if not (names := [name for name in reference if name in candidate]):
        return Layer("not examined", "The defaults could not be measured on both sides.")
    differing = [
        f"With no {name} set, the candidate {candidate[name]} and the reference {reference[name]}."
        for name in names
        if reference[name] != candidate[name]
    ]
    if differing:
        return Layer("different", " ".join(differing))
    return Layer("same", " ".join(f"With no {name} set, each {reference[name]}." for name in names))


def _parsing(reference: Measurement, candidate: Measurement, same_model: bool) -> Layer:
    differing, alike = [], []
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
    size = f"{context.least:,}" if context.least == context.most else f"{context.least:,} to {context.most:,}"
    return f"takes {size} tokens and {'cuts a longer prompt silently' if context.cuts else 'refuses more'}"


def _context(one: Context | None, other: Context | None) -> Layer:
    if not (one and other):
        return Layer("not examined", "One side neither states its limit nor counts a prompt's tokens.")
    apart = any(a.most is not None and a.most < b.least for a, b in ((one, other), (other, one)))
    summary = f"The candidate {_described(other)}. The reference {_described(one)}."
    both_cut = one.cuts and other.cuts  # `least` is then the kept length, apart from the room for an answer
    apart |= both_cut and not math.isclose(one.least, other.least, rel_tol=0.1)
    if apart or (one.most and other.most and one.cuts != other.cuts):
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


@dataclass(frozen=True)
class Verification:
    reference: Measurement
    candidate: Measurement
    evidence: dict[str, Layer | Weights]
    caveat: str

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
            return f"It is not certain whether {who} is the same model as the reference."
        unseen = ", ".join(self.having("not examined"))
        unseen = f" (not examined: {unseen})" if unseen else ""
        return f"{who} is the same model as the reference{unseen}. {self.caveat}".strip()

    def to_json(self) -> Object:
        sides = {"reference": self.reference, "candidate": self.candidate}
        return {
            "verdict": self.verdict,
            "summary": self.sentence,
            "layers": self.having("different"),
            "not_examined": self.having("not examined"),
            **{name: side.model_dump(include={"url", "dialect", "model"}) for name, side in sides.items()},
            "evidence": {name: asdict(layer) for name, layer in self.evidence.items()},
        }


def compare_deployments(reference: Measurement, candidate: Measurement) -> Verification:
    """The candidate's samples are in the order of the reference's."""
    # A prompt that one side had to refuse or cut for its length tells nothing about the other layers.
    cut_at = min((one.least for one in (reference.context, candidate.context) if one and one.cuts), default=None)
    pairs = [
        (one, other)
        for one, other in zip(reference.samples, candidate.samples, strict=True)
        if not (one.too_long or other.too_long)
        and (cut_at is None or max(one.prompt_tokens or 0, other.prompt_tokens or 0) < cut_at)
    ]
    template, weights = compare_templates(pairs), compare_weights(pairs)
    evidence: dict[str, Layer | Weights] = {
        "template": template,
        "weights": weights,
        "defaults": _defaults(reference.defaults, candidate.defaults),
        "parsing": _parsing(reference, candidate, weights.status == template.status == "same"),
        "context": _context(reference.context, candidate.context),
        "images": _images(reference.picture_tokens, candidate.picture_tokens),
    }
    return Verification(reference, candidate, evidence, weights.caveat)
