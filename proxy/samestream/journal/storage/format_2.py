"""Format 2 kept one raw answer for all attempts, with the places where each began, and had no `answered_by`."""

import itertools
import json
import re
from dataclasses import replace

from samestream.core.attempt import Purpose, Raw, RecordedAttempt, by_part
from samestream.core.jsonio import Object

_MODEL = re.compile(r'"model": ?("(?:[^"\\]|\\["/\\])*")')


def from_format_2(stored: Object) -> Object:
    """`stored` is a record's JSON."""
    raw = stored.get("raw") or {}
    upgraded = stored | {"answered_by": _answerer(stored)}
    if not (stored.get("attempts") or raw.get("starts")):
        return upgraded
    # The first release listed no attempts for choices that were asked for one by one.
    listed = stored.get("attempts") or [{"way": "first"}] + [{"way": "next_choice"}] * len(raw["starts"])
    attempts = _with_purposes([RecordedAttempt.from_json(one) for one in listed])
    used = list(itertools.chain.from_iterable(by_part(attempts)))
    used[0].sent = stored.get("sent")
    for attempt in used:
        attempt.backend = stored.get("backend", "")
        attempt.dialect = stored.get("dialect", "")
        attempt.template = stored.get("template")
    if error := stored.get("error"):
        failed = next((one for one in by_part(attempts)[-1] if one.error), RecordedAttempt())
        failed.status = error["status"]
        failed.message, _, later = error["message"].partition("; it could not be resumed: ")
        used[-1].message = used[-1].message or later
    if raw:
        _share_out(raw, used)
    return upgraded | {"attempts": [one.to_json() for one in attempts], "raw": None}


def _answerer(stored: Object) -> str:
    if stored.get("outcome") != "ok" and not (stored.get("response") or {}).get("choices"):
        return ""
    if named := _MODEL.search((stored.get("raw") or {}).get("text", "")):
        return str(json.loads(named[1], strict=False))
    places = (stored.get("sent"), stored.get("ruled"), stored)
    return str(next((place["model"] for place in places if place and place.get("model")), ""))


def _with_purposes(attempts: list[RecordedAttempt]) -> list[RecordedAttempt]:
    purpose = Purpose()
    defect = ""
    for attempt in attempts:
        if attempt.way == "next_choice":
            purpose = Purpose("choice", purpose.part + 1)
        elif defect:
            purpose = Purpose("try", purpose.part + 1)
        elif attempt.way in ("fallback", "moved"):
            purpose = Purpose()
        elif attempt.way in ("continue", "repeat"):
            purpose = purpose._replace(resumes=True)
        attempt.purpose = purpose
        defect = attempt.defect
    return attempts


def _share_out(stored: Object, used: list[RecordedAttempt]) -> None:
    """Gives each attempt its own part of the raw answer."""
    whole = Raw.from_json(stored)
    given = {at: (characters, tokens) for at, characters, tokens in stored.get("resumes", ())}
    opened = dict(stored.get("tries", ()))
    spans = list(itertools.pairwise([0, *stored.get("starts", ()), len(whole.pieces)]))
    waiting = iter(used)
    for start, end in spans:
        own = replace(whole, pieces=whole.pieces[start:end], times=whole.times[start:end])
        if (start, end) != spans[-1]:
            own = replace(own, status=200, complete=end not in given)
        fitting = (one for one in waiting if one.purpose.resumes == (start in given) and not _gave_nothing(one))
        if attempt := next(fitting, None):
            attempt.raw = own
            attempt.given = given.get(start, (0, 0))
            if start in opened:
                known = {"opens": "<think>"} | (attempt.template or {})
                attempt.template = {name: value for name, value in known.items() if name != "opens" or opened[start]}


def _gave_nothing(attempt: RecordedAttempt) -> bool:
    return attempt.purpose.resumes and (attempt.error.isdecimal() or attempt.error == "backend_unreachable")
