"""What each page shows."""

import itertools
from dataclasses import replace
from urllib.parse import urlencode

from multidict import MultiMapping

from samestream.config.load import Setup
from samestream.config.schema import SHADOW_RUN
from samestream.config.units import moment
from samestream.console.exchange import exchange_page
from samestream.console.messages import shown_request
from samestream.console.pages import render
from samestream.console.sessions import session_page, sessions_page
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.repair import Flag, Repair
from samestream.diff.comparison import Comparison, comparable, compare, compare_runs
from samestream.journal.lookup import exchanges_to_compare, original_of, runs_to_compare
from samestream.journal.selection import Selection
from samestream.journal.store import Store

Query = MultiMapping[str]
_FILTERS = ("text", "model", "run", "key", "outcome", "tag", "since")
_PAGE, _LIVE_PAGE = 50, 200
_SEARCHED = 5000  # exchanges for one page of a text search
_MOST_COPIES = 200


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
            start = query.get("start", "")
            return render(
                "session", **session_page(store, query.get("name", ""), int(start[:9]) if start.isdecimal() else 0)
            )
        if path == "/diff":
            return render("diff", **self._diff(store, query))
        if path == "/shadow":
            return render("shadow", backends=self._shadows(store), most=_MOST_COPIES)
        raise UsageError("There is no such page.")

    def _shadows(self, store: Store) -> dict[str, list[Comparison]]:
        backends: dict[str, list[Comparison]] = {}
        for run in store.runs(SHADOW_RUN):
            for copy in itertools.islice(store.select(Selection(run=run), True, newest_first=True), _MOST_COPIES):
                if comparable(copy) and copy.outcome != "cancelled" and (original := original_of(store, copy)):
                    backends.setdefault(copy.backend, []).append(compare(original, copy, self._setup.packs))
        return backends

    def _diff(self, store: Store, query: Query) -> Object:
        typed, packs = [one.strip() for one in query.getall("id", ())], self._setup.packs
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


def _list(store: Store, query: Query) -> Object:
    filters = {name: query[name].strip() for name in _FILTERS if query.get(name, "").strip()}
    page: Object = {"filters": filters, "tags": {"Flags": list(Flag), "Repairs": sorted(Repair)}, "rows": []}
    try:
        since = moment(filters["since"]) if "since" in filters else None
        after, upto = max(int(query.get("after", 0)), 0), max(int(query.get("upto", 2**62)), 0)
    except ValueError as error:
        return page | {"problem": str(error)}
    page["restarts"] = after > (last := store.last_seq())  # the journal was replaced, or its newest rows were deleted
    after, upto = 0 if page["restarts"] else after, min(upto, last)
    tags = (filters["tag"],) if "tag" in filters else ()
    selection = Selection(filters.get("model"), since, None, filters.get("outcome"), filters.get("run"), tags)
    wanted, most = (
        replace(selection, text=filters.get("text"), key=filters.get("key")),
        _LIVE_PAGE if "after" in query else _PAGE,
    )
    rows: list[tuple[int, Record]] = page["rows"]
    for count, (seq, record) in enumerate(store.numbered(selection, bool(wanted.text), True, after, upto)):
        if len(rows) == most or count == _SEARCHED:
            page["older"] = "/?" + urlencode(filters | {"upto": seq})
            if "after" in query:  # SQL cannot filter by text or key, so the count may be an upper bound
                page["skipped"], page["exact"] = store.count(selection, after, seq), wanted == selection
            break
        if wanted.has_key_and_text(record):
            rows.append((seq, record.without_bodies()))
    return page | {"live": None if "upto" in query else "/rows?" + urlencode(filters | {"after": upto})}
