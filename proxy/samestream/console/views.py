"""What each page shows."""

import itertools
import re
from typing import get_args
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
from samestream.core.record import Outcome, Record
from samestream.core.repair import Flag, Repair
from samestream.core.text import one_line
from samestream.diff.comparison import compare, compare_runs
from samestream.journal.reading.lookup import exchanges_to_compare, runs_to_compare
from samestream.journal.selection import Selection, exchange_id_in
from samestream.journal.storage.store import Store

Query = MultiMapping[str]
_FILTERS = ("text", "model", "run", "key", "outcome", "tag", "since")
_PAGE = 50
_LIVE_PAGE = 200
_SEARCHED = 5000  # exchanges for one page of a text search
_MOST_ROWS = 500
_SHORTEST_ID = 4
_SHORTEST_SURE_ID = 8  # a shorter one may also be a word or a number in the text


class BadQuery(UsageError):
    """A value in the address is malformed."""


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
    text = query.get(name, "").strip()
    if text and not re.fullmatch(r"[0-9]{1,18}", text):
        raise BadQuery(f"`{name}` must be a whole number, and not `{one_line(text, 40)}`.")
    return int(text) if text else default


def _list(store: Store, query: Query) -> Object:
    filters = {name: query[name].strip() for name in _FILTERS if query.get(name, "").strip()}
    page: Object = {"filters": filters, "tags": {"Flags": list(Flag), "Repairs": sorted(Repair)}, "rows": []}
    last = store.last_seq()
    try:
        wanted = _by_id_if_known(store, _selection(filters))
        after = _number(query, "after", 0)
        upto = min(_number(query, "upto", last), _number(query, "top", last), last)
        most = _LIVE_PAGE if "after" in query else min(max(_number(query, "rows", 0), _PAGE), _MOST_ROWS)
    except BadQuery as error:
        return page | {"problem": str(error)}
    if after > last:  # the journal was replaced, or its newest rows were deleted
        page["restarts"] = True
        after = 0
    in_sql = wanted._replace(text=None, key=None)
    rows: list[tuple[int, Record]] = page["rows"]
    for count, (seq, record) in enumerate(store.numbered(in_sql, bool(wanted.text), True, after, upto)):
        if len(rows) == most or count == _SEARCHED:
            page["older"] = "/?" + urlencode(filters | {"upto": seq})
            if "after" in query:  # SQL cannot filter by text or key, so the count may be an upper bound
                page["skipped"] = store.count(in_sql, after, seq)
                page["exact"] = wanted == in_sql
            break
        if (wanted._replace(text=None) if _is_named(record, wanted.text) else wanted).matches_beyond_sql(record):
            rows.append((seq, record.without_bodies()))
    return page | {"live": None if "upto" in query else "/rows?" + urlencode(filters | {"after": upto})}


def _selection(filters: dict[str, str]) -> Selection:
    for name, known in (("outcome", get_args(Outcome)), ("tag", (*Flag, *Repair))):
        if name in filters and filters[name] not in known:
            raise BadQuery(f"There is no {name} `{one_line(filters[name], 40)}`. Choose one from the list.")
    try:
        since = moment(filters["since"]) if "since" in filters else None
    except ValueError as error:
        raise BadQuery(f"{error}.") from None
    model = filters.get("model")
    return Selection(
        model=model if not model or "*" in model else f"*{model}*",
        since=since,
        outcome=filters.get("outcome"),
        run=filters.get("run"),
        tags=(filters["tag"],) if "tag" in filters else (),
        key=filters.get("key"),
        text=filters.get("text"),
    )


def _by_id_if_known(store: Store, wanted: Selection) -> Selection:
    """Someone may have pasted an exchange's id or its answer's id. Those are found however old they are."""
    start = exchange_id_in((wanted.text or "").strip("\"'"))
    if len(start) >= _SHORTEST_SURE_ID and store.count(Selection(id_start=start), 0, store.last_seq()):
        return wanted._replace(text=None, id_start=start)
    return wanted


def _is_named(record: Record, text: str | None) -> bool:
    if not text:
        return False
    return text in (record.request_id, record.session) or (len(text) >= _SHORTEST_ID and record.id.startswith(text))
