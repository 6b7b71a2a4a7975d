"""Resolves history that a request refers to by id. Every id that the proxy issues contains its exchange's id."""

import re
from collections.abc import Mapping

from samestream.apis.body import Fields
from samestream.apis.transcript import Transcript
from samestream.core import paths
from samestream.core.choices import stored_choices
from samestream.core.errors import ApiError
from samestream.core.events import Call, Delta
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.text import one_line

_PREFIX = paths.ID_PREFIXES[paths.RESPONSES]
_ITEM_ID = re.compile(r"(msg|rs|fc|ctc)_([0-9a-f]{24})_(\d{1,6})", re.ASCII)


def item_id(prefix: str, exchange_id: str, number: int) -> str:
    """`number` is a call's index, or another item's position."""
    return f"{prefix}_{exchange_id}_{number}"


def is_reference(item: Fields) -> bool:
    return item.value.get("type") == "item_reference" or item.all_but().keys() == {"id"}


def refers_to(body: Object) -> dict[str, bool]:
    request = Fields(body)
    items = request.each("input") if type(body.get("input")) is list else ()
    found = (_ITEM_ID.fullmatch(item.need("id", str)) for item in items if is_reference(item))
    wanted = {match[2]: False for match in found if match}
    if previous := request.get("previous_response_id", str):
        wanted[previous.removeprefix(_PREFIX)] = True
    return wanted


def _missing(what: str, given: str, code: str, param: str) -> ApiError:
    message = (
        f"the {what} `{one_line(given, 80)}` is not among your exchanges that the journal holds in full; "
        "send the history itself (`store: false` makes most clients do so)"
    )
    return ApiError(400, message, code, param=param)


def _answer(record: Record | None) -> Delta | None:
    return next(iter(stored_choices(record)), None) if record else None


class History:
    def __init__(self, referred: Mapping[str, Record], transcript: Transcript) -> None:
        self._referred = referred
        self._transcript = transcript
        self._told: set[tuple[str, str]] = set()

    def go_on_from(self, response_id: str) -> None:
        record = self._referred.get(response_id.removeprefix(_PREFIX))
        if not (record and record.outcome == "ok" and record.resolved and (answer := _answer(record))):
            raise _missing("response", response_id, "previous_response_not_found", "previous_response_id")
        # Instructions hold for one response only.
        self._transcript.repeat(record.resolved["messages"][bool(record.request.get("instructions")) :])
        self._text("rs", answer)
        self._text("msg", answer)
        for call in answer.calls or ():
            self._call(call)

    def recall(self, reference: str) -> None:
        match = _ITEM_ID.fullmatch(reference)
        answer = _answer(self._referred.get(match[2])) if match else None
        if match and answer and match[1] in ("msg", "rs"):
            # The journal stores a turn as one message, so the first reference restores all of its text.
            if (match[1], match[2]) not in self._told:
                self._text(match[1], answer)
            self._told.add((match[1], match[2]))
        elif match and answer and answer.calls and int(match[3]) < len(answer.calls):
            self._call(answer.calls[int(match[3])])
        else:
            raise _missing("item", reference, "item_not_found", "input")

    def _text(self, prefix: str, answer: Delta) -> None:
        if prefix == "rs":
            self._transcript.think(answer.reasoning)
        else:
            self._transcript.answer(answer.content or answer.refusal, anew=True)

    def _call(self, call: Call) -> None:
        self._transcript.call(call.id or "", call.name or "", call.arguments)
