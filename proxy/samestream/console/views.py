"""What each page shows."""

import contextlib
import itertools
from dataclasses import replace
from urllib.parse import urlencode

from multidict import MultiMapping

from samestream.config.load import Setup
from samestream.config.units import moment
from samestream.console.exchange import exchange_page
from samestream.console.messages import shown_request
from samestream.console.pages import render
from samestream.console.sessions import session_page, sessions_page
from samestream.console.shadow import shadow_runs
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.repair import Flag, Repair
from samestream.diff.comparison import compare, compare_runs
from samestream.journal.lookup import exchanges_to_compare, runs_to_compare
from samestream.journal.selection import Selection
from samestream.journal.store import Store

Query = MultiMapping[str]
_FILTERS = ("text", "model", "run", "key", "outcome", "tag", "since")
_PAGE = 50
_LIVE_PAGE = 200
_SEARCHED = 5000  # exchanges for one page of a text search
_SHORTEST_ID = 8


class Views:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def page(self, store: Store, path: str, query: Query) -> str:
        if path in ("/", "/rows"):
            return render("list" if path == "/" else "rows", **_list(store, query))
        if path.startswith("/exchange/"):
            return render("exchange", **exchange_page(store, store.find(path.removeprefix("/exchange/")), self._setup))
        if path == "/sessions":
            return render("sessions", **sessions_page(store))
        if path == "/session":
            return render("session", **session_page(store, query.get("name", ""), _number(query, "start", 0)))
        if path == "/diff":
            return render("diff", **self._diff(store, query))
        if path == "/shadow":
            upto = _number(query, "upto", store.last_seq())
            return render("shadow", runs=shadow_runs(store, self._setup.packs, query.get("run"), upto))
        raise UsageError("There is no such page.")

    def _diff(self, store: Store, query: Query) -> Object:
        typed = [one.strip() for one in query.getall("id", ())]
        packs = self._setup.packs
        page: Object = {"typed": typed, "runs": query.get("of") == "runs"}
        if len(chosen := list(filter(None, typed))) != 2:
            asked = "of" in query or len(chosen) > 2
            return page | {"problem": f"Choose exactly two to compare; you gave {len(chosen)}."} if asked else page
        try:
            if page["runs"]:
                earlier, later = runs_to_compare(store, chosen)
                return page | {"paired": compare_runs(earlier, later, packs)}
            a, b = exchanges_to_compare(store, chosen)
            return page | {
                "comparison": compare(a, b, packs),
                "asked": [list(itertools.chain(*shown_request(one))) for one in (a, b)],
            }
        except UsageError as error:
            return page | {"problem": str(error)}


def _number(query: Query, name: str, default: int) -> int:
    text = query.get(name, "")
    return int(text[:18]) if text.isdecimal() else default


def _list(store: Store, query: Query) -> Object:
    filters = {name: query[name].strip() for name in _FILTERS if query.get(name, "").strip()}
    page: Object = {"filters": filters, "tags": {"Flags": list(Flag), "Repairs": sorted(Repair)}, "rows": []}
    try:
        wanted = _selection(filters)
        after = max(int(query.get("after", 0)), 0)
        upto = max(int(query.get("upto", 2**62)), 0)
    except ValueError as error:
        return page | {"problem": str(error)}
    if wanted.text and "after" not in query and (found := _with_id(store, wanted.text)):
        return page | {"rows": [(store.seq_of(found.id), found.without_bodies())]}
    last = store.last_seq()
    if after > last:  # the journal was replaced, or its newest rows were deleted
        page["restarts"] = True
        after = 0
    upto = min(upto, last)
    in_sql = replace(wanted, text=None, key=None)
    most = _LIVE_PAGE if "after" in query else _PAGE
    rows: list[tuple[int, Record]] = page["rows"]
    for count, (seq, record) in enumerate(store.numbered(in_sql, bool(wanted.text), True, after, upto)):
        if len(rows) == most or count == _SEARCHED:
            page["older"] = "/?" + urlencode(filters | {"upto": seq})
            if "after" in query:  # SQL cannot filter by text or key, so the count may be an upper bound
                page["skipped"] = store.count(in_sql, after, seq)
                page["exact"] = wanted == in_sql
            break
        is_named = wanted.text in (record.request_id, record.session)
        if (replace(wanted, text=None) if is_named else wanted).has_key_and_text(record):
            rows.append((seq, record.without_bodies()))
    return page | {"live": None if "upto" in query else "/rows?" + urlencode(filters | {"after": upto})}


def _selection(filters: dict[str, str]) -> Selection:
    """Raises ValueError."""
    model = filters.get("model")
    return Selection(
        model=model if not model or "*" in model else f"*{model}*",
        since=moment(filters["since"]) if "since" in filters else None,
        outcome=filters.get("outcome"),
        run=filters.get("run"),
        tags=(filters["tag"],) if "tag" in filters else (),
        key=filters.get("key"),
        text=filters.get("text"),
    )


def _with_id(store: Store, text: str) -> Record | None:
    """The exchange whose id, or whose answer's id, someone has pasted."""
    with contextlib.suppress(UsageError):
        return store.find(text.strip("\"'")) if len(text) >= _SHORTEST_ID else None
    return None
