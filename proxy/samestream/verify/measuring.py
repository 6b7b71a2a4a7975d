"""Measures all six layers of a deployment."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from samestream.config.load import Setup
from samestream.config.schema import BackendConfig
from samestream.core import jsonio
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.listing import context_of
from samestream.core.record import Record
from samestream.core.repair import Repair
from samestream.core.text import one_line
from samestream.diff.answers import first_choice
from samestream.verify.baseline import Context, Form, Measurement, Sample
from samestream.verify.defaults import measure_ends, measure_sampling
from samestream.verify.deployment import Deployment, examining
from samestream.verify.examination import Examination
from samestream.verify.layers import judge_weights, usable_pairs
from samestream.verify.prompts import PARSING, RESERVE, SHAPES, about_picture, chat
from samestream.verify.sampler import Sampler

_TOKENS = 24
_BATCH = 4
_OTHER_STEPS = 8
_RESERVE_TOKENS = 12
# Prompt sizes for finding a context limit that is not stated.
_FIRST_SIZE = 384
_LAST_SIZE = 24_576
_LONGEST_PROBE = 1_100_000


def steps(prompts: int, is_reference: bool) -> int:
    return prompts * (1 + is_reference) + _OTHER_STEPS


async def measure_reference(
    setup: Setup, own: BackendConfig, model: str | None, prompts: dict[str, Object], advance: Callable[[], None]
) -> Measurement:
    async with examining(setup, own, model) as target:
        survey = _Survey(target, advance)
        samples = await survey.reference_samples(prompts)
        spare = Sampler(target, _RESERVE_TOKENS)
        reserve = [await spare.sample(name, request) for name, request in RESERVE.items()]
        return await survey.measure(samples, reserve, SHAPES)


async def measure_candidate(
    setup: Setup,
    own: BackendConfig,
    model: str | None,
    reference: Measurement,
    saved: bool,
    advance: Callable[[], None],
) -> Measurement:
    """`saved` means that the reference is a baseline file. The wrong file is easy to pick, so its model is checked."""
    async with examining(setup, own, model, likely=reference.model) as target:
        if saved and not model and target.model != reference.model:
            raise UsageError(
                f"the baseline is for the model `{one_line(reference.model)}`, but {target.url} serves "
                f"`{one_line(target.model)}`; to compare the two anyway, name the served model with --model"
            )
        survey = _Survey(target, advance)
        samples = await survey.candidate_samples(reference)
        reserve = []
        if judge_weights(usable_pairs(reference.samples, samples), reference.measured).status == "inconclusive":
            spare = Sampler(target, _RESERVE_TOKENS)
            reserve = [await spare.sample_like(sample) for sample in reference.reserve]
        return await survey.measure(samples, reserve, {shape.name: shape.request for shape in reference.shapes})


class _Survey:
    def __init__(self, target: Deployment, advance: Callable[[], None]) -> None:
        self._target = target
        self._advance = advance
        self._sampler = Sampler(target, _TOKENS)

    async def reference_samples(self, prompts: dict[str, Object]) -> list[Sample]:
        """Samples each prompt twice.

        The second round is concurrent, because batching is what makes a correct server vary.
        """
        samples = []
        room = asyncio.Semaphore(_BATCH)
        for name, request in prompts.items():
            samples.append(await self._sampler.sample(name, request))
            self._advance()

        async def repeated(sample: Sample) -> Sample:
            async with room:
                again = sample.answer and self._sampler.answer_in(await self._sampler.generate(sample.request))
            self._advance()
            return sample.model_copy(update={"again": again})

        return await asyncio.gather(*map(repeated, samples))

    async def candidate_samples(self, reference: Measurement) -> list[Sample]:
        samples = []
        for sample in reference.samples:
            samples.append(await self._sampler.sample_like(sample))
            self._advance()
        return samples

    async def measure(self, samples: list[Sample], reserve: list[Sample], shapes: dict[str, Object]) -> Measurement:
        target = self._target
        found: Object = {"reserve": reserve, "measured": time.time()}
        self._advance()
        if all(sample.refusal for sample in samples):
            raise UsageError(f"{target.url} answered none of the prompts: {samples[0].refusal}")
        found["shapes"] = [await self._sampler.shape(name, request) for name, request in shapes.items()]
        self._advance()
        layers: dict[str, Callable[[], Awaitable[object]]] = {
            "sampling": lambda: measure_sampling(target),
            "ends": lambda: measure_ends(target),
            "defaults": self._defaults,
            "parsing": self._parsing,
            "context": self._context,
            "picture_tokens": self._picture_tokens,
        }
        for name, examine in layers.items():
            found[name] = await examine()
            self._advance()
        named = {"url": target.url, "dialect": target.dialect.name, "model": target.model, "samples": samples}
        return Measurement.model_validate(named | found)

    async def _defaults(self) -> dict[str, str]:
        examination = Examination(self._target)
        sampling = await examination.hidden_sampling()
        penalty = await examination.hidden_penalty()
        found = {
            "temperature": {"samples": "samples", "none": "is greedy"}.get(sampling.result),
            "penalty": {"none": "applies none", "unknown": None}.get(penalty.result, "applies one"),
        }
        return {name: behaviour for name, behaviour in found.items() if behaviour}

    async def _parsing(self) -> dict[str, Form]:
        calling, reasoning = [await self._sampler.ask(request, {}) for request in PARSING.values()]
        return dict(zip(PARSING, (_form_of_calls(calling), _form_of_reasoning(reasoning)), strict=True))

    async def _context(self) -> Context | None:
        """Finds the context limit.

        A stated limit is tested only with a longer prompt, because a prompt that fills the context can starve other
        requests.
        """
        took = 0
        stated = context_of(self._target.entry) or 0
        size = stated + 64 if stated else _FIRST_SIZE
        while size <= (_LONGEST_PROBE if stated else _LAST_SIZE):
            record = await self._sampler.ask(chat("a " * size) | {"max_tokens": 1})
            if record.error:
                named = self._target.dialect.common.overflow["limit"].search(record.error["message"])
                limit = int(named[named.lastindex or 0]) if named else stated
                return Context(least=limit, most=limit) if limit else Context(least=took, most=size + 64)
            if not (counted := record.usage and record.usage["prompt_tokens"]):
                return None
            if counted < size:
                stated = stated if counted > 0.9 * stated else 0  # the server may cut far below its stated limit
                return Context(least=stated or max(took, counted), most=stated or size + 64, cuts=True)
            took = counted
            size = size * 2
            stated = 0
        return Context(least=stated, most=stated, tested=False) if stated else Context(least=took)

    async def _picture_tokens(self) -> int | None:
        with contextlib.suppress(ApiError):  # some servers drop the connection for a picture
            shown = await self._sampler.ask(about_picture(True))
            if shown.error:
                return None if shown.error["code"] == "context_length_exceeded" else 0
            if shown.usage and (plain := (await self._sampler.ask(about_picture(False))).usage):
                cost: int = shown.usage["prompt_tokens"] - plain["prompt_tokens"]
                return cost if cost > 8 else 0  # a server that drops a picture may leave a placeholder
        return None


def _form_of_calls(record: Record) -> Form:
    said = first_choice(record)
    function = record.request["tools"][0]["function"]
    if error := record.error:
        # llama-server answers 500 when the model writes something that its parser cannot read.
        return (
            "absent" if error["code"] == "context_length_exceeded" or "parse input" in error["message"] else "refused"
        )
    if Repair.lift_tool_calls in record.repairs:
        return "text"
    if not said.calls:
        return "absent"
    arguments = jsonio.arguments_value(said.calls[0][1])
    fits = isinstance(arguments, dict) and all(
        type(arguments.get(key)) is str for key in function["parameters"]["required"]
    )
    return "structure" if fits and said.calls[0][0] == function["name"] else "invalid"


def _form_of_reasoning(record: Record) -> Form:
    if Repair.lift_reasoning in record.repairs:
        return "text"
    return "structure" if first_choice(record).reasoning else "absent"
