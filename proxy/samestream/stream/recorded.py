"""Reads an answer back from its record."""

from samestream.apis import APIS, openai, responses
from samestream.apis.base import Encoder
from samestream.config.packs import Common
from samestream.core import jsonio
from samestream.core.answer import answer_hash, gather
from samestream.core.events import Delta, Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.dialects.decoder import Expected
from samestream.dialects.openai_decoder import OpenAIDecoder


def _choices_of(record: Record, common: Common) -> list[Delta]:
    """A record's gathered answer, read back from its `response`."""
    if not record.response:
        return []
    count = len(record.response.get("choices") or ())
    decoder = OpenAIDecoder(Expected(True, False, "", count), common, set(), 0)
    choices = decoder.feed(jsonio.dumps(record.response)) + decoder.close(lost=False)
    for choice in choices:
        for index, call in enumerate(choice.calls or ()):
            call.index, call.id = index, call.id or f"call_{record.id}_{index}"
    return choices


def _deltas(record: Record, common: Common) -> list[Delta]:
    """The recorded chunks, unless there are none or someone has edited the answer in an export."""
    choices = _choices_of(record, common)
    if (deltas := list(record.deltas or ())) and answer_hash(gather(deltas)) == answer_hash(choices):
        return deltas
    finishes = [Delta(choice.index, finish=choice.finish or "stop") for choice in choices if record.outcome == "ok"]
    for choice in choices:
        choice.finish, choice.in_delta = None, {key: value for key, value in (choice.in_delta or {}).items() if value}
    return [choice for choice in choices if choice.has_output] + finishes


def recorded_answer(record: Record, common: Common) -> tuple[list[Delta], Ending]:
    deltas = _deltas(record, common)
    ending = Ending([delta for delta in deltas if delta.finish], record.usage)
    if record.outcome != "ok" or not ending.finishes:
        ending = Ending(error=record.failure())
    return [delta for delta in deltas if not delta.finish], ending


def client_encoder(record: Record) -> Encoder:
    """An encoder for the protocol that the record's client used. The record must include its request bodies."""
    api, asked = APIS[record.path], openai.parse(record.asked, record.kind)
    body = responses.with_sampling(record.request, record.injected) if api.refers_to else record.request
    return api.encoder(asked, record.id, int(record.started), body)


def whole_response(record: Record, common: Common, played: Record | None = None) -> Object:
    """The non-streaming answer in the client's protocol. `played` is the recording that `record` repeats."""
    deltas, ending = recorded_answer(played or record, common)
    response = client_encoder(record).whole(gather(deltas + ending.finishes), ending.usage)
    completed = {"completed_at": int(record.started + record.timings.get("total", 0))}
    return response | completed if response.get("completed_at") else response
