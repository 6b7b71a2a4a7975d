"""Telling servers apart by their answers to harmless GETs."""

from collections.abc import Iterable, Iterator
from typing import Any

from samestream.core.jsonio import Object
from samestream.dialects.dialect import Dialect


def by_owner(dialects: Iterable[Dialect], entries: Iterable[Object]) -> Dialect | None:
    owners = [entry.get("owned_by") for entry in entries]
    return next((one for one in dialects if any(owner in one.pack.detect.owned_by for owner in owners)), None)


def probes(dialects: Iterable[Dialect]) -> Iterator[tuple[str, Dialect]]:
    return ((path, dialect) for dialect in dialects for path in dialect.pack.detect.probes)


def confirms(dialect: Dialect, path: str, answer: Any) -> bool:
    return isinstance(answer, dict) and all(key in answer for key in dialect.pack.detect.probes[path])
