"""Reads an answer back from its record."""

from samestream.apis import APIS, openai
from samestream.apis.base import Encoder
from samestream.core.choices import answer_hash, gather, stored_choices
from samestream.core.events import Delta, Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record


def _deltas(record: Record) -> list[Delta]:
    """The recorded chunks, unless there are none or someone has edited the answer in an export."""
    choices = stored_choices(record)
    if (deltas := list(record.deltas or ())) and answer_hash(gather(deltas)) == answer_hash(choices):
        return deltas
    finishes = [Delta(choice.index, finish=choice.finish or "stop") for choice in choices if record.outcome == "ok"]
    for choice in choices:
        choice.finish, choice.in_delta = None, {key: value for key, value in (choice.in_delta or {}).items() if value}
    return [choice for choice in choices if choice.has_output] + finishes


def recorded_answer(record: Record) -> tuple[list[Delta], Ending]:
    deltas = _deltas(record)
    ending = Ending([delta for delta in deltas if delta.finish], record.usage)
    if record.outcome != "ok" or not ending.finishes:
        ending = Ending(error=record.failure())
    return [delta for delta in deltas if not delta.finish], ending


def client_encoder(record: Record) -> Encoder:
    """An encoder for the protocol that the record's client used. The record must include its request bodies."""
    api = APIS[record.path]
    request = openai.parse(record.translated, record.kind)
    body = api.echo(record.request, record.injected)
    return api.encoder(request, record.id, int(record.started), body)


def whole_response(record: Record, played: Record | None = None) -> Object:
    """The non-streaming answer in the client's protocol. `played` is the recording that `record` repeats."""
    deltas, ending = recorded_answer(played or record)
    response = client_encoder(record).whole(gather(deltas + ending.finishes), ending.usage)
    completed = {"completed_at": int(record.started + record.timings.get("total", 0))}
    return response | completed if response.get("completed_at") else response
