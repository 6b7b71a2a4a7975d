"""Answers a test's requests from that test's recordings."""

import asyncio
import contextlib
from collections import Counter
from pathlib import Path

from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.exchange.models import MODELS
from samestream.journal.offline import RecordingQuery, describe_differences

_LONGEST_TIMEOUT = 30  # seconds
_ADVICE = "If the change is intended, record the test again with --samestream-record URL."


class Playback:
    """Recordings store no fingerprint. Their requests are read under the current rules, so users can edit them."""

    def __init__(self) -> None:
        self.misses: list[str] = []
        self.load(Path(), [])

    def load(self, file: Path, recordings: list[Record]) -> None:
        self._file, self._recordings, self._uses = file, recordings, Counter[str]()

    async def next_outcome(self, query: RecordingQuery) -> Record:
        """Equal requests get their answers in the order recorded, and then the last one again."""
        compared = []
        for recording in filter(query.has_route_of, self._recordings):
            with contextlib.suppress(ApiError):  # the rules may refuse it
                compared.append((recording, query.compare(recording)[0]))
        if equal := [recording for recording, found in compared if not found]:
            self._uses[query.fingerprint] += 1
            recording = equal[min(self._uses[query.fingerprint], len(equal)) - 1]
            if recording.outcome == "cancelled":
                await asyncio.sleep(_LONGEST_TIMEOUT)
                raise self._noted("the client gave up on this request when it was recorded, but now it keeps waiting")
            return recording
        if not compared:
            raise self._miss(query.path)
        nearest, found = min(compared, key=lambda pair: sum(difference.weight for difference in pair[1]))
        place = f"{self._file}:{nearest.id.removeprefix('line')}"
        raise self._noted(f"no recording matches. The nearest, {place}, differs in {describe_differences(found)}")

    async def model_list(self, fingerprint: str) -> list[Object]:
        for recording in reversed(self._recordings):
            if recording.path == MODELS:
                return list(recording.response["data"])
        raise self._miss(MODELS)

    async def recorded_models(self) -> list[str]:
        return []

    def _miss(self, path: str) -> ApiError:
        if not self._file.exists():
            return self._noted(f"{self._file} does not exist", "Record the test with --samestream-record URL.")
        return self._noted(f"{self._file} has no recording for {path}")

    def _noted(self, problem: str, advice: str = _ADVICE) -> ApiError:
        self.misses.append(message := f"{problem}. {advice}")
        return ApiError(404, message, "replay_miss")
