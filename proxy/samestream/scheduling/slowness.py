"""Tells a replica that is slow or stuck from load that all replicas share."""

import statistics
from collections.abc import Mapping, Sequence

SAMPLES = 9  # of the latest times until a first output
_FEWEST_SAMPLES = 3
_TIMES_SLOWER = 3
_SECONDS_SLOWER = 0.25


def usual_latency(samples: Sequence[float], waiting: Sequence[float]) -> float | None:
    """`waiting` has the age of each request without output. Those count once they are later than the usual."""
    usual = statistics.median_low(samples) if samples else 0
    latest = [*samples, *(age for age in waiting if age > usual)][-SAMPLES:]
    if len(latest) < _FEWEST_SAMPLES:
        return None
    # Most of the latest must be late, because one long prompt delays the requests behind it too.
    return sorted(latest)[len(latest) // 4]


def is_far_later(seconds: float, peers: float) -> bool:
    return seconds > max(_TIMES_SLOWER * peers, peers + _SECONDS_SLOWER)


def slow_among(latencies: Mapping[str, float], typical: Mapping[str, float]) -> list[str]:
    """`typical` is each replica's median, with which the others are compared."""
    slow = []
    for name, seconds in latencies.items():
        peers = [one for other, one in typical.items() if other != name]
        if peers and is_far_later(seconds, statistics.median_high(peers)):
            slow.append(name)
    return slow
