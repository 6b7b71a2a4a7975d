"""The page of one exchange."""

import contextlib
import itertools
import shlex

from samestream.config.load import Setup
from samestream.config.schema import SHADOW_RUN
from samestream.console.chunks import chunk_rows
from samestream.console.messages import shown_answer, shown_request
from samestream.core.errors import ApiError
from samestream.core.hosts import host_of, is_loopback
from samestream.core.jsonio import Object, listed
from samestream.core.record import Record
from samestream.core.text import json_text
from samestream.diff.comparison import comparable
from samestream.journal.selection import Selection
from samestream.journal.store import Store
from samestream.policy.fitting.draft import has_function
from samestream.stream.recorded import whole_response

_COPIES_SEARCHED = 200  # a copy is written soon after its original


def exchange_page(store: Store, record: Record, setup: Setup) -> Object:
    page: Object = {
        "record": record,
        "answer": shown_answer(record) if record.is_generation else [],
        "timeline": _timeline(record),
        "response": record.response,
    }
    page["curl"] = _curl(record, setup) if record.request else None
    if record.is_generation:
        page |= _neighbours(store, record)
    if comparable(record):
        # An answer from the journal has the chunks of the recording that it repeats.
        played = store.exchange(record.recording, requests=False) if record.recording else None
        page["history"], page["new"] = shown_request(record)
        page["tools"] = [tool["function"] for tool in listed(record.asked.get("tools"), dict) if has_function(tool)]
        page["chunks"] = chunk_rows(record, played, setup)
        if record.outcome == "ok" and record.resolved and record.response and not record.replay_of:
            with contextlib.suppress(ApiError):
                page["response"] = whole_response(record, played)
    return page


def _neighbours(store: Store, record: Record) -> Object:
    """The turns before and after it in its session, and its shadow copy."""
    seq = store.seq_of(record.id)
    session = Selection(session=record.session)
    soon = (
        one
        for run in store.runs(SHADOW_RUN)
        for one in itertools.islice(store.select(Selection(run=run), False, after=seq), _COPIES_SEARCHED)
    )
    return {
        "previous": next(store.select(session, False, newest_first=True, upto=seq - 1), None),
        "following": next(store.select(session, False, after=seq), None),
        "copy": next((one for one in soon if one.replay_of == record.id), None),
    }


def _curl(record: Record, setup: Setup) -> str:
    """A curl command that repeats the request. Keys are never stored, so the command reads the key from $API_KEY."""
    address, has_key = record.address or f"http://127.0.0.1:{setup.config.port}", bool(record.key_name or record.caller)
    host, url = host_of(address.partition("//")[2]), shlex.quote(address + record.path)
    if has_key and not is_loopback(host):  # the client chose that address, so the user's key must not go there
        url = f'"${{SAMESTREAM_URL:?}}"{shlex.quote(record.path)}'
    headers = {
        "content-type": "application/json",
        "x-samestream-sampling": record.sampling,
        "x-samestream-run": record.run,
    }
    options = [f"-H {shlex.quote(f'{name}: {value}')}" for name, value in headers.items() if value]
    options += ['-H "authorization: Bearer $API_KEY"'] * has_key
    return f"curl -gN {url} {' '.join(options)} --data-binary @- <<'JSON'\n{json_text(record.request)}\nJSON"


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
