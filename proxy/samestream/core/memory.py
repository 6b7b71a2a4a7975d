"""An estimate of the memory that the running exchanges hold, which keeps them within `limits.memory`."""

from typing import Protocol

from samestream.core.errors import ApiError, unavailable

# The peak bytes of memory for each of these, from the request's arrival to its commit. bench/memory.py measures them.
FOR_REQUEST = 50_000
FOR_ARRIVING_BYTE = 3
FOR_TOKEN = 280  # beside its bytes, for an event that differs from the last only in its text
FOR_PARSED_BYTE = 16  # of any other part of an answer
_FOR_TEXT_BYTE = 4
_FOR_WIDE_TEXT_BYTE = 6  # one emoji makes Python store a whole string in four bytes a character
_FOR_VALUE = 150
_FOR_CONTAINER = 700

_SHARE_OF_LARGE = 0.9  # the rest is left to small exchanges, so that large ones cannot lock them out
_SMALL = 0.01


def for_parsing(data: bytes, containers: int, values: int) -> int:
    is_wide = not data.isascii() or b"\\u" in data
    text = len(data) * (_FOR_WIDE_TEXT_BYTE if is_wide else _FOR_TEXT_BYTE)
    return text + containers * _FOR_CONTAINER + values * _FOR_VALUE


class Source(Protocol):
    """Where an answer comes from."""

    def wait_for_memory(self, waits: bool) -> None: ...

    def stop(self, error: ApiError) -> None: ...


class Memory:
    def __init__(self) -> None:
        self.claimed = 0
        self.waiting: dict[Claim, Source] = {}  # the answers that have outgrown the room
        self.leaving: set[Claim] = set()  # those that were ended for it, until they are recorded

    def make_room(self) -> None:
        """Ends one answer at a time, the largest first, so that the others can go on."""
        for claim in [claim for claim in self.waiting if self.claimed <= claim.room]:
            self.waiting.pop(claim).wait_for_memory(False)
        if self.waiting and not self.leaving:
            largest = max(self.waiting, key=lambda claim: claim.size)
            self.leaving.add(largest)
            self.waiting.pop(largest).stop(largest.refusal())


class Claim:
    """One exchange's part of the memory."""

    def __init__(self, memory: Memory, limit: int) -> None:
        self.size = 0
        self._memory = memory
        self._limit = limit

    @property
    def room(self) -> float:
        return self._limit if self.size < self._limit * _SMALL else self._limit * _SHARE_OF_LARGE

    def grow(self, more: int) -> None:
        """For a request. Raises ApiError, and claims nothing, if there is no room."""
        self._add(more)
        if self._memory.claimed > self.room:
            refusal = self.refusal()
            self._add(-more)
            raise refusal

    def grow_with(self, source: Source, more: int) -> None:
        """For an answer, which has arrived already. If there is no room, it waits or is ended."""
        self._add(more)
        if self._memory.claimed > self.room:
            self._memory.waiting[self] = source
            source.wait_for_memory(True)
            self._memory.make_room()

    def release(self) -> None:
        self._add(-self.size)
        memory = self._memory
        self._memory = Memory()  # an answer that callers share may outlast the first of them
        if memory.waiting or memory.leaving:
            if source := memory.waiting.pop(self, None):
                source.wait_for_memory(False)
            memory.leaving.discard(self)
            memory.make_room()

    def refusal(self) -> ApiError:
        limit = f"limits.memory ({self._limit // 10**6} MB)"
        if self.size > self.room:
            return ApiError(413, f"this exchange alone needs more than {limit} can give it", "exchange_too_large")
        return unavailable(f"the exchanges under way fill {limit}", "memory_full")

    def _add(self, more: int) -> None:
        self.size += more
        self._memory.claimed += more
