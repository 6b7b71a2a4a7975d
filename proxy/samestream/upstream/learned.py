"""What probes and refusals have found out about a backend. Each finding is kept until the backend may have changed."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cachetools import LRUCache

from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.tasks import Tasks
from samestream.upstream.lessons import Lessons

Value = TypeVar("Value")
PROBE_SECONDS = 2  # the longest that probes may delay a request
_RENEW_SECONDS = 300  # probes repeat in the background, in case a restart went unnoticed
_CALM_SECONDS = 60  # the shortest time between two suspected restarts
_RETRY_SECONDS = 5  # after a failure that may be temporary


@dataclass(slots=True)
class _Finding:
    patience_ends: float
    renew_at: float = 0
    task: asyncio.Task[None] | None = None
    value: Any = None
    trusted: bool = False
    refused: set[bytes] = field(default_factory=set)  # the callers whose keys the server refused for the probe


class Learned:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._findings: LRUCache[Hashable, _Finding] = LRUCache(1000)
        self.lessons = Lessons()
        self._hang_ups = 0
        self._calm_until = 0.0

    def invalidate(self) -> None:
        """Makes the next request wait for new probes. The old results are kept, in case the probes take too long."""
        self.lessons.clear()
        for finding in self._findings.values():
            finding.trusted = False
            finding.renew_at = 0

    def notice_hang_ups(self, total: int) -> None:
        """Probes again if the server closed an idle connection, which may mean a restart.

        Some servers do that after every stream, so this is rate-limited.
        """
        if total == self._hang_ups or monotonic() < self._calm_until:
            return
        self._hang_ups = total
        if self._findings:
            self._calm_until = monotonic() + _CALM_SECONDS
        self.invalidate()

    def known(self, question: Hashable) -> Any:
        """The last result, or None."""
        finding = self._findings.get(question)
        return finding.value if finding else None

    async def ask(
        self, question: Hashable, find: Callable[[], Awaitable[Value]], deadline: float, caller: Callable[[], bytes]
    ) -> Value | None:
        """Returns the result that is known by the deadline. Unfinished probes continue in the background.

        `find` borrows the caller's key. One caller's wrong key must not leave the others without the result.
        """
        finding = self._findings.get(question)
        if not finding:
            finding = _Finding(deadline)
            self._findings[question] = finding
        while True:
            now = monotonic()
            if not finding.task and (now >= finding.renew_at or (finding.refused and caller() not in finding.refused)):
                if now >= finding.renew_at:
                    finding.refused.clear()
                finding.task = self._tasks.start(_learn(finding, find, caller()))
                finding.patience_ends = deadline
            patience = min(finding.patience_ends, deadline) - now
            if not finding.task or finding.trusted or patience <= 0:
                value: Value | None = finding.value
                return value
            await asyncio.wait([finding.task], timeout=patience)


async def _learn(finding: _Finding, find: Callable[[], Awaitable[Any]], caller: bytes) -> None:
    pause = _RETRY_SECONDS
    refused = finding.refused
    finding.refused = set()
    try:
        finding.value = await find()
        finding.trusted = True
        pause = _RENEW_SECONDS
    except ApiError as error:
        if error.status in (401, 403):
            finding.refused = refused | {caller}
    finally:
        finding.task = None
        finding.renew_at = monotonic() + pause
