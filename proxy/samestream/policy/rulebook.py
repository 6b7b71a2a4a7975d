"""Which rules match a request, and their merged settings."""

import functools
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from samestream.config.fields import matches_glob
from samestream.config.schema import Match, Rule, Settings

# A pseudo-header that holds the name of the caller's key. No client can send a header with this name.
KEY_NAME = ":key"


def _matches(match: Match, model: str, path: str, headers: Mapping[str, str]) -> bool:
    return (
        (not match.model or matches_glob(match.model, model))
        and (not match.path or matches_glob(match.path, path))
        and (not match.key or (KEY_NAME in headers and matches_glob(match.key, headers[KEY_NAME])))
        and all(
            name.lower() in headers and matches_glob(wanted, headers[name.lower()])
            for name, wanted in match.header.items()
        )
    )


def _added(earlier: Any, later: Any) -> Any:
    """A later scalar wins, mappings merge by key, and lists are concatenated."""
    if isinstance(later, BaseModel):
        if earlier is None:
            return later
        changed = later.model_fields_set - {"match"}
        return earlier.model_copy(update={key: _added(getattr(earlier, key), getattr(later, key)) for key in changed})
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _added(earlier.get(key), value) for key, value in later.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + later
    return later


class Rulebook:
    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.settings = functools.lru_cache(1024)(self._settings)

    def matching(self, model: str, path: str, headers: Mapping[str, str]) -> tuple[int, ...]:
        """The positions of the rules that apply. `headers` is looked up by lower-case names."""
        if not self.rules:
            return ()
        return tuple(number for number, rule in enumerate(self.rules) if _matches(rule.match, model, path, headers))

    def settings_for(self, model: str, path: str, headers: Mapping[str, str]) -> Settings:
        return self.settings(self.matching(model, path, headers))

    def aliases(self) -> list[str]:
        """The model names that a rule maps to another model."""
        names = (name for rule in self.rules if rule.model for name in rule.match.model)
        return list(dict.fromkeys(name for name in names if not set(name) & set("*?[")))

    def _settings(self, numbers: tuple[int, ...]) -> Settings:
        return functools.reduce(_added, (self.rules[number] for number in numbers), Settings())
