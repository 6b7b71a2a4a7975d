"""Whether two deployments compute the same probabilities. docs/performance.md has the distances that changes cause."""

import itertools
import math
import statistics
from typing import Literal, NamedTuple

from samestream.verify.baseline import BaselineAnswer, Position, Sample

Status = Literal["same", "different", "inconclusive", "not examined"]

FALSE_ALARM_RATE = 0.01
_RATE_OF_A_LOOK = FALSE_ALARM_RATE / 2  # an undecided test is made once more, with more prompts
FEWEST_PROMPTS = 8  # with fewer, no outcome of a sign test is that rare
# The smallest threshold, because a deterministic server shows no noise at all. It is three times the largest distance
# that restarts, other batch sizes, load or another engine have caused.
_FLOOR = 0.006
_EIGHT_BITS = 0.04  # above this threshold, the distance that Q8_0 causes is no longer surely seen
_NOISE_MARGIN = 3  # times the reference's distance from itself
_ROUNDING_MARGIN = 1.5  # in steps of a 16-bit logit
_OUTLIER = 10  # times the threshold
_HONEST_FORK_RATE = 0.25


def shared_positions(reference: BaselineAnswer, other: BaselineAnswer) -> list[tuple[Position, Position]]:
    """The positions whose preceding text is equal, up to and including the first token that differs."""
    pairs = []
    for one, two in zip(reference.positions, other.positions, strict=False):
        pairs.append((one, two))
        if one[0] != two[0]:
            break
    return pairs


def _distances(reference: BaselineAnswer | None, other: BaselineAnswer | None) -> list[float]:
    """The values are matched by rank and not by token, because servers spell tokens in different ways."""
    pairs = shared_positions(reference, other) if reference and other else []
    return [
        statistics.fmean(abs(a - b) for a, b in zip(one, two, strict=False))
        for (_, one), (_, two) in pairs
        if one and two
    ]


def _logit_step(samples: list[Sample]) -> float:
    """The logits' rounding step, or 0. The gap between two log-probabilities equals the gap between their logits."""
    tops = (top for sample in samples if sample.answer for _, top in sample.answer.positions)
    gaps = [a - b for top in tops for a, b in itertools.pairwise(top) if a - b > 1e-4]
    for step in (2**-power for power in range(2, 8)):
        if gaps and sum(abs(math.remainder(gap, step)) < 1e-4 for gap in gaps) >= len(gaps) / 2:
            return float(step)
    return 0


def _tail(count: int, trials: int, rate: float) -> float:
    """The chance of at least `count` successes. It uses logarithms, since a journal may give thousands of prompts."""
    ways = (math.log(math.comb(trials, k)) + k * math.log(rate / (1 - rate)) for k in range(count, trials + 1))
    return min(sum(math.exp(one + trials * math.log(1 - rate)) for one in ways), 1)


class PromptDistance(NamedTuple):
    name: str
    distance: float  # the median over its positions
    noise: float | None  # the same figure for the reference against itself
    positions: int


class Weights(NamedTuple):
    status: Status
    summary: str
    method: Literal["logprobs", "text", "none"] = "none"
    p_value: float | None = None
    distance: float | None = None  # the median over the prompts
    noise: float | None = None
    threshold: float | None = None  # the smallest distance that counts
    prompts: tuple[PromptDistance, ...] = ()
    caveat: str = ""  # what a verdict of `same` cannot rule out
    false_alarm_rate: float = FALSE_ALARM_RATE


def is_usable(sample: Sample) -> bool:
    return bool(sample.answer and (sample.answer.positions or sample.answer.text.strip()))


def compare_weights(pairs: list[tuple[Sample, Sample]]) -> Weights:
    """Each pair is the reference's sample and the candidate's."""
    pairs = [(one, other) for one, other in pairs if one.answer and other.answer]
    prompts = []
    for one, other in pairs:
        if distances := _distances(one.answer, other.answer):
            noise = statistics.median(own) if (own := _distances(one.answer, one.again)) else None
            prompts.append(PromptDistance(one.name, statistics.median(distances), noise, len(distances)))
    if len(prompts) >= FEWEST_PROMPTS:
        return _by_logprobs(prompts, _logit_step([one for one, _ in pairs]))
    # A server that hides reasoning may show no text at all, and two empty answers prove nothing.
    pairs = [pair for pair in pairs if any(sample.answer and sample.answer.text.strip() for sample in pair)]
    for name, side in zip(("reference", "candidate"), zip(*pairs, strict=True), strict=False):
        if len(pairs) >= FEWEST_PROMPTS and not any(one.answer and one.answer.text.strip() for one in side):
            return _by_text(pairs)._replace(summary=f"All {len(pairs)} answers of the {name} are empty.")
    if len(pairs) >= FEWEST_PROMPTS:
        return _by_text(pairs)
    summary = f"Only {len(pairs)} prompts could be made equal and got an answer, but {FEWEST_PROMPTS} are needed."
    return Weights("not examined", summary)


def _by_logprobs(prompts: list[PromptDistance], step: float) -> Weights:
    """A sign test over prompts, because the positions within one prompt are not independent."""
    noise = statistics.median([one.noise for one in prompts if one.noise is not None] or [0])
    threshold = max(_FLOOR, _NOISE_MARGIN * noise, _ROUNDING_MARGIN * step)
    above = sum(one.distance > threshold for one in prompts)
    count = len(prompts)
    p_value = _tail(above, count, 0.5)
    distance = statistics.median(one.distance for one in prompts)
    outliers = [one.name for one in prompts if one.distance > _OUTLIER * threshold]
    summary = (
        f"The log-probabilities are {distance:.2g} apart, and the reference's own noise is {noise:.2g}. "
        f"{above} of {count} prompts are above the threshold of {threshold:.2g}."
    )
    status: Status = "inconclusive"
    if p_value < _RATE_OF_A_LOOK:
        status = "different"
    elif outliers:
        summary += f" Some are far above it: {', '.join(outliers[:5])}."
    elif _tail(count - above, count, 0.5) < _RATE_OF_A_LOOK:
        status = "same"
    cause = "rounds its logits to 16 bits" if threshold == _ROUNDING_MARGIN * step else "is noisy"
    caveat = f"A change that moves log-probabilities by less than {threshold:.2g} could not be seen."
    if threshold > _EIGHT_BITS:
        caveat += f" The reference {cause}, so 8-bit quantization may go unseen."
    return Weights(status, summary, "logprobs", p_value, distance, noise, threshold, tuple(prompts), caveat)


def _forks(one: BaselineAnswer | None, other: BaselineAnswer | None) -> bool:
    """The answers may have been given different token limits."""
    a, b = (answer.text.strip() if answer else "" for answer in (one, other))
    return bool(one and other) and (bool(a) != bool(b) or not (a.startswith(b) or b.startswith(a)))


def _by_text(pairs: list[tuple[Sample, Sample]]) -> Weights:
    count = len(pairs)
    forks = sum(_forks(one.answer, other.answer) for one, other in pairs)
    own = sum(_forks(one.answer, one.again) for one, _ in pairs)
    p_value = _tail(forks, count, min(_HONEST_FORK_RATE + own / count, 0.99))
    status: Status = "inconclusive"
    if p_value < _RATE_OF_A_LOOK:
        status = "different"
    elif forks <= count / 8:
        status = "same"
    both_give = all(any(one.answer and one.answer.positions for one in side) for side in zip(*pairs, strict=True))
    why = "of which too few answers had enough to compare" if both_give else "which at least one side does not give"
    summary = (
        f"{forks} of {count} greedy answers differ from the reference's, and {own} did when the reference repeated "
        f"them. This is weaker evidence than log-probabilities, {why}."
    )
    return Weights(status, summary, "text", p_value, caveat="Only texts could be compared, which is weak evidence.")
