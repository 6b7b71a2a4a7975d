"""Which exchanges a command is about."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from samestream.core.jsonio import well_formed
from samestream.core.record import Record

_INLINE_FILE = re.compile(r"data:[\w/+.;=-]*;base64,")
_PROTOCOL = {
    *("role", "type", "model", "status", "id", "call_id", "tool_call_id", "tool_use_id", "previous_response_id"),
    *("tool_choice", "reasoning_effort", "effort", "include", "detail", "format", "encoding_format", "media_type"),
    *("signature", "encrypted_content", "code", "param"),
}


def column_text(text: str) -> str:
    """For a column that is only searched: databases refuse some characters."""
    return text if text.isascii() and "\0" not in text else well_formed(text.replace("\0", "\ufffd"))


def tags_of(record: Record) -> str:
    return f" {' '.join(record.flags + record.repairs)} "


def _written(value: Any) -> Iterator[str]:
    """What people and models wrote, without the protocol's own words. Any short word occurs somewhere in base64."""
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in _PROTOCOL and not (name == "data" and isinstance(item, str)):
                yield from _written(item)
    elif isinstance(value, list):
        yield from (text for item in value for text in _written(item))
    elif isinstance(value, str) and not _INLINE_FILE.match(value):
        yield value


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
    source: str | None = None
    key: str | None = None  # its name
    pinned: bool = False
    text: str | None = None  # in what was written in the request or the answer, in any letter case

    def has_key_and_text(self, record: Record) -> bool:
        """SQL cannot filter by these, because they are stored compressed."""
        if self.key not in (None, record.key_name):
            return False
        choices = (record.response or {}).get("choices") or () if record.sampling else ()
        answers = [[choice.get("message"), choice.get("text")] for choice in choices]
        texts, wanted = _written([record.request, record.resolved, answers, record.error]), (self.text or "").casefold()
        return not wanted or any(wanted in text.casefold() for text in texts)

    def sql(self, like_in_any_case: str) -> tuple[str, list[Any]]:
        tests = [
            (f"model {like_in_any_case} ? ESCAPE '!'", self.model and _like(self.model)),
            # Adding 0 keeps the planner on the order of `seq`, which needs no sorting.
            ("started + 0 >= ?", self.since),
            ("started + 0 < ?", self.until),
            ("outcome = ?", self.outcome),
            ("source = ?", self.source),
            ("seq IN (SELECT seq FROM pins WHERE 1 = ?)", 1 if self.pinned else None),
            ("run = ?", self.run and column_text(self.run)),
            *(("tags LIKE ? ESCAPE '!'", _like(f"* {tag} *")) for tag in self.tags),
        ]
        used = [(test, value) for test, value in tests if value is not None]
        return " AND ".join(["1 = 1", *(test for test, _ in used)]), [value for _, value in used]
