"""The page of one exchange."""

import contextlib
import itertools
import shlex
from typing import NamedTuple

from samestream.config.load import Setup
from samestream.config.schema import SHADOW_RUN
from samestream.console.attempts import shown_attempts
from samestream.console.chunks import chunk_rows
from samestream.console.messages import shown_answer, shown_request
from samestream.core.errors import ApiError
from samestream.core.hosts import host_of, is_loopback
from samestream.core.jsonio import Object, listed
from samestream.core.record import Record
from samestream.core.text import json_text
from samestream.diff.comparison import comparable
from samestream.journal.privacy import REDACTED
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store
from samestream.policy.fitting.draft import has_function
from samestream.stream.recorded import whole_response

_COPIES_SEARCHED = 200  # a copy is written soon after its original


def exchange_page(store: Store, record: Record, setup: Setup) -> Object:
    page: Object = {
        "record": record,
        "answer": shown_answer(record) if record.is_generation else [],
        "attempts": shown_attempts(record, setup),
        "timeline": _timeline(record),
        "response": record.response,
    }
    page["curl"] = _curl(record, store) if record.request else None
    if record.is_generation:
        page |= _neighbours(store, record)
    if comparable(record):
        # An answer from the journal has the chunks of the recording that it repeats.
        played = store.exchange(record.recording, requests=False) if record.recording else None
        page["history"], page["new"] = shown_request(record)
        page["tools"] = [
            tool["function"] for tool in listed(record.translated.get("tools"), dict) if has_function(tool)
        ]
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


class Curl(NamedTuple):
    command: str
    notes: list[str]


def _curl(record: Record, store: Store) -> Curl:
    """A curl command that repeats the request. Keys are never stored, so the command reads the key from $API_KEY."""
    notes = []
    # No client sent a shadow copy or a replay, so only the original knows a proxy's address.
    sent = (store.exchange(record.replay_of, requests=False) if record.replay_of else None) or record
    if record.replay_of:
        notes.append("It sends the request to the proxy, whose rules may choose another backend.")
    has_key = bool(sent.key_name or sent.caller)
    url = shlex.quote(sent.address + record.path)
    # The client chose the address, so the user's key must not go there.
    if not sent.address or (has_key and not is_loopback(host_of(sent.address.partition("//")[2]))):
        url = f'"${{SAMESTREAM_URL:?}}"{shlex.quote(record.path)}'
        notes.append("Set SAMESTREAM_URL to the proxy's address first.")
    body = json_text(record.request)
    if REDACTED in body:
        notes.append(f"The journal hides parts of this request. Replace each {REDACTED} first.")
    headers = {
        "content-type": "application/json",
        "x-samestream-sampling": record.sampling,
        "x-samestream-run": "" if record.replay_of else record.run,
    }
    options = [f"-H {shlex.quote(f'{name}: {value}')}" for name, value in headers.items() if value]
    if has_key:
        options.append('-H "authorization: Bearer $API_KEY"')
    return Curl(f"curl -gN {url} {' '.join(options)} --data-binary @- <<'JSON'\n{body}\nJSON", notes)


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
