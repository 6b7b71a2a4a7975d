"""Reads packs from YAML files: the bundled packs, and the user's own."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from samestream.config.dialect_pack import DialectPack
from samestream.config.packs import PLAIN_DIALECT, PLAIN_MODEL, Common, ModelPack, Packs
from samestream.config.yamlfile import Document, suggestion

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the packs inside the package; a checkout has them at its root.
BUNDLED = _PACKAGE / "rules" if (_PACKAGE / "rules").is_dir() else _PACKAGE.parent.parent / "rules"


def _documents(path: Path) -> list[Document]:
    files = sorted([*path.glob("*.yaml"), *path.glob("*.yml")]) if path.is_dir() else [path]
    return [Document(file) for file in files]


def _extended(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Mappings are merged by key. Lists are concatenated, with the extending pack's entries first."""
    result = {key: value for key, value in base.items() if key not in ("match", "detect")}
    for key, value in own.items():
        known = result.get(key)
        if isinstance(known, dict) and isinstance(value, dict):
            value = known | value
        elif isinstance(known, list):
            value = (value if isinstance(value, list) else [] if value in (None, "") else [value]) + known
        result[key] = value
    return result


def _resolve(documents: list[Document], key: str, known: dict[str, Document], root: str) -> dict[str, Document]:
    """Applies `extends`. A document with the name of an existing pack replaces that pack."""
    known = dict(known)
    waiting = {str(document.data[key]): document for document in documents if key in document.data}

    def resolve(name: str) -> None:
        document = waiting.pop(name)
        base = str(document.data.pop("extends", root))
        if base in waiting:
            resolve(base)
        if base in known:
            document.data = _extended(known[base].data, document.data)
        elif base != name:
            raise document.mistake(("extends",), f"no {key} is called `{base}`; {suggestion(base, known)}")
        known[name] = document

    while waiting:
        resolve(next(iter(waiting)))
    return known


@functools.cache
def _bundled() -> tuple[Common, dict[str, Document], dict[str, Document]]:
    return (
        Document(BUNDLED / "common.yaml").validate(Common),
        _resolve(_documents(BUNDLED / "dialects"), "dialect", {}, PLAIN_DIALECT),
        _resolve(_documents(BUNDLED / "models"), "pack", {}, PLAIN_MODEL),
    )


def load_packs(paths: Iterable[Path] = ()) -> Packs:
    """The bundled packs, and the user's own from these files and folders."""
    common, dialects, models = _bundled()
    own = [document for path in paths for document in _documents(path)]
    for document in own:
        if not {"dialect", "pack"} & document.data.keys():
            raise document.mistake((), "a pack starts with `pack: NAME` or `dialect: NAME`")
        protocols = sorted({str(bundled.data["protocol"]) for bundled in dialects.values()})
        if (protocol := document.data.get("protocol", protocols[0])) not in protocols:
            raise document.mistake(("protocol",), f"`{protocol}` is not known; {suggestion(str(protocol), protocols)}")
    dialects = _resolve(own, "dialect", dialects, PLAIN_DIALECT)
    models = _resolve(own, "pack", models, PLAIN_MODEL)
    return Packs(
        common,
        {name: found.validate(DialectPack) for name, found in dialects.items()},
        {name: found.validate(ModelPack) for name, found in models.items()},
        frozenset(str(document.data["pack"]) for document in own if "pack" in document.data),
    )
