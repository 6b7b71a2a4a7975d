"""A whole answer, as one delta for each choice: gathered from a stream, or read from a record."""

import hashlib
import itertools
from dataclasses import replace
from operator import attrgetter

from samestream.core.events import Call, Delta, absorb_unknown, merged
from samestream.core.jsonio import Object, dumps
from samestream.core.record import Record

_INDEX = attrgetter("index")
_CONTENT = attrgetter("content")
_REASONING = attrgetter("reasoning")
_REASONING_FIELDS = ("reasoning_content", "reasoning")


def gather(deltas: list[Delta]) -> list[Delta]:
    """Merges repaired deltas, including finishes. The input is not modified."""
    indexes = set(map(_INDEX, deltas))
    if len(indexes) == 1:
        return [_choice(indexes.pop(), deltas)]
    return [_choice(index, list(parts)) for index, parts in itertools.groupby(sorted(deltas, key=_INDEX), _INDEX)]


def _choice(index: int, parts: list[Delta]) -> Delta:
    whole = Delta(index, "".join(map(_CONTENT, parts)), "".join(map(_REASONING, parts)))
    pieces: dict[int | None, list[Call]] = {}
    for part in parts:
        if part.in_choice or part.in_chunk or part.in_delta:
            absorb_unknown(whole, part)
        if part.logprobs:
            whole.logprobs = merged(whole.logprobs, part.logprobs, (list,))
        if part.reasoning and (part.reasoning_fields != ("reasoning_content",)):
            whole.reasoning_fields = part.reasoning_fields
        if part.calls:
            for call in part.calls:
                pieces.setdefault(call.index, []).append(call)
    whole.finish = parts[-1].finish
    whole.stop = parts[-1].stop
    whole.calls = list(map(joined_call, pieces.values())) if pieces else None
    return whole


def joined_call(pieces: list[Call]) -> Call:
    whole = replace(pieces[0], arguments="".join([piece.arguments for piece in pieces]), extra=None)
    for piece in pieces:
        whole.extra = merged(whole.extra, piece.extra)
    return whole


def answer_hash(choices: list[Delta]) -> str:
    """Hashes gathered choices, except call ids and log-probabilities, which differ between equal answers."""
    said: list[object] = []
    refusals = []
    for one in choices:
        calls = [(call.name, call.arguments) for call in one.calls] if one.calls else ()
        said.append((one.index, one.content, one.reasoning, calls, one.finish))
        if one.in_delta and one.in_delta.get("refusal"):
            refusals.append(one.in_delta["refusal"])
    return hashlib.sha256(dumps(said + refusals)).hexdigest()[:16]


def stored_choices(record: Record) -> list[Delta]:
    """A record's answer, with one delta for each choice. Every reader of a stored answer goes through this."""
    response = record.response or {}
    choices = [_stored_choice(index, choice) for index, choice in enumerate(response.get("choices") or ())]
    for choice in choices:
        choice.in_chunk = _unknown(response, "id", "object", "created", "model", "choices", "usage")
        for call in choice.calls or ():
            call.id = call.id or f"call_{record.id}_{call.index}"
    return choices


def _stored_choice(position: int, choice: Object) -> Delta:
    message = choice.get("message") or {"content": choice.get("text")}
    calls = [_stored_call(index, call) for index, call in enumerate(message.get("tool_calls") or ())]
    if not calls and message.get("function_call"):
        calls = [replace(_stored_call(0, {"function": message["function_call"]}), legacy=True)]
    return Delta(
        index=choice["index"] if type(choice.get("index")) is int else position,
        content=message.get("content") or "",
        reasoning=message.get("reasoning_content") or message.get("reasoning") or "",
        calls=calls or None,
        logprobs=choice.get("logprobs") or None,
        finish=choice.get("finish_reason"),
        reasoning_fields=tuple(name for name in _REASONING_FIELDS if message.get(name)) or _REASONING_FIELDS[:1],
        in_delta=_unknown(message, "role", "content", "tool_calls", "function_call", *_REASONING_FIELDS),
        in_choice=_unknown(choice, "index", "message", "text", "logprobs", "finish_reason"),
    )


def _stored_call(index: int, call: Object) -> Call:
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):  # someone has edited the recording
        arguments = dumps(arguments).decode()
    extra = _unknown(call, "index", "id", "type", "function")
    return Call(index, call.get("id"), function.get("name") or "", arguments, extra=extra)


def _unknown(fields: Object, *known: str) -> Object | None:
    return {name: value for name, value in fields.items() if name not in known} or None


def prompt_text(asked: Object, response: Object | None) -> str:
    """A completion's first prompt. For token ids, it is the text that the answer echoes, if it does."""
    prompt = asked["prompt"][0] if isinstance(asked["prompt"], list) and asked["prompt"] else asked["prompt"]
    if isinstance(prompt, str):
        return prompt
    choices = (response or {}).get("choices")
    return str(choices[0].get("text") or "") if choices and asked.get("echo") else ""
