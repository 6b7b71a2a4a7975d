"""Measures what a server does with what a client leaves unset: how it samples, and where an answer ends."""

import asyncio

from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.diff.answers import first_choice
from samestream.exchange.client import Discarding
from samestream.exchange.local import OWN, ask
from samestream.verify.baseline import BaselineAnswer, BaselineSampling, Ends, Sample
from samestream.verify.deployment import DIRECT, Deployment
from samestream.verify.prompts import LONG_ANSWER, OPEN_QUESTION, SHORT_ANSWER

_SEEDS = 6
_SEEDED_TOKENS = 10
_SHORT = 80  # tokens within which a one-word answer should end
_LONG = 260  # tokens of a long answer that are awaited; the usual small limits lie below
_CLEAR_LEAD = 1.0  # in log-probability; rounding cannot make the end token overtake a token that leads by this much
# Not values that change an answer, or ones that each request sets.
_NOT_DEFAULTS = ("seed", "stream", "n_probs", "timings_per_token", "post_sampling_probs")


async def measure_sampling(deployment: Deployment) -> BaselineSampling:
    """With equal weights, two servers of one kind answer a seed alike only if they sample alike."""

    async def answer(seed: int) -> str:
        record = await deployment.ask(OPEN_QUESTION | {"seed": seed, "max_tokens": _SEEDED_TOKENS}, DIRECT)
        choice = first_choice(record)
        return choice.reasoning + choice.content

    if shown := await _shown_defaults(deployment):
        return BaselineSampling(shown=shown)
    seeded = [await answer(seed) for seed in range(1, _SEEDS + 1)]
    repeats = all(seeded) and [await answer(seed) for seed in (1, 2)] == seeded[:2]
    return BaselineSampling(seeded=seeded if repeats else [])


async def _shown_defaults(deployment: Deployment) -> dict[str, float | str]:
    if not deployment.dialect.pack.shows_defaults:
        return {}
    path, field = deployment.dialect.pack.shows_defaults
    try:
        answer, _ = await deployment.gateway.backends[OWN].get(path, {})
    except ApiError:
        return {}
    values = answer.json()
    for key in field.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    shown: dict[str, float | str] = {}
    for name, value in values.items() if isinstance(values, dict) else ():
        if isinstance(value, int | float) and name not in _NOT_DEFAULTS:
            shown[name] = round(value, 4)
        elif name == "samplers" and isinstance(value, list):  # one that is left out has no effect, whatever its value
            shown[name] = ", ".join(map(str, value))
    return shown


class _Counting(Discarding):
    """A client that says when it has had enough. Each chunk holds at least one token."""

    def __init__(self) -> None:
        super().__init__()
        self.enough = asyncio.Event()
        self._chunks = 0

    def write(self, data: bytes) -> bool:
        self._chunks += data.count(b"\n\n")
        if self._chunks >= _LONG:
            self.enough.set()
        return True


async def measure_ends(deployment: Deployment) -> Ends | None:
    quickly: Object = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
    short = await deployment.ask(SHORT_ANSWER | quickly | {"max_tokens": _SHORT}, DIRECT)
    if short.error:
        return None
    if first_choice(short).finish == "length":  # without a limit, it would write until the context is full
        return Ends(by_itself=False)

    client = _Counting()
    body = {"model": deployment.model, "temperature": 0, "stream": True} | LONG_ANSWER
    asking = asyncio.create_task(ask(deployment.gateway, "chat", body, DIRECT, client=client))
    waiting = asyncio.create_task(client.enough.wait())
    try:
        await asyncio.wait([asking, waiting], return_when=asyncio.FIRST_COMPLETED)
        record = asking.result() if asking.done() else None
    finally:
        asking.cancel()
        waiting.cancel()
        await asyncio.wait([asking, waiting])
    if not record:
        return Ends(by_itself=True, wrote=_LONG)
    tokens = record.usage["completion_tokens"] if record.usage else 0
    is_cut = first_choice(record).finish == "length"
    return Ends(by_itself=True, limit=tokens if is_cut and tokens else None, wrote=tokens)


def differences_in_sampling(
    reference: BaselineSampling, candidate: BaselineSampling, same_model: bool
) -> list[str] | None:
    """None if the two cannot be compared. `same_model` is needed to compare answers."""
    if reference.shown and candidate.shown:
        return [
            f"The candidate's `{name}` is {_written(candidate.shown[name])}, and the reference's {_written(value)}."
            for name, value in reference.shown.items()
            if candidate.shown.get(name, value) != value
        ]
    if not (same_model and reference.seeded and candidate.seeded):
        return None
    others = sum(one != other for one, other in zip(reference.seeded, candidate.seeded, strict=False))
    if others > len(reference.seeded) / 2:
        return [f"{others} of {len(reference.seeded)} seeds give another answer, so the sampling values differ."]
    return [] if others <= 1 else None


def _written(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def differences_in_ends(reference: Ends, candidate: Ends) -> list[str]:
    if reference.by_itself != candidate.by_itself:
        endless, other = ("candidate", "reference") if reference.by_itself else ("reference", "candidate")
        return [f"A one-word answer ends on the {other}, but on the {endless} it goes on to the token limit."]
    sides = (("candidate", candidate, reference), ("reference", reference, candidate))
    return [
        f"With no limit set, the {name} cuts an answer after {one.limit} tokens, and the other wrote {other.wrote}."
        for name, one, other in sides
        if one.limit and other.wrote > one.limit + 1  # servers differ in whether they count the end token
    ]


def early_ends(pairs: list[tuple[Sample, Sample]]) -> list[str]:
    """With equal weights, an answer ends early only because of another end token or a hidden stop string.

    One such answer is not enough, because some servers also report a full context as a stop.
    """
    answers = [(one.answer, other.answer) for one, other in pairs if one.answer and other.answer]
    next_tokens = {
        "candidate": [_cut_off(candidate, reference) for reference, candidate in answers],
        "reference": [_cut_off(reference, candidate) for reference, candidate in answers],
    }
    sentences = []
    for side, tokens in next_tokens.items():
        cut = [token for token in tokens if token]
        if len(cut) > 1:
            sentences.append(f"The {side} ends {len(cut)} answers where the other goes on, once with {cut[0]!r}.")
    return sentences


def _cut_off(short: BaselineAnswer, long: BaselineAnswer) -> str | None:
    """The token that `long` clearly goes on with, if `short` is its beginning and stopped there."""
    if not short.stopped:
        return None
    end = len(short.positions)
    if short.text and not end:  # no log-probabilities
        return None
    # Servers differ in whether they list the end token.
    if len(long.positions) < end + 2:
        return None
    if [token for token, _ in short.positions] != [token for token, _ in long.positions[:end]]:
        return None
    token, top = long.positions[end]
    return token if len(top) > 1 and top[0] - top[1] > _CLEAR_LEAD else None
