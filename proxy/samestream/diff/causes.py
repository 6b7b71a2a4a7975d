"""The likely cause of a difference, in one sentence. An explainer returns None if it lacks evidence."""

from collections.abc import Callable
from typing import NamedTuple

from samestream.config.packs import Packs
from samestream.core.jsonio import dumps
from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.core.text import one_line
from samestream.diff.answers import AnswerDifference
from samestream.diff.requests import Finding, model_asked, parameters

Cause = tuple[str, str]  # a stable name, and the sentence

_SENTENCES = {
    "route": "A went to {a} and B to {b}, and only a chat gets the model's template.",
    "image_resized": (
        "One client shrank and re-encoded {where} (A: {a}; B: {b}), so the model saw different pixels; an `images` "
        "rule makes them equal."
    ),
    "image_reencoded": (
        "One client re-encoded {where} (A: {a}; B: {b}), which can change its pixels; an `images` rule makes "
        "them equal."
    ),
    "image_path": (
        "One client sent {where} as a path or address, which the backend opens itself at full size (A: {a}; B: "
        "{b}); `images` with `root` makes them equal."
    ),
    "image_different": "The requests show different pictures as {where} (A: {a}; B: {b}).",
    "image_bytes": (
        "The bytes of {where} differ (A: {a}; B: {b}), and could not be decoded here to see if it is the same picture."
    ),
    "history": "One request carries leftover history (earlier messages: {a} in A, {b} in B).",
    "prompt_cut": "One client truncated {where} ({a} in A, {b} in B).",
    "truncation": "The prompt was truncated differently by a `truncate` rule (A: {a}; B: {b}).",
    "message": "The requests differ in {where} (A: {a}; B: {b}).",
    "order": "The requests differ in {where} (A: {a}; B: {b}), which the template keeps.",
}
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_ONLY_WHEN_SAMPLING = ("seed", "top_p", "top_k", "min_p", "typical_p", "n")


class Evidence(NamedTuple):
    a: Record
    b: Record
    findings: list[Finding]
    difference: AnswerDifference
    packs: Packs

    @property
    def sides(self) -> tuple[tuple[str, Record], tuple[str, Record]]:
        return ("A", self.a), ("B", self.b)

    def of_kind(self, kind: str) -> Finding | None:
        return next((finding for finding in self.findings if finding.kind == kind), None)

    def greedy(self, record: Record) -> bool:
        return bool(parameters(record, self.packs).get("temperature") == 0)


def _quoted(text: str) -> str:
    return one_line(dumps(text).decode(), 60)


def _failure(seen: Evidence) -> Cause | None:
    for name, record in seen.sides:
        if record.error:
            return "error", f"{name} failed with status {record.error['status']}: {one_line(record.error['message'])}"
        if record.outcome == "cancelled":
            return "error", f"{name}'s client left before the answer had ended."
    return None


def _same(seen: Evidence) -> Cause | None:
    if seen.difference.verdict == "logprobs":
        return "logprobs", (
            "The text is the same but its log-probabilities differ, as they do with another precision, engine or batch."
        )
    if seen.difference.verdict != "identical":
        return None
    for (name, record), other in zip(seen.sides, (seen.b, seen.a), strict=True):
        if record.recording and record.recording in (other.id, other.recording):
            return "none", f"The answers are the same, because {name} came from a pin and no model was asked again."
    return "none", "The answers are the same."


def _scores(seen: Evidence) -> Cause | None:
    if seen.difference.verdict != "scores":
        return None
    if not seen.difference.scored:
        return "scores", "Only one of them has the log-probabilities of its prompt."
    return (
        _input(seen)
        or _other_model(seen)
        or (
            "scores",
            (
                f"A token's log-probability moved by {seen.difference.moved:.2f} nats, which is more than noise. "
                "`samestream verify` can tell whether the weights or the tokenizer differ."
            ),
        )
    )


def _degenerate(seen: Evidence) -> Cause | None:
    for (name, record), choice in zip(seen.sides, (seen.difference.a, seen.difference.b), strict=True):
        if seen.difference.verdict == "degenerate" and Flag.loop in record.flags:
            return "loop", f"{name} fell into a loop" + (
                f"; {record.advice}." if record.advice else ", repeating itself."
            )
        if seen.difference.verdict == "empty" and not (choice.content.strip() or choice.calls):
            why = "the model ended its turn at once, or began with a stop string"
            if choice.reasoning:
                why = "it ended while the model was still reasoning"
            return "empty", f"{name}'s answer is empty: {why}."
    return None


def _edges(seen: Evidence) -> Cause | None:
    if seen.difference.verdict not in ("whitespace", "truncated"):
        return None
    a, b = seen.difference.texts
    for (name, record), own, other in zip(seen.sides, (a, b), (b, a), strict=True):
        for stop in parameters(record, seen.packs).get("stop", ()):
            if stop and own.lstrip().startswith(other.lstrip() + stop):
                return "stop_text", f"{name} kept the stop text {_quoted(stop)}, which the other removed."
    if seen.difference.verdict == "truncated":
        return None
    if a[:1].isspace() != b[:1].isspace():
        name = "A" if a[:1].isspace() else "B"
        return "leading_space", f"{name} has a leading space or line break; `trim: true` makes them equal."
    return "whitespace", "They differ only in white space" + (
        "; `trim: true` makes them equal." if a.strip() == b.strip() else "."
    )


def _input(seen: Evidence) -> Cause | None:
    for kind, sentence in _SENTENCES.items():
        if finding := seen.of_kind(kind):
            return kind, sentence.format(**finding._asdict())
    return None


def _cut_by_backend(seen: Evidence) -> Cause | None:
    if not (finding := seen.of_kind("prompt_tokens")) or any("tools" in one.where for one in seen.findings):
        return None
    fewer, more = sorted((int(finding.a), int(finding.b)))
    if more - fewer < 64 or fewer > more * 0.95:  # a template adds less than that
        return None
    name = "A" if int(finding.a) == fewer else "B"
    return (
        "prompt_cut",
        f"{name}'s backend seems to have truncated the prompt: it counted {fewer:,} tokens, the other {more:,}.",
    )


def _parameter(seen: Evidence) -> Cause | None:
    idle = {"logprobs", "top_logprobs"}
    if seen.difference.verdict != "truncated":
        idle.add("max_tokens")
    if seen.difference.verdict == "diverged":
        idle.add("stop")
    if seen.a.seed or seen.b.seed:  # `_chance` explains a drawn seed
        idle.add("seed")
    if seen.greedy(seen.a) and seen.greedy(seen.b):
        idle.update(_ONLY_WHEN_SAMPLING)
    found = [one for one in seen.findings if one.kind == "parameter" and one.where.partition("[")[0] not in idle]
    # What a client left to its backend is a hidden default, which `_hidden_default` explains.
    left_open = [side for side, record in (("a", seen.a), ("b", seen.b)) if record.sampling == "untouched"]
    chosen = [
        one
        for one in found
        if one.where not in ("temperature", "seed") or all(getattr(one, side) != "nothing" for side in left_open)
    ]
    if not chosen:
        return None
    first = next((one for one in chosen if one.where == "temperature"), chosen[0])
    return "parameter", f"The parameter {one_line(first.where)} differs (A: {first.a}; B: {first.b})."


def _limit(seen: Evidence) -> Cause | None:
    if seen.difference.verdict != "truncated":
        return None
    name, shorter = min(("A", seen.difference.a), ("B", seen.difference.b), key=lambda side: len(side[1].content))
    if shorter.finish != "length":
        return None
    return (
        "token_limit",
        f"{name} hit a token limit sooner; where a request sets none, that is the backend's hidden default.",
    )


def _hidden_default(seen: Evidence) -> Cause | None:
    for name, record in seen.sides:
        asked = parameters(record, seen.packs)
        pack = seen.packs.dialects.get(record.dialect)
        if record.sampling != "untouched":
            continue
        if "temperature" not in asked:
            return "hidden_default", (
                f"{name} set no temperature under `sampling: untouched`, so its backend's hidden default "
                "applied, which is usually to sample."
            )
        both_alike = seen.a.sampling == seen.b.sampling and seen.a.dialect == seen.b.dialect
        for parameter, value in pack.hidden_defaults.items() if pack and not both_alike else ():
            if parameter not in asked:
                return "hidden_default", (
                    f"{name} left {parameter} to {record.dialect}, whose hidden default is known to be {value}; "
                    "`sampling: deterministic` switches it off."
                )
    return None


def _not_honoured(seen: Evidence) -> Cause | None:
    for name, record in seen.sides:
        if record.ignored and (seen.of_kind("ignored") or "seed" in record.ignored):
            return "ignored", f"{name}'s backend does not honour the parameter {one_line(', '.join(record.ignored))}."
    return None


def _chance(seen: Evidence) -> Cause | None:
    if seen.greedy(seen.a) and seen.greedy(seen.b):
        return None
    if any("seed" not in parameters(record, seen.packs) for _, record in seen.sides):
        return "sampling", "They were sampled without a seed, so they differ by chance."
    drawn = seen.a.seed or seen.b.seed
    if drawn and any(one.kind == "parameter" and one.where == "seed" for one in seen.findings):
        return (
            "sampling",
            "They were sampled with different seeds, so they differ by chance; the same `seed` repeats an answer.",
        )
    if seen.a.dialect != seen.b.dialect:
        return "sampling", "They were sampled, and the same seed gives different tokens on different engines."
    return None


def _near_tie(seen: Evidence) -> Cause | None:
    if not (fork := seen.difference.fork) or not fork.near_tie:
        return None
    tokens = f"{_quoted(fork.a)} and {_quoted(fork.b)}"
    return "near_tie", (
        f"A near tie between the tokens {tokens} (log-probabilities {fork.gap:g} apart), which batching or "
        "rounding can flip; only `mode: pin` rules it out."
    )


def _weaker_signs(seen: Evidence) -> Cause | None:
    if found := seen.of_kind("text_rules"):
        return "text_rules", f"Different text rules applied (A: {found.a}; B: {found.b})."
    if found := seen.of_kind("prompt_tokens"):
        return "template", (
            f"The same input made {found.a} prompt tokens in A and {found.b} in B, so the chat template or "
            "the tokenizer differs."
        )
    untouched = [
        name
        for name, record in seen.sides
        if record.sampling == "untouched" and not parameters(record, seen.packs).keys() >= {*_PENALTIES}
    ]
    if untouched and (seen.of_kind("sampling") or seen.of_kind("backend")):
        return "hidden_default", (
            f"Perhaps a hidden default, since {' and '.join(untouched)} left the penalties to the backend; "
            "`samestream doctor` can tell."
        )
    return None


def _other_model(seen: Evidence) -> Cause | None:
    # Two servers may have different names for one model, so their own names count only on the same backend.
    knows_names = seen.a.answered_by and seen.b.answered_by and not seen.of_kind("backend")
    if not (found := seen.of_kind("answered_by" if knows_names and _is_renamed(seen) else "model")):
        return None
    return "model", f"The requests went to different models (A: {found.a}; B: {found.b})."


def _is_renamed(seen: Evidence) -> bool:
    """Whether a backend answered under another name than the one it was asked for."""
    return any(record.answered_by != model_asked(record) for _, record in seen.sides)


def _several_choices(seen: Evidence) -> Cause | None:
    if not any(parameters(one, seen.packs).get("n", 1) > 1 and not seen.greedy(one) for _, one in seen.sides):
        return None
    return "sampling", "They sampled several choices, which a server may seed or order differently each time."


_EXPLAINERS: tuple[Callable[[Evidence], Cause | None], ...] = (
    *(_failure, _same, _scores, _degenerate, _edges),
    *(_input, _cut_by_backend, _parameter, _limit),
    *(_hidden_default, _not_honoured, _other_model, _chance, _near_tie, _weaker_signs, _several_choices),
)


def likely_cause(seen: Evidence) -> Cause:
    for explain in _EXPLAINERS:
        if cause := explain(seen):
            return cause
    hint = "Ask with `logprobs` and `top_logprobs` to see whether it was a near tie."
    if seen.difference.fork:
        hint = "It was not a near tie."
    return "unknown", (
        f"The cause is not known: nothing in the requests explains it. {hint} "
        "`samestream verify` can tell whether the weights or the template differ."
    )
