"""Durations, sizes and addresses as people write them."""

import contextlib
import re
import time
from datetime import datetime

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix in ("", "b", "i", "ib")  # all binary, as in most servers' settings
}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?|\.\d+) *([a-z]*)")


def _amount(value: object, units: dict[str, float] | dict[str, int], expected: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
        return value
    found = _AMOUNT.fullmatch(str(value).strip().lower())
    if not found or found[2] not in units:
        raise ValueError(f"{value!r} is not {expected}")
    return float(found[1]) * units[found[2]]


def seconds(value: object) -> float:
    return _amount(value, _SECONDS, "a duration: write seconds, or 500ms, 30s, 5m, 2h, 7d")


def size(value: object) -> int:
    return int(_amount(value, _BYTES, "a size: write bytes, or 512KB, 64MB, 2GB"))


def address(value: object) -> tuple[str, int]:
    host, _, port = str(value).rpartition(":")
    if not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise ValueError(f"{value!r} is not HOST:PORT, such as 0.0.0.0:9090")
    return host.strip("[]") or "127.0.0.1", int(port)


def show_seconds(amount: float) -> str:
    unit = next((unit for unit in "dhm" if amount >= _SECONDS[unit] and amount % _SECONDS[unit] == 0), "s")
    return f"{amount / _SECONDS[unit]:g}{unit}"


def show_size(amount: int) -> str:
    unit = next((unit for unit in ("tb", "gb", "mb", "kb") if amount >= _BYTES[unit]), "b")
    return f"{amount / _BYTES[unit]:.4g}{unit.upper()}"


def moment(text: str) -> float:
    """An age or a local time, in seconds since 1970."""
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text).timestamp()
    try:
        return time.time() - seconds(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither an age such as 2h nor a time such as 2026-01-31T09:00") from None
