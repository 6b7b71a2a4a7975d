"""A choice's output passes down a chain of stages. Each overrides only what it changes."""

from dataclasses import dataclass, field

from samestream.core.errors import ApiError
from samestream.core.events import Call, Channel, Defect
from samestream.core.repair import Flag, Repair


@dataclass(slots=True)
class Notes:
    """What was done to one answer, and what was noticed in it."""

    repairs: set[Repair] = field(default_factory=set)
    flags: set[Flag] = field(default_factory=set)
    calls: list[str] = field(default_factory=list)  # for each finished tool call: `valid`, or its flag


@dataclass(slots=True)
class Progress:
    """What the stages of one choice tell each other."""

    notes: Notes
    finish: str | None = None  # the backend's finish reason, mapped to OpenAI's
    cut: str | None = None  # the finish, once a stage has ended the choice early
    stop: str | None = None  # the stop string that ended the choice
    error: ApiError | None = None
    unmarked: bool = False  # its text counts as reasoning, although the model has written no tag
    thinking: bool = False  # there has been reasoning and nothing else, and a turn that ends so will be finished
    arrived: bool = False  # the backend has finished, so there is no generation left to save
    looped: bool = False  # the choice was cut because it repeated itself
    refused: bool = False  # it has output in another field, such as `refusal`
    defect: Defect | None = None

    def ended_by_model(self, complete: bool) -> bool:
        """Only such an answer is judged. One that a limit or a failure has cut is passed on as it is."""
        return complete and self.finish not in ("length", "content_filter")


@dataclass(slots=True)
class Bypass:
    """The conditions under which tokens of one kind may skip the stages. Each stage adds its conditions in turn."""

    channel: Channel  # the tokens' channel when they reach the next stage
    call: Call | None  # for arguments: the call's index and id, as they reach the next stage
    room: int = 4096  # characters; the stages read the skipped text afterwards, which must not take long
    triggers: list[str] = field(default_factory=list)

    def unless(self, *patterns: str | None) -> bool:
        """Sends tokens that match a pattern through the stages. None matches every token, and gives False."""
        self.triggers += filter(None, patterns)
        return None not in patterns


class Stage:
    _aside = False

    def __init__(self, after: "Stage", progress: Progress) -> None:
        self.after = after
        self.progress = progress
        self.repaired = progress.notes.repairs.add
        if type(self).content is Stage.content:
            self.step_aside()

    def step_aside(self) -> None:
        """From now on, content goes straight to the next stage."""
        self.content = self.after.content  # type: ignore[method-assign]
        self._aside = True

    def trigger(self) -> str | None:
        """A regex for the content that this stage would now change or hold. None means any content."""
        return "" if self._aside else None

    def allows(self, bypass: Bypass) -> bool:
        """Whether this stage would forward the next tokens at once and unchanged. Adds conditions to `bypass`."""
        if bypass.channel == "content":
            return bypass.unless(self.trigger())
        own = type(self)
        return own.reasoning is Stage.reasoning if bypass.channel == "reasoning" else own.call is Stage.call

    def content(self, text: str) -> None:
        self.after.content(text)

    def reasoning(self, text: str) -> None:
        self.after.reasoning(text)

    def call(self, piece: Call) -> None:
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        """Releases whatever is held. After a failure, `complete` is false and nothing more is repaired."""
        self.after.close(complete)

    def in_mid_call(self) -> bool:
        """Whether the output so far stops inside a tool call's arguments."""
        return self.after.in_mid_call()

    def emit(self, text: str) -> None:
        if text:
            self.after.content(text)


class Collector(Stage):
    """The end of the chain."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.content = self.texts.append  # type: ignore[assignment]
        self.thoughts: list[str] = []
        self.calls: dict[int | None, list[Call]] = {}  # by index, since clients expect each once in a chunk

    def reasoning(self, text: str) -> None:
        self.thoughts.append(text)

    def call(self, piece: Call) -> None:
        self.calls.setdefault(piece.index, []).append(piece)

    def close(self, complete: bool) -> None:
        """Holds nothing back."""

    def in_mid_call(self) -> bool:
        return False
