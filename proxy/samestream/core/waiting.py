"""How long to wait between two attempts."""

_FIRST_BACKOFF = 0.1
_LONGEST_PAUSE = 5


def backoff(retries_made: int, retry_after: str | None, jitter: float) -> float | None:
    """The seconds before a retry. None if the backend asked for a longer pause than a client should wait.

    `jitter` is a random number from 0 to 1.
    """
    try:
        asked = float(retry_after or 0)
    except ValueError:  # a date, which servers use for long pauses
        return None
    if not asked <= _LONGEST_PAUSE:
        return None
    usual: float = min(_FIRST_BACKOFF * 2**retries_made, _LONGEST_PAUSE)
    return max(asked, usual * (1 + jitter) / 2)


def waking_pause(waited: float, timeout: float) -> float | None:
    """The seconds before a starting model is asked again. None once it has had `timeout` seconds."""
    if waited >= timeout:
        return None
    return min(0.25 + waited / 4, _LONGEST_PAUSE, timeout - waited)
