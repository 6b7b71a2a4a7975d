"""Finds a dialect by its name, or by a server's answers to harmless GETs."""

from collections.abc import Iterable, Iterator
from typing import Any

from samestream.config.packs import PLAIN_DIALECT, Packs
from samestream.core.jsonio import Object
from samestream.dialects.dialect import Dialect
from samestream.dialects.gradio.dialect import Gradio
from samestream.dialects.ollama import Ollama
from samestream.dialects.tgi import Tgi

_PROTOCOLS: dict[str, type[Dialect]] = {"openai": Dialect, "gradio": Gradio, "ollama": Ollama, "tgi": Tgi}


def dialect_named(name: str, packs: Packs) -> Dialect:
    """An unknown name, including `auto`, gives the plain OpenAI dialect."""
    pack = packs.dialects.get(name, packs.dialects[PLAIN_DIALECT])
    return _PROTOCOLS[pack.protocol](pack, packs.common)


def dialect_by_owner(dialects: Iterable[Dialect], entries: Iterable[Object]) -> Dialect | None:
    owners = [entry.get("owned_by") for entry in entries]
    return next((one for one in dialects if any(owner in one.pack.detect.owned_by for owner in owners)), None)


def detection_probes(dialects: Iterable[Dialect], entries: list[Object]) -> Iterator[tuple[str, Dialect]]:
    is_by_organisation = bool(entries) and all(one.get("owned_by") == one["id"].rpartition("/")[0] for one in entries)
    possible = (one for one in dialects if is_by_organisation or not one.pack.detect.owned_by_organisation)
    return ((path, dialect) for dialect in possible for path in dialect.pack.detect.probes)


def confirms_dialect(dialect: Dialect, path: str, answer: Any) -> bool:
    return isinstance(answer, dict) and all(key in answer for key in dialect.pack.detect.probes[path])
