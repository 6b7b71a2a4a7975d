"""Compares the log-probabilities of prompts, which are all that a multiple-choice evaluation reads."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

TOLERANCE = 0.5  # in nats, for one token; docs/performance.md has the noise from which it comes
_MOST_OPTIONS = 26

Scores = Sequence[tuple[str, float | None]]  # a prompt's tokens, each with its log-probability


class Scored(NamedTuple):
    """One prompt's tokens, with their log-probabilities on both sides."""

    tokens: tuple[str, ...]
    a: list[float]
    b: list[float]

    @classmethod
    def of(cls, a: Scores, b: Scores) -> "Scored":
        """They are aligned at the end, because one server may add a start token. A first token has no score."""
        shared = min(len(a), len(b))
        pairs = list(zip(a[len(a) - shared :], b[len(b) - shared :], strict=True))
        values = [(0.0, 0.0) if one is None or other is None else (one, other) for (_, one), (_, other) in pairs]
        return cls(tuple(text for (text, _), _ in pairs), [one for one, _ in values], [other for _, other in values])

    @property
    def moved(self) -> float:
        return max((abs(one - other) for one, other in zip(self.a, self.b, strict=True)), default=0)


class ChangedBest(NamedTuple):
    question: str
    a: str
    b: str


def changed_options(prompts: Iterable[Scored]) -> list[ChangedBest]:
    changed = []
    for question, options in _questions(prompts).items():
        start = len(question)
        best_a = max(options, key=lambda one: sum(one.a[start:]))
        best_b = max(options, key=lambda one: sum(one.b[start:]))
        if best_a is not best_b:
            changed.append(
                ChangedBest("".join(question), "".join(best_a.tokens[start:]), "".join(best_b.tokens[start:]))
            )
    return changed


def _questions(prompts: Iterable[Scored]) -> dict[tuple[str, ...], list[Scored]]:
    """No request says where its question ends. It is taken to be the longest start that two or more prompts share."""
    ordered = sorted({one.tokens: one for one in prompts}.values())
    shared = [len(os.path.commonprefix([one.tokens, other.tokens])) for one, other in itertools.pairwise(ordered)]  # noqa: RUF071
    longest = [max(pair) for pair in itertools.pairwise([0, *shared, 0])]
    starts = Counter(one.tokens[:length] for one, length in zip(ordered, longest, strict=False))
    lengths = sorted({len(start) for start, count in starts.items() if count > 1 and start})
    questions = defaultdict(list)
    for one in ordered:
        # Two options may begin alike, so the shortest such start counts.
        fitting = (one.tokens[:length] for length in lengths if starts[one.tokens[:length]] > 1)
        if question := next(
            (start for start in fitting if "\n" not in "".join(one.tokens[len(start) :]).strip()), None
        ):
            questions[question].append(one)
    return {question: options for question, options in questions.items() if 1 < len(options) <= _MOST_OPTIONS}
