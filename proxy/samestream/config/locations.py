"""Paths as people write them, and the journal's location. Avoids heavy imports, so that `log list` starts quickly."""

import os
from pathlib import Path

from samestream.core.errors import UsageError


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
