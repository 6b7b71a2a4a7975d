"""What each page shows."""

import contextlib
import itertools
import re
import shlex
from dataclasses import replace
from urllib.parse import urlencode

from multidict import MultiMapping

from samestream.config.load import Setup
from samestream.config.schema import SHADOW_RUN
from samestream.config.units import moment
from samestream.console.pages import render
from samestream.core import jsonio
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.pictures import url_of
from samestream.core.record import Record
from samestream.core.repair import Flag, Repair
from samestream.core.text import json_text
from samestream.diff.answers import said
from samestream.diff.comparison import Comparison, comparable, compare, compare_runs
from samestream.diff.pictures import picture_at
from samestream.journal.lookup import exchanges_to_compare, original_of, runs_to_compare
from samestream.journal.selection import Selection
from samestream.journal.store import Store
from samestream.stream.rerun import Rerun

Query = MultiMapping[str]
_FILTERS = ("text", "model", "run", "outcome", "tag", "since")
_PAGE = 50
_SEARCHED = 5000  # exchanges for one page of a text search
_MOST_STEPS = 2000
_MOST_COPIES = 200
# Only what a browser draws as pixels: SVG can hold links and scripts.
_RASTER = re.compile(r"data:image/(png|jpe?g|gif|webp|bmp);base64,[A-Za-z0-9+/=\s]*")
_ENVELOPE = ("id", "object", "created", "model")


class Views:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def page(self, store: Store, path: str, query: Query) -> str:
        if path in ("/", "/rows"):
            return render("list" if path == "/" else "rows", **self._list(store, query))
        if path.startswith("/exchange/"):
            return self._exchange(store.find(path.removeprefix("/exchange/")))
        if path == "/diff":
            return self._diff(store, query)
        if path == "/shadow":
            return render("shadow", backends=self._shadows(store), most=_MOST_COPIES)
        raise UsageError("There is no such page.")

    def _list(self, store: Store, query: Query) -> Object:
        filters = {name: query[name].strip() for name in _FILTERS if query.get(name, "").strip()}
        try:
            since = moment(filters["since"]) if "since" in filters else None
            after, upto = int(query.get("after", 0)), min(int(query.get("upto", 2**62)), store.last_seq())
        except ValueError as error:
            raise UsageError(str(error)) from None
        tags = (filters["tag"],) if "tag" in filters else ()
        selection = Selection(filters.get("model"), since, None, filters.get("outcome"), filters.get("run"), tags)
        wanted = replace(selection, text=filters.get("text"))
        rows: list[Record] = []
        older = None
        found = store.numbered(selection, bool(wanted.text), newest_first=True, after=max(after, 0), upto=max(upto, 0))
        for count, (seq, record) in enumerate(found):
            if len(rows) == _PAGE or count == _SEARCHED:
                older = "/?" + urlencode(filters | {"upto": seq})
                break
            if wanted.has_text(record):
                rows.append(record.without_bodies())
        live = None if "upto" in query else "/rows?" + urlencode(filters | {"after": upto})
        tags_known = {"Flags": list(Flag), "Repairs": sorted(Repair)}
        return {"rows": rows, "filters": filters, "older": older, "live": live, "tags": tags_known}

    def _exchange(self, record: Record) -> str:
        messages = [_message(one) for one in record.asked.get("messages", ())] if comparable(record) else []
        steps: list[Object] = []
        if record.raw and comparable(record):
            with contextlib.suppress(ApiError):
                steps = self._steps(Rerun.as_recorded(record, record.raw, self._setup))
        config = self._setup.config
        url = shlex.quote(f"http://127.0.0.1:{config.port}{record.path}")
        curl = (
            f"curl -N {url} -H 'content-type: application/json' --data-binary @- "
            f"<<'JSON'\n{json_text(record.request)}\nJSON"
        )
        return render(
            "exchange",
            record=record,
            messages=messages,
            choices=said(record),
            steps=steps,
            cut_short=len(steps) == _MOST_STEPS,
            timeline=_timeline(record),
            curl=curl if record.request else None,
        )

    @staticmethod
    def _steps(rerun: Rerun) -> list[Object]:
        steps = []
        for step in itertools.islice(rerun.steps(), _MOST_STEPS):
            written = rerun.encoder.encode([*step.deltas]) + (rerun.encoder.end(step.ending) if step.ending else b"")
            chunks = [_brief(event) for event in written.split(b"\n\n") if event]
            steps.append(
                {"at": step.at, "raw": step.raw and _brief(step.raw), "chunks": chunks, "repairs": step.repairs}
            )
        return steps

    def _shadows(self, store: Store) -> dict[str, list[Comparison]]:
        backends: dict[str, list[Comparison]] = {}
        for run in store.runs(SHADOW_RUN):
            for copy in itertools.islice(store.select(Selection(run=run), True, newest_first=True), _MOST_COPIES):
                if comparable(copy) and copy.outcome != "cancelled" and (original := original_of(store, copy)):
                    backends.setdefault(copy.backend, []).append(compare(original, copy, self._setup.packs))
        return backends

    def _diff(self, store: Store, query: Query) -> str:
        chosen = [one.strip() for one in query.getall("id", ()) if one.strip()]
        runs, packs = query.get("of") == "runs", self._setup.packs
        values: Object = {"chosen": chosen, "runs": runs}
        if len(chosen) == 2 and runs:
            earlier, later = runs_to_compare(store, chosen)
            values["paired"] = compare_runs(earlier, later, packs)
        elif len(chosen) == 2:
            records = exchanges_to_compare(store, chosen)
            values["comparison"] = compare(records[0], records[1], packs)
            values["asked"] = [[_message(one) for one in record.asked.get("messages", ())] for record in records]
        return render("diff", **values)


def _message(message: Object) -> Object:
    content = message.get("content") or []
    parts: list[Object] = []
    for part in [{"text": content}] if isinstance(content, str) else content:
        if (url := url_of(part)) is not None:
            parts.append({"caption": str(picture_at(url)), "image": url if _RASTER.fullmatch(url) else None})
        else:
            parts.append({"text": part["text"]} if isinstance(part.get("text"), str) else {"other": part})
    parts += [{"other": call.get("function", call)} for call in message.get("tool_calls") or ()]
    return {"role": message["role"], "parts": parts}


def _brief(event: bytes) -> str:
    """An event without its envelope and its nulls, which would drown what differs."""

    def lean(value: object) -> object:
        if isinstance(value, dict):
            return {key: lean(item) for key, item in value.items() if item is not None}
        return [lean(item) for item in value] if isinstance(value, list) else value

    text = event.strip().removeprefix(b"data:").strip()
    try:
        chunk = jsonio.loads(text)
        choices = chunk.pop("choices", None) or []
        rest = {key: value for key, value in chunk.items() if key not in _ENVELOPE and value}
        shown = [{key: value for key, value in choice.items() if (key, value) != ("index", 0)} for choice in choices]
        return " ".join(json_text(lean(part)) for part in [*shown, rest] if part)[:4000] or "{}"
    except (ValueError, AttributeError, TypeError):
        return text[:4000].decode(errors="replace")


def _timeline(record: Record) -> Object | None:
    """The characters received over time, as points in a box of 1000 by 100."""
    sizes = [
        (delta.at, len(delta.content) + len(delta.reasoning) + sum(len(call.arguments) for call in delta.calls or ()))
        for delta in record.deltas or ()
        if not delta.finish
    ]
    if not (total := sum(size for _, size in sizes)):
        return None
    end = max(record.timings.get("total", 0) * 1000, sizes[-1][0], 1)
    reached = list(zip((at for at, _ in sizes), itertools.accumulate(size for _, size in sizes), strict=True))
    thinned = [*reached[:: len(reached) // 500 + 1], reached[-1]]
    points = [(round(at / end * 1000, 1), round(100 - count / total * 96, 1)) for at, count in thinned]
    gaps = [later[0] - earlier[0] for earlier, later in itertools.pairwise(sizes)]
    return {
        "points": points,
        "seconds": end / 1000,
        "characters": total,
        "chunks": len(sizes),
        "gap": max(gaps, default=0) / 1000,
    }
