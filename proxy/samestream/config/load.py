"""One configuration from flags, variables and the file, in that order of strength."""

import importlib.util
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from samestream.config.packs import Packs, load_packs
from samestream.config.schema import Config, journal_place
from samestream.config.yamlfile import Document, suggestion
from samestream.core.errors import ApiError, UsageError
from samestream.core.validation import check_parameters

_RESERVED = ("model", "stream", "stream_options", "messages", "prompt")


@dataclass(frozen=True)
class Setup:
    config: Config
    packs: Packs
    path: Path | None


def _given(flags: Mapping[str, str | None], name: str) -> tuple[str, str] | None:
    """A flag's value, and the flag or variable that gave it."""
    if (value := flags.get(name)) is not None:
        return value, f"--{name.replace('_', '-')}"
    variable = f"SAMESTREAM_{name.upper()}"
    value = os.environ.get(variable)
    # Kubernetes sets SAMESTREAM_PORT=tcp://… when a Service is called samestream.
    return (value, variable) if value and not value.startswith("tcp://") else None


def load_setup(flags: Mapping[str, str | None]) -> Setup:
    file = _given(flags, "config")
    document = Document(Path(file[0]) if file else None)
    for name in ("host", "port", "admin_listen", "mode"):
        if given := _given(flags, name):
            document.override((name,), *given)
    if given := _given(flags, "journal"):
        try:
            document.override(("journal", "url"), journal_place(given[0]) or False, given[1])
        except ValueError as error:
            raise UsageError(f"{given[1]}: {error}") from None
    for name, key in (("upstream", "url"), ("dialect", "dialect")):
        if given := _given(flags, name):
            document.override(("backends", _only_backend(document, given[1], key), key), *given)
    config = document.validate(Config)
    setup = Setup(config, load_packs(config.packs), document.path)
    _check_references(setup, document)
    return setup


def _only_backend(document: Document, origin: str, key: str) -> str:
    backends = document.data.get("backends")
    names = list(backends) if isinstance(backends, dict) else []
    if len(names) > 1:
        raise UsageError(f"{origin}: {document.path} has several backends; set `{key}` there instead")
    if not names and key != "url":
        raise UsageError(f"{origin} needs --upstream URL")
    return str(names[0]) if names else "default"


def _check_references(setup: Setup, document: Document) -> None:
    def require(place: tuple[str | int, ...], name: str | None, known: list[str]) -> None:
        if name is not None and name not in known:
            raise document.mistake(place, f"`{name}` is not known; {suggestion(name, known)}")

    config, packs = setup.config, setup.packs
    for name, backend in config.backends.items():
        require(("backends", name, "dialect"), backend.dialect, ["auto", *packs.dialects])
    for number, rule in enumerate(config.rules):
        if config.backends:
            require(("rules", number, "backend"), rule.backend, list(config.backends))
        require(("rules", number, "pack"), rule.pack, list(packs.models))
        _check_input_rules(setup, document, number)
        for key, names in (("defaults", rule.defaults), ("force", rule.force), ("drop", rule.drop)):
            if reserved := next((name for name in names if name in _RESERVED), None):
                raise document.mistake(("rules", number, key, reserved), "a rule cannot change this field here")
        for key, values in (("defaults", rule.defaults), ("force", rule.force)):
            try:
                check_parameters(values)
            except ApiError as error:
                raise document.mistake(("rules", number, key, error.param or ""), error.message) from None


def _check_input_rules(setup: Setup, document: Document, number: int) -> None:
    backends, rule = setup.config.backends, setup.config.rules[number]
    if rule.images and not importlib.util.find_spec("PIL"):
        raise document.mistake(("rules", number, "images"), "needs Pillow; install samestream with its `images` extra")
    if rule.images and rule.images.root and not rule.images.root.is_dir():
        raise document.mistake(("rules", number, "images", "root"), f"{rule.images.root} is not a folder")
    if rule.truncate:
        possible = [own for name, own in backends.items() if rule.backend in (None, name)]
        packs = [setup.packs.dialects.get(own.dialect) for own in possible]
        if packs and packs[0] and all(pack and not pack.tokenizer.encode for pack in packs):
            raise document.mistake(("rules", number, "truncate"), packs[0].cannot_truncate())
