"""An answer in progress. A backend or the journal produces the answer, and any number of callers can share it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, Self

from samestream.core.clock import monotonic
from samestream.core.errors import as_api_error
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Raw, Record
from samestream.core.tasks import offload, uninterrupted
from samestream.upstream.attempts import Attempts, Job

_DELTA_BYTES = 200  # the rough size of one delta in a backend's stream


class Subscriber(Protocol):
    def on_output(self, output: list[Any], now: float) -> None: ...
    def on_ending(self) -> None: ...


class AnswerJob(Job[Ending]):
    """Gets an answer from a backend, and keeps the details that the exchange records."""

    dialect = ""
    sent: Object | None = None
    truncated: Object | None = None
    template: Object | None = None
    usage: Object | None = None
    dispatched: float | None = None  # when a replica took the latest attempt
    flawless = False  # the answer is complete, unflagged and not continued

    def __init__(self, answer: "Answer") -> None:
        self.answer = answer
        self.injected: Object = {}
        self.ignored: list[str] = []
        self.fitted: list[str] = []

    def raw_so_far(self) -> Raw | None:
        return None

    def repairs(self) -> list[str]:
        return []

    @property
    def resumed(self) -> str:
        """The result of resuming, such as `continued`. Empty unless the answer broke off and was tried again."""
        return ""

    def attempts(self) -> list[Object]:
        """The attempts of a resumed answer."""
        return []

    def flags(self) -> tuple[list[str], str]:
        """The flags, and the advice that goes with them."""
        return [], ""

    def pause(self, paused: bool) -> None:
        """Stops or resumes reading from the backend."""


class Answer:
    """Runs `produce` in a task of its own. `produce` publishes output, and returns the ending or raises."""

    def __init__(self, produce: Callable[["Answer"], Awaitable[Ending]], keeps_output: bool = True) -> None:
        self.output: list[Any] = []
        self.ending: Ending | None = None
        self.size = 0  # bytes, as the backend sent it
        self.dispatched: float | None = None  # when the wait for output began, on the monotonic clock
        self.first_output: float | None = None
        self.subscribers: list[Subscriber] = []
        # The source of the answer.
        self.recording: Record | None = None
        self.attempts: Attempts | None = None
        self.job: AnswerJob | None = None
        self.claimed = False  # a caller has recorded this as its live answer
        self._keeps_output = keeps_output
        self._callers = 1
        self._shared_in: tuple[dict[str, Answer], str] | None = None
        self._ended = asyncio.Event()
        self._task = asyncio.create_task(self._run(produce))

    async def _run(self, produce: Callable[["Answer"], Awaitable[Ending]]) -> None:
        try:
            self.ending = await produce(self)
        except Exception as error:
            self.ending = Ending(
                usage=self.job.usage if self.job else None, error=as_api_error(error).with_traceback(None)
            )
        finally:
            if self.job:
                del self.job.answer  # breaks a reference cycle, so that both are freed at once
        self._ended.set()
        for subscriber in self.subscribers:
            subscriber.on_ending()

    def publish(self, output: list[Any], now: float) -> None:
        self.first_output = self.first_output or now
        if self._keeps_output:
            self.output += output
        for subscriber in self.subscribers:
            subscriber.on_output(output, now)

    async def play(
        self, recording: Record, replay: Callable[[Record], tuple[list[Any], Ending]], paced: bool
    ) -> Ending:
        """Publishes a recorded answer at once, or at its recorded pace."""
        self.recording, self.dispatched = recording, (began := monotonic())
        self.size = sum(map(len, recording.raw.pieces)) if recording.raw else _DELTA_BYTES * len(recording.deltas or ())
        output, ending = await offload(self.size, replay, recording)
        paced = paced and bool(recording.sampling)  # only generated output has times
        for at, group in itertools.groupby(output, lambda delta: delta.at) if paced else [(0, iter(output))]:
            if at:
                await asyncio.sleep(began + at / 1000 - monotonic())
            if items := list(group):
                self.publish(items, monotonic())
        if paced:
            await asyncio.sleep(began + recording.timings.get("total", 0) - monotonic())
        return ending

    async def wait(self) -> Ending:
        await self._ended.wait()
        assert self.ending
        return self.ending

    def pause(self, paused: bool) -> None:
        """A slow client slows its own backend, unless other callers share the answer."""
        if self.job:
            self.job.pause(paused and self._callers == 1)

    # Sharing, in pin mode.

    def share(self, answers: dict[str, "Answer"], key: str) -> Self:
        answers[key], self._shared_in = self, (answers, key)
        return self

    @property
    def shared(self) -> bool:
        return self._shared_in is not None

    @property
    def pinnable(self) -> bool:
        return bool(self.job and self.job.flawless and self.attempts and not self.attempts.fallback_from)

    @property
    def joinable(self) -> bool:
        """Whether this answer is, or may still become, the pinned answer."""
        return self.pinnable if self.ending else not self._task.cancelling()

    def join(self) -> Self:
        self._callers += 1
        self.pause(False)
        return self

    async def cancel_unless_shared(self) -> None:
        if self._callers == 1:
            self._task.cancel()
            await uninterrupted(self._task)

    def leave(self) -> None:
        self._callers -= 1
        if not self._callers:
            self._task.cancel()
            if self._shared_in and self._shared_in[0].get(self._shared_in[1]) is self:
                del self._shared_in[0][self._shared_in[1]]
