"""What `verify` measures of a deployment. A baseline is a reference's measurement, saved as a file.

The classes here define the file.
"""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from samestream.config.fields import Section
from samestream.config.load import Setup
from samestream.core import jsonio
from samestream.core.errors import ApiError, UsageError
from samestream.core.validation import check_messages

FORMAT = 2
# A generated token, and the highest log-probabilities at its position, in descending order.
Position = tuple[str, list[float]]
# How a server returned a tool call or reasoning. `absent` means that the model wrote none.
Form = Literal["structure", "invalid", "text", "refused", "absent"]


class BaselineAnswer(Section):
    text: str
    positions: list[Position] = Field(default_factory=list)  # each token, with the five highest log-probabilities
    stopped: bool = False  # it ended before any token limit; format 1 does not say


class Sample(Section):
    """The result of one prompt."""

    name: str
    request: dict[str, Any]
    refusal: str = ""
    too_long: bool = False
    prompt: str | None = None  # as rendered
    token_ids: list[int] | None = None
    prompt_tokens: int | None = None
    answer: BaselineAnswer | None = None  # for a candidate: the answer to the reference's exact prompt, where possible
    again: BaselineAnswer | None = None  # for a reference: a second answer, generated in a batch
    may_hide_date: bool = False  # for a candidate: a date that nobody can see may make its prompt another

    @field_validator("request")
    @classmethod
    def _has_input(cls, request: dict[str, Any]) -> dict[str, Any]:
        messages = jsonio.listed(request.get("messages"), dict)
        if not (request.get("prompt") is not None or (messages and messages == request["messages"])):
            raise ValueError("expected a `prompt`, or a list of `messages`")
        try:
            check_messages(messages)
        except ApiError as error:
            raise ValueError(error.message) from None
        return request


class Context(Section):
    """The limit lies between `least` and `most` tokens."""

    least: int
    most: int | None = None
    cuts: bool = False
    tested: bool = True  # False if the limit is only what the model list states


class BaselineSampling(Section):
    """How a server samples when the client sets nothing."""

    shown: dict[str, float | str] = Field(default_factory=dict)  # the values, if the server publishes them
    seeded: list[str] = Field(default_factory=list)  # its answers for some seeds, if a seed repeats an answer


class Ends(Section):
    """How answers end when the client sets no limit."""

    by_itself: bool  # a short answer ends without a limit
    limit: int | None = None  # the number of tokens at which a long answer was cut
    wrote: int = 0  # a long answer reached at least this many tokens


class Measurement(Section):
    url: str
    dialect: str
    model: str
    samples: list[Sample] = Field(min_length=1)
    defaults: dict[str, str] = Field(default_factory=dict)
    parsing: dict[str, Form] = Field(default_factory=dict)
    context: Context | None = None
    picture_tokens: int | None = None  # 0 if the model accepts no pictures
    # Format 1 has none of these.
    measured: float | None = None  # seconds since 1970
    shapes: list[Sample] = Field(default_factory=list)  # conversations that are rendered, but not answered
    reserve: list[Sample] = Field(default_factory=list)  # more prompts, for when the weights are undecided
    sampling: BaselineSampling | None = None
    ends: Ends | None = None


def write_baseline(path: Path, reference: Measurement) -> None:
    """Writes atomically, so a failure keeps the old file and a watching proxy never reads a partial file."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(jsonio.dumps({"baseline_format": FORMAT} | reference.model_dump(exclude_defaults=True)) + b"\n")
    draft.replace(path)


def read_baseline(path: Path) -> Measurement:
    try:
        return _parsed(path, path.read_bytes())
    except OSError as error:
        raise UsageError(f"the baseline {path} cannot be read: {error.strerror}") from None


def baselines_in(setup: Setup) -> dict[str, Measurement]:
    """The baseline of each backend that has one. Raises UsageError for a damaged file."""
    backends = setup.config.backends
    return {name: _parsed(backends[name].baseline, data) for name, data in setup.baselines.items()}


def _parsed(path: Path | None, data: bytes) -> Measurement:
    advice = "make a new baseline with `samestream verify --save`"
    try:
        stored = jsonio.loads(data, "text")
    except ValueError as error:
        raise UsageError(f"the baseline {path} is damaged: it is not JSON ({error}); {advice}") from None
    if not isinstance(stored, dict) or type(version := stored.pop("baseline_format", None)) is not int:
        raise UsageError(f"{path} is not a baseline; {advice}")
    if version > FORMAT:
        raise UsageError(f"the baseline {path} has format {version}, which needs a newer samestream")
    try:
        return Measurement.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(f"the baseline {path} is damaged at {place}: {first['msg'].lower()}; {advice}") from None
