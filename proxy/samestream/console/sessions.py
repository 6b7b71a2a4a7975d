"""The list of sessions, and the page of one."""

import itertools

from samestream.console.messages import shown_request
from samestream.core.choices import stored_choices
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.messages import asked_in
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.journal.reading.session_reports import sum_sessions, went_wrong
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store

_LATEST = 5000  # exchanges from which the list is made
_LISTED = 200
_PAGE = 200


def sessions_page(store: Store) -> Object:
    latest = list(itertools.islice(store.select(Selection(), False, newest_first=True), _LATEST))
    return {
        "sessions": sum_sessions(reversed(latest))[::-1][:_LISTED],
        "partial": len(latest) == _LATEST,
        "latest": _LATEST,
    }


def session_page(store: Store, name: str, start: int) -> Object:
    """`start` is the number of turns on earlier pages."""
    numbered = [(seq, one) for seq, one in store.numbered(Selection(session=name), False) if one.is_generation]
    summed = sum_sessions(record for _, record in numbered)
    if not summed:
        raise UsageError(f"There is no session `{one_line(name)}`.")
    turns = [_turn(store.load(seq, bodies=True) or record) for seq, record in numbered[start : start + _PAGE]]
    later = start + _PAGE if len(numbered) > start + _PAGE else None
    return {"session": summed[0], "turns": turns, "start": start, "later": later}


def _turn(record: Record) -> Object:
    new = shown_request(record)[1] if record.translated else []
    results = [message for message in new if message.role == "tool"]
    asked = asked_in(record.translated["messages"][-len(new) :]) if new and record.kind == "chat" else record.preview
    return {
        "record": record.without_bodies(),
        "asked": asked[:200],
        "results": [message._replace(parts=[]) for message in results],
        "calls": [call.name for choice in stored_choices(record) for call in choice.calls or ()],
        "wrong": went_wrong(record),
    }
