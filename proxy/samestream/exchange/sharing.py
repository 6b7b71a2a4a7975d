"""In pin mode, equal requests that arrive together share one generation."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.record import Provenance, Work
from samestream.core.tasks import uninterrupted
from samestream.exchange.answer import Answer, failure
from samestream.exchange.sinks import Sink


class SharedAnswer(Sink):
    """Produces an answer in a task of its own, and passes the output on to every caller's sink."""

    def __init__(
        self, produce: Callable[[Sink], Awaitable[Answer]], shared: dict[str, "SharedAnswer"], key: str
    ) -> None:
        super().__init__()
        self._shared = shared
        self._key = key
        self._sinks: list[Sink] = []
        self._holders = 0  # the callers, and the journal while it commits the pin
        self._expected = False
        self._claimed = False  # a caller has recorded this as its live answer
        self._task = asyncio.create_task(self._run(produce))

    async def _run(self, produce: Callable[[Sink], Awaitable[Answer]]) -> Answer:
        try:
            return await produce(self)
        except (Exception, asyncio.CancelledError) as error:
            return failure(error, self.provenance)

    @property
    def joinable(self) -> bool:
        """Whether this answer is, or may still become, the pinned answer."""
        if self._task.cancelling():
            return False
        return not self._task.done() or self._task.result().flawless

    async def follow(self, sink: Sink, joined: bool) -> Answer:
        """The first caller to get the whole answer records it as live, and pins it."""
        self._subscribe(sink)
        try:
            # `wait` yields even if the task is done, so a late caller never overtakes the one that was told "live".
            await asyncio.wait([self._task])
            answer = self._task.result()
            await sink.flush()
        except (Exception, asyncio.CancelledError) as error:
            return await self._answer_on_leaving(error, joined)
        else:
            if self._claimed or answer.provenance.recording:
                work = Work(answered_by=answer.work.answered_by, flags=answer.work.flags, sent=answer.work.sent)
                return Answer(answer.ending, replace(answer.provenance, source="journal"), work)
            self._claimed = True
            # Equal requests keep sharing the answer in memory until the journal has it.
            self._holders += 1
            return answer._replace(pinned=answer.flawless, settled=self._release)
        finally:
            self._sinks.remove(sink)
            self.pause(False)
            self._release()

    async def _answer_on_leaving(self, error: BaseException, joined: bool) -> Answer:
        """The last caller to leave stops the generation, and records what there was of it."""
        source = "journal" if joined or self._claimed else self.provenance.source
        if len(self._sinks) > 1 or self._claimed:
            return failure(error, replace(self.provenance, source=source))
        self._task.cancel()
        await uninterrupted(self._task)
        if self._task.cancelled():
            return failure(error, self.provenance)
        return self._task.result().failed(error)

    def _subscribe(self, sink: Sink) -> None:
        self._holders += 1
        self._sinks.append(sink)
        sink.flow = self
        self.pause(False)
        if self._expected:
            self._announce(sink)
        if self.output:
            sink.take(self.output[:], monotonic(), self.size)

    def _release(self) -> None:
        self._holders -= 1
        if not self._holders and self._shared.get(self._key) is self:
            del self._shared[self._key]

    def _announce(self, sink: Sink) -> None:
        is_first = sink is self._sinks[0] and not self._claimed
        sink.expect(self.provenance if is_first else replace(self.provenance, source="journal"))

    # As a sink.

    @property
    def delivered(self) -> int:
        return max((sink.delivered for sink in self._sinks), default=0)

    def expect(self, provenance: Provenance) -> None:
        super().expect(provenance)
        self._expected = True
        for sink in self._sinks:
            self._announce(sink)

    def take(self, output: list[Any], now: float, size: int) -> None:
        super().take(output, now, size)
        for sink in self._sinks:
            sink.take(output, now, size)

    def rewind(self, kept: int) -> None:
        super().rewind(kept)
        for sink in self._sinks:
            sink.rewind(kept)

    # As the flow of the callers' sinks. One caller's trouble reaches the backend only if nobody else is waiting.

    def pause(self, paused: bool) -> None:
        if self.flow:
            self.flow.pause(paused and len(self._sinks) == 1)

    def stop(self, error: ApiError) -> None:
        if self.flow and len(self._sinks) == 1:
            self.flow.stop(error)
