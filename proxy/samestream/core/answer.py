"""Merges a stream's deltas into one delta per choice."""

import hashlib
import itertools
from dataclasses import replace
from operator import attrgetter

from samestream.core.events import Call, Delta, absorb_unknown, merged
from samestream.core.jsonio import dumps

_INDEX, _CONTENT, _REASONING = attrgetter("index"), attrgetter("content"), attrgetter("reasoning")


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
    whole.finish, whole.stop = parts[-1].finish, parts[-1].stop
    whole.calls = list(map(_call, pieces.values())) if pieces else None
    return whole


def _call(pieces: list[Call]) -> Call:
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
