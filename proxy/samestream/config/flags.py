"""Settings from flags and the environment, and paths as people write them.

This file avoids heavy imports, so that `log list` starts quickly.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from samestream.core.errors import UsageError


def given(flags: Mapping[str, str | None], name: str) -> tuple[str, str] | None:
    """A flag's value, and the flag or variable that gave it."""
    if (value := flags.get(name)) is not None:
        return value, f"--{name.replace('_', '-')}"
    variable = f"SAMESTREAM_{name.upper()}"
    value = os.environ.get(variable)
    # Kubernetes sets SAMESTREAM_PORT=tcp://… when a Service is called samestream.
    return (value, variable) if value and not value.startswith("tcp://") else None


def is_off(value: object) -> bool:
    return value is False or (isinstance(value, str) and value.lower() in ("off", "no", "false"))


def expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"`{path.parts[0]}` is not a user's home folder; write `~/` for your own") from None


def default_journal() -> str:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return str(Path(state, "samestream/journal.db"))


def journal_location(where: object, folder: Path = Path()) -> str | None:
    """A journal's absolute path or URL, or None for `off`."""
    if is_off(where):
        return None
    if not isinstance(where, str) or not where or where.lower() in ("on", "yes", "true"):
        raise ValueError("expected a path, postgresql://… or off")
    return where if "://" in where else str((folder / expand_home(Path(where))).absolute())


def flagged_journal(value: str, origin: str) -> str | None:
    try:
        return journal_location(value)
    except ValueError as error:
        raise UsageError(f"{origin}: {error}") from None
