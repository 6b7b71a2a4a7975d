"""The page of one exchange."""

import contextlib
import itertools
import re
import shlex

from samestream.config.load import Setup
from samestream.console.chunks import chunk_rows
from samestream.core.errors import ApiError
from samestream.core.hosts import host_of, is_loopback
from samestream.core.jsonio import Object
from samestream.core.pictures import url_of
from samestream.core.record import Record
from samestream.core.text import json_text
from samestream.diff.answers import choice_texts
from samestream.diff.comparison import comparable
from samestream.diff.pictures import picture_at
from samestream.journal.store import Store
from samestream.stream.recorded import whole_response

# Only what a browser draws as pixels: SVG can hold links and scripts.
_RASTER = re.compile(r"data:image/(png|jpe?g|gif|webp|bmp);base64,[A-Za-z0-9+/=\s]*")


def exchange_page(store: Store, record: Record, setup: Setup) -> Object:
    page: Object = {
        "record": record,
        "choices": choice_texts(record),
        "timeline": _timeline(record),
        "response": record.response,
    }
    page["curl"] = _curl(record, setup) if record.request else None
    if comparable(record):
        # An answer from the journal has the chunks of the recording that it repeats.
        played = store.exchange(record.recording, requests=False) if record.recording else None
        page["messages"], page["chunks"] = messages_of(record), chunk_rows(record, played, setup)
        if record.outcome == "ok" and record.resolved and record.response and not record.replay_of:
            with contextlib.suppress(ApiError):
                page["response"] = whole_response(record, played)
    return page


def messages_of(record: Record) -> list[Object]:
    if "messages" not in record.asked:
        prompt = record.asked["prompt"]
        return [{"role": "prompt", "parts": [{"text": prompt} if isinstance(prompt, str) else {"other": prompt}]}]
    return list(map(_message, record.asked["messages"]))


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
