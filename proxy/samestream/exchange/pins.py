"""Pin mode: the first complete answer to a request is everyone's, and callers who ask at once share one call."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from samestream.config.packs import Common
from samestream.config.schema import Config
from samestream.core.log import log
from samestream.core.record import Record
from samestream.exchange.recording import Recording
from samestream.exchange.source import Source
from samestream.journal.database import Unavailable
from samestream.journal.reader import Reader

_REST_SECONDS = 1  # after a failed look-up, so that a dead database does not delay every request


class Flight:
    """One answer in the making, or on its way into the journal, and those who wait for it."""

    def __init__(self, flights: dict[str, "Flight"], key: str, finding: Awaitable[Source]) -> None:
        self._flights = flights
        self._key = key
        self._finding = asyncio.ensure_future(finding)
        self._callers = 0
        self._committing = False
        self.claimed = False  # a caller has recorded how the backend's answer ended
        flights[key] = self

    async def join(self) -> Source:
        """Follow it with `leave`, whatever comes of it."""
        self._callers += 1
        return await asyncio.shield(self._finding)

    @property
    def spoiled(self) -> bool:
        finding = self._finding
        return finding.done() and bool(finding.cancelled() or finding.exception() or not finding.result().worth_joining)

    def keep_until_committed(self) -> Callable[[bool], None]:
        def settled(written: bool) -> None:
            self._committing = False
            self._retire()

        self._committing = True
        return settled

    def leave(self) -> None:
        self._callers -= 1
        if self._callers or self._committing:
            return
        self._retire()
        if not self._finding.cancel() and not self._finding.exception() and not self._finding.result().ending:
            self._finding.result().cancel()

    def _retire(self) -> None:
        if self._flights.get(self._key) is self:
            del self._flights[self._key]


class Pins:
    def __init__(self, reader: Reader, config: Config, common: Common) -> None:
        self._reader = reader
        self._config = config
        self._common = common
        self._flights: dict[str, Flight] = {}
        self._resting_until = 0.0

    def flight(self, record: Record, generate: Callable[[], Awaitable[Source]]) -> tuple[Flight, bool]:
        """The flight for this request, and whether it is a new one."""
        key = record.pin_key
        if (flight := self._flights.get(key)) and not flight.spoiled:
            return flight, False
        return Flight(self._flights, key, self._find(key, generate)), True

    async def _find(self, key: str, generate: Callable[[], Awaitable[Source]]) -> Source:
        expired, pinned = self._config.pin.expired(), None
        if time.monotonic() >= self._resting_until:
            try:
                async with asyncio.timeout(self._config.timeouts.connect):
                    pinned = await self._reader.read(lambda store: store.pinned(key, expired))
            except (Unavailable, TimeoutError) as error:
                self._resting_until = time.monotonic() + _REST_SECONDS
                log(logging.ERROR, "pins cannot be read, so the backend answers", reason=str(error) or "timeout")
        return Recording(pinned, self._common) if pinned else await generate()
