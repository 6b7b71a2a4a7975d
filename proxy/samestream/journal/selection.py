"""Which exchanges a command is about."""

import re
from dataclasses import dataclass
from typing import Any

from samestream.core.jsonio import well_formed
from samestream.core.record import Record


def column_text(text: str) -> str:
    """For a column that is only searched: databases refuse some characters."""
    return text if text.isascii() and "\0" not in text else well_formed(text.replace("\0", "\ufffd"))


def tags_of(record: Record) -> str:
    return f" {' '.join(record.flags + record.repairs)} "


def _like(glob: str) -> str:
    return re.sub(r"[%_!]", r"!\g<0>", column_text(glob)).replace("*", "%").replace("?", "_")


@dataclass(frozen=True)
class Selection:
    model: str | None = None  # a glob, in any letter case
    since: float | None = None
    until: float | None = None
    outcome: str | None = None
    run: str | None = None
    tags: tuple[str, ...] = ()  # flags and repairs

    def sql(self) -> tuple[str, list[Any]]:
        tests = [
            ("lower(model) LIKE lower(?) ESCAPE '!'", self.model and _like(self.model)),
            # Adding 0 keeps the planner on the order of `seq`, which needs no sorting.
            ("started + 0 >= ?", self.since),
            ("started + 0 < ?", self.until),
            ("outcome = ?", self.outcome),
            ("run = ?", self.run and column_text(self.run)),
            *(("tags LIKE ? ESCAPE '!'", _like(f"* {tag} *")) for tag in self.tags),
        ]
        used = [(test, value) for test, value in tests if value is not None]
        return " AND ".join(["1 = 1", *(test for test, _ in used)]), [value for _, value in used]
