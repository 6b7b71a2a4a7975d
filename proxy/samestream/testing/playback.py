"""Offline mode for one test. It notes every miss, and words it for a user of pytest."""

import asyncio
from pathlib import Path

from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.exchange.model_list import MODELS
from samestream.journal.opening import import_records
from samestream.journal.reading.offline import Miss, Offline, RecordingQuery, describe_differences, replay_miss
from samestream.journal.reading.reader import Reader
from samestream.journal.storage.sqlite import MEMORY, Sqlite
from samestream.journal.storage.store import Store
from samestream.testing.recordings import line_number

_LONGEST_TIMEOUT = 30  # seconds
_ADVICE = "If the change is intended, record the test again with --samestream-record URL."


class Playback(Offline):
    """Recordings store no fingerprint. Their requests are read under the current rules, so users can edit them."""

    def __init__(self, file: Path, recordings: list[Record]) -> None:
        store = Store(Sqlite(MEMORY, create=True))
        import_records(store, recordings)
        super().__init__(Reader(store))
        self.misses: list[str] = []
        self._file = file
        self._lists = [recording.response["data"] for recording in recordings if recording.path == MODELS]

    async def close(self) -> None:
        await self._reader.close()

    async def next_outcome(self, query: RecordingQuery) -> Record:
        recording = await super().next_outcome(query)
        if recording.outcome == "cancelled":
            await asyncio.sleep(_LONGEST_TIMEOUT)
            raise self._noted("the client gave up on this request when it was recorded, but now it keeps waiting")
        return recording

    async def model_list(self, fingerprint: str) -> list[Object]:
        if not self._lists:
            raise self.error_for(Miss(MODELS))
        return list(self._lists[-1])

    def error_for(self, miss: Miss) -> ApiError:
        if miss.nearest:
            place = f"{self._file}:{line_number(miss.nearest)}"
            differences = describe_differences(miss.differences)
            return self._noted(f"no recording matches. The nearest, {place}, differs in {differences}")
        if not self._file.exists():
            return self._noted(f"{self._file} does not exist", "Record the test with --samestream-record URL.")
        return self._noted(f"{self._file} has no recording for {miss.path}")

    def _noted(self, problem: str, advice: str = _ADVICE) -> ApiError:
        message = f"{problem}. {advice}"
        self.misses.append(message)
        return replay_miss(message)
