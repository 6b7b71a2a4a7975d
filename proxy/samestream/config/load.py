"""Builds the configuration from flags, environment variables and the file, in that order of precedence."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from samestream.config.flags import flagged_journal, given
from samestream.config.pack_files import load_packs
from samestream.config.packs import Packs
from samestream.config.schema import Config
from samestream.config.yamlfile import Document, suggestion
from samestream.core.errors import ApiError, UsageError
from samestream.core.validation import check_parameters

_RESERVED = ("model", "stream", "stream_options", "messages", "prompt")


class Setup(NamedTuple):
    config: Config
    packs: Packs
    path: Path | None
    baselines: Mapping[str, bytes] = MappingProxyType({})  # the contents of each backend's baseline file
    repeats_answers: bool = False  # set by the tools and the pytest plugin, which exist to get an answer again

    @property
    def draws_seeds(self) -> bool:
        """Whether a client that asks for sampling and sends no seed gets a random one."""
        return self.config.mode == "live" and not self.repeats_answers


def load_setup(flags: Mapping[str, str | None]) -> Setup:
    file = given(flags, "config")
    document = Document(Path(file[0]) if file else None)
    for name in ("host", "port", "admin_listen", "workers", "status_routes", "mode"):
        if found := given(flags, name):
            document.override((name,), *found)
    if found := given(flags, "journal"):
        document.override(("journal", "url"), flagged_journal(*found) or False, found[1])
    for name, key in (("upstream", "url"), ("dialect", "dialect")):
        if found := given(flags, name):
            document.override(("backends", _only_backend(document, found[1], key), key), *found)
    config = document.validate(Config)
    setup = Setup(config, load_packs(config.packs), document.path, _baselines(config, document))
    _check_references(setup, document)
    return setup


def _baselines(config: Config, document: Document) -> dict[str, bytes]:
    baselines = {}
    for name, backend in config.backends.items():
        if backend.baseline:
            try:
                baselines[name] = backend.baseline.read_bytes()
            except OSError as error:
                problem = f"the baseline {backend.baseline} cannot be read: {error.strerror}"
                raise document.mistake(("backends", name, "baseline"), problem) from None
        elif backend.on_mismatch == "eject":
            raise document.mistake(("backends", name, "on_mismatch"), "needs a `baseline` to compare with")
    return baselines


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

    config = setup.config
    packs = setup.packs
    if config.mode != "live" and not config.journal.url:
        raise document.mistake(("mode",), f"`{config.mode}` needs the journal, which is off")
    if config.mode == "pin" and not config.journal.bodies:
        raise document.mistake(("mode",), "`pin` needs the answers, which `journal.bodies: false` does not keep")
    for name, backend in config.backends.items():
        require(("backends", name, "dialect"), backend.dialect, ["auto", *packs.dialects])
        if backend.fallback:
            others = [other for other in config.backends if other != name]
            require(("backends", name, "fallback"), backend.fallback.backend, others)
        if backend.ca_file:
            try:
                ssl.create_default_context(cafile=backend.ca_file)
            except OSError as error:
                problem = f"{backend.ca_file} holds no certificate that can be read: {error.strerror}"
                raise document.mistake(("backends", name, "ca_file"), problem) from None
    for number, rule in enumerate(config.rules):
        if config.backends:
            require(("rules", number, "backend"), rule.backend, list(config.backends))
            shadow = rule.shadow.backend if rule.shadow else None
            require(("rules", number, "shadow", "backend"), shadow, list(config.backends))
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
    backends = setup.config.backends
    rule = setup.config.rules[number]
    if rule.images and rule.images.root and not rule.images.root.is_dir():
        raise document.mistake(("rules", number, "images", "root"), f"{rule.images.root} is not a folder")
    if rule.truncate:
        possible = [own for name, own in backends.items() if rule.backend in (None, name)]
        packs = [setup.packs.dialects.get(own.dialect) for own in possible]
        if packs and packs[0] and all(pack and not pack.tokenizer.encode for pack in packs):
            raise document.mistake(("rules", number, "truncate"), packs[0].cannot_truncate())
