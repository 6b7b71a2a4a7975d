"""The filters that select exchanges for a command."""

import re
from typing import Any, NamedTuple

from samestream.core import paths
from samestream.core.jsonio import well_formed
from samestream.core.record import Record
from samestream.journal.texts import mentions

_ANSWER_PREFIX = re.compile(f"^({'|'.join(paths.ID_PREFIXES.values())})")


def column_text(text: str) -> str:
    """Replaces the characters that databases refuse. This loses data, so use it only for search columns."""
    return text if text.isascii() and "\0" not in text else well_formed(text.replace("\0", "\ufffd"))


def exchange_id_in(text: str) -> str:
    """A response's id, such as `chatcmpl-…`, holds that of its exchange."""
    return _ANSWER_PREFIX.sub("", column_text(text))


def tags_of(record: Record) -> str:
    return f" {' '.join(record.marks + record.repairs)} "


def _names(wanted: str, url: str) -> bool:
    """`gpu-1` names neither `gpu-10` nor `gpu-1b`."""
    return bool(re.search(rf"(?<!\w){re.escape(wanted.rstrip('/').removesuffix('/v1'))}(?!\w)", url))


def _like(glob: str) -> str:
    return re.sub(r"[%_!]", r"!\g<0>", column_text(glob)).replace("*", "%").replace("?", "_")


class Selection(NamedTuple):
    model: str | None = None  # a glob, in any letter case
    since: float | None = None
    until: float | None = None
    outcome: str | None = None
    run: str | None = None
    tags: tuple[str, ...] = ()  # flags and repairs
    source: str | None = None
    key: str | None = None  # the key's name
    pinned: bool = False
    text: str | None = None  # searched for in all of a record's text, in any letter case
    session: str | None = None
    id_start: str | None = None
    replica: str | None = None  # a part of the URL of any replica that was asked

    def matches_beyond_sql(self, record: Record) -> bool:
        """Applies the filters on what is stored compressed."""
        if self.replica and not any(
            _names(self.replica, url) for url in (record.replica, *(one.replica for one in record.attempts))
        ):
            return False
        if self.key not in (None, record.key_name):
            return False
        return not self.text or mentions(record, self.text)

    def sql(self, like_in_any_case: str) -> tuple[str, list[Any]]:
        tests = [
            (f"model {like_in_any_case} ? ESCAPE '!'", self.model and _like(self.model)),
            # Adding 0 keeps the planner on the order of `seq`, which needs no sorting.
            ("started + 0 >= ?", self.since),
            ("started + 0 < ?", self.until),
            ("id LIKE ? ESCAPE '!'", self.id_start and _like(f"{self.id_start}*")),
            ("outcome = ?", self.outcome),
            ("source = ?", self.source),
            ("seq IN (SELECT seq FROM pins WHERE 1 = ?)", 1 if self.pinned else None),
            ("run = ?", self.run and column_text(self.run)),
            *(("tags LIKE ? ESCAPE '!'", _like(f"* {tag} *")) for tag in self.tags),
        ]
        used = [(test, value) for test, value in tests if value is not None]
        conditions = ["1 = 1", *(test for test, _ in used)]
        values = [value for _, value in used]
        if self.session is not None:  # the column is empty for the exchange that gives a session its name
            conditions.append("((session <> '' AND session = ?) OR (session = '' AND id = ?))")
            values += [column_text(self.session)] * 2
        return " AND ".join(conditions), values
