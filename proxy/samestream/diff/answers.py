"""How two answers differ."""

import itertools
import math
import typing
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from samestream.core.choices import stored_choices
from samestream.core.events import Delta
from samestream.core.jsonio import Object, canonical, listed
from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.diff.fields import common_start
from samestream.diff.scores import TOLERANCE, Scored, Scores

Verdict = Literal[
    "identical",
    "logprobs",
    "scores",
    "whitespace",
    "truncated",
    "diverged",
    "tool_calls",
    "empty",
    "degenerate",
    "error",
]
# Neighbouring bfloat16 logits are 0.125 apart, so rounding alone can reverse a gap of this size.
NEAR_TIE = 0.15
_SAME_LOGPROB = 1e-3


class ScoredToken(NamedTuple):
    text: str
    logprob: float | None
    rivals: dict[str, float]
    top: list[float]  # the alternatives' values in descending order, including tokens with equal text


class ChoiceText(NamedTuple):
    """One choice of a recorded answer, in the form that comparisons read."""

    content: str = ""
    reasoning: str = ""
    calls: Sequence[tuple[str, str]] = ()
    finish: str | None = None
    tokens: Sequence[ScoredToken] = ()

    @property
    def written_calls(self) -> str:
        return "\n".join(f"{name}({arguments})" for name, arguments in self.calls)


def choice_texts(record: Record) -> list[ChoiceText]:
    return [_text_of(choice) for choice in stored_choices(record)]


def first_choice(record: Record) -> ChoiceText:
    return (choice_texts(record) or [ChoiceText()])[0]


def _text_of(choice: Delta) -> ChoiceText:
    calls = [(call.name or "", call.arguments) for call in choice.calls or ()]
    return ChoiceText(
        choice.content + choice.refusal, choice.reasoning, calls, choice.finish, _tokens(choice.logprobs or {})
    )


def _tokens(logprobs: Object) -> list[ScoredToken]:
    """Log-probabilities pass through as backends send them, so nothing about their shape is certain."""

    def token(text: Any, value: Any, rivals: Any) -> ScoredToken:
        pairs = (
            rivals.items()
            if isinstance(rivals, dict)
            else ((one.get("token"), one.get("logprob")) for one in listed(rivals, dict))
        )
        numbers = [(str(name), number) for name, number in pairs if isinstance(number, int | float)]
        top = sorted((number for _, number in numbers), reverse=True)
        return ScoredToken(str(text), value if isinstance(value, int | float) else None, dict(numbers), top)

    if "tokens" in logprobs:
        columns = (listed(logprobs.get(name)) for name in ("tokens", "token_logprobs", "top_logprobs"))
        return list(itertools.starmap(token, itertools.zip_longest(*columns)))
    return [
        token(one.get("token"), one.get("logprob"), one.get("top_logprobs"))
        for one in listed(logprobs.get("content"), dict)
    ]


class Fork(NamedTuple):
    """The two tokens at which the answers diverge, and how far apart their log-probabilities were."""

    a: str
    b: str
    gap: float
    near_tie: bool


class AnswerDifference(NamedTuple):
    verdict: Verdict
    a: ChoiceText
    b: ChoiceText
    choice: int = 0
    part: Literal["content", "reasoning", "written_calls"] = "content"
    position: int | None = None  # the first character that differs
    fork: Fork | None = None
    scored: Sequence[Scored] = ()  # each prompt, if the request asks for its log-probabilities

    @property
    def moved(self) -> float:
        return max((one.moved for one in self.scored), default=0)

    @property
    def part_name(self) -> str:
        return "tool calls" if self.part == "written_calls" else self.part

    @property
    def texts(self) -> tuple[str, str]:
        return getattr(self.a, self.part), getattr(self.b, self.part)


def compare_answers(a: Record, b: Record, tolerance: float = TOLERANCE) -> AnswerDifference:
    """Compares two answers, and reports the choice that differs most."""
    pairs = list(itertools.zip_longest(choice_texts(a), choice_texts(b), fillvalue=ChoiceText())) or [
        (ChoiceText(), ChoiceText())
    ]
    differences = [_compare(one, other, index) for index, (one, other) in enumerate(pairs)]
    first = max(differences, key=lambda difference: typing.get_args(Verdict).index(difference.verdict))
    if a.outcome == b.outcome == "ok" and any(scores := [_prompt_scores(one) for one in (a, b)]):
        first = _with_scores(first, scores, tolerance, only_scores=_generated_by(a) <= 1)
    verdict = first.verdict
    if a.outcome != "ok" or b.outcome != "ok":
        verdict = "error"
    elif verdict not in ("identical", "logprobs", "scores") and Flag.loop in a.flags + b.flags:
        verdict = "degenerate"
    return first._replace(verdict=verdict)


def _generated_by(record: Record) -> int:
    """The most tokens that each choice may have after its prompt."""
    limit = (record.translated or {}).get("max_tokens")
    return limit if type(limit) is int and limit >= 0 else (record.usage or {}).get("completion_tokens", 0)


def _prompt_scores(record: Record) -> list[Scores]:
    """Empty unless the request asks for them."""
    asked = record.translated or {}
    if asked.get("prompt_logprobs") is not None:  # vLLM lists the prompt's own token first
        response = record.response or {}
        found = [
            one["prompt_logprobs"] for one in (response, *response.get("choices", ())) if one.get("prompt_logprobs")
        ]
        return [list(map(_own_score, listed(each))) for each in found]
    if not asked.get("echo") or asked.get("logprobs") is None:
        return []
    choices = choice_texts(record)
    generated = min(
        _generated_by(record), (record.usage or {}).get("completion_tokens", math.inf) // max(len(choices), 1)
    )
    return [
        [(one.text, one.logprob) for one in choice.tokens[: len(choice.tokens) - int(generated)]]
        for choice in choices
        if choice.tokens
    ]


def _own_score(position: Any) -> tuple[str, float | None]:
    own = next(iter(listed(list(position.values()), dict)), None) if type(position) is dict else None
    value = own.get("logprob") if own else None
    return str((own or {}).get("decoded_token") or ""), value if isinstance(value, int | float) else None


def _with_scores(
    first: AnswerDifference, scores: list[list[Scores]], tolerance: float, only_scores: bool
) -> AnswerDifference:
    """A harness asks for one token because some servers refuse none, and it does not read that token."""
    first = first._replace(scored=[Scored.of(*pair) for pair in zip(*scores, strict=False)])
    if len(scores[0]) != len(scores[1]) or first.moved > tolerance:
        return (
            first._replace(verdict="scores", position=None, fork=None)
            if only_scores or first.position is None
            else first
        )
    if only_scores and first.verdict != "identical":
        return first._replace(verdict="logprobs", position=None, fork=None)
    return first._replace(verdict="logprobs") if first.verdict == "identical" and first.moved > _SAME_LOGPROB else first


def _compare(a: ChoiceText, b: ChoiceText, index: int) -> AnswerDifference:
    part: Any = "content"
    if [(name, canonical(text)) for name, text in a.calls] != [(name, canonical(text)) for name, text in b.calls]:
        part = "written_calls"
    elif a.reasoning != b.reasoning and a.content == b.content:
        part = "reasoning"
    one = getattr(a, part)
    other = getattr(b, part)
    if one == other and (a.finish == "content_filter") != (b.finish == "content_filter"):
        return AnswerDifference("truncated", a, b, index, position=len(one))
    if one == other:
        values = ((x.logprob or 0, y.logprob or 0) for x, y in zip(a.tokens, b.tokens, strict=False))
        return AnswerDifference(
            "logprobs" if any(abs(x - y) > _SAME_LOGPROB for x, y in values) else "identical", a, b, index
        )
    verdict: Verdict = "diverged"
    if bool(a.content.strip() or a.calls) != bool(b.content.strip() or b.calls):
        verdict = "empty"
    elif part == "written_calls":
        verdict = "tool_calls"
    elif one.split() == other.split():
        verdict = "whitespace"
    elif one and other and (one.lstrip().startswith(other.strip()) or other.lstrip().startswith(one.strip())):
        verdict = "truncated"
    return AnswerDifference(
        verdict, a, b, index, part, common_start(one, other), _fork(a, b) if verdict == "diverged" else None
    )


def _fork(a: ChoiceText, b: ChoiceText) -> Fork | None:
    """One side's top log-probabilities are enough."""
    for own, other in ((a, b), (b, a)):
        text = "".join(token.text for token in other.tokens) or other.content
        at = 0
        for token in own.tokens:
            if text.startswith(token.text, at):
                at += len(token.text)
                continue
            rivals = [rival for rival in token.rivals if rival and text.startswith(rival, at)]
            if not rivals or token.logprob is None:
                break
            rival = max(rivals, key=token.rivals.__getitem__)
            gap = abs(token.logprob - token.rivals[rival])
            first, second = (token.text, rival) if own is a else (rival, token.text)
            return Fork(first, second, round(gap, 4), gap <= NEAR_TIE)
    return None
