"""Gathering a stream into one delta a choice."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from samestream.core.events import Call, Delta, absorb_unknown, merged
from samestream.core.jsonio import dumps


def gather(deltas: Iterable[Delta]) -> list[Delta]:
    """Joins repaired deltas, finishes included. They are left as they were."""
    by_choice: dict[int, list[Delta]] = {}
    for delta in deltas:
        by_choice.setdefault(delta.index, []).append(delta)
    return [_choice(index, parts) for index, parts in sorted(by_choice.items())]


def _choice(index: int, parts: list[Delta]) -> Delta:
    whole = Delta(index, "".join([part.content for part in parts]), "".join([part.reasoning for part in parts]))
    pieces: dict[int | None, list[Call]] = {}
    for part in parts:
        if part.in_choice or part.in_chunk or part.in_delta:
            absorb_unknown(whole, part)
        if part.logprobs:
            whole.logprobs = merged(whole.logprobs, part.logprobs, (list,))
        if part.reasoning and (part.reasoning_fields != ("reasoning_content",)):
            whole.reasoning_fields = part.reasoning_fields
        for call in part.calls or ():
            pieces.setdefault(call.index, []).append(call)
    whole.finish, whole.stop = parts[-1].finish, parts[-1].stop
    whole.calls = [_call(call) for call in pieces.values()] or None
    return whole


def _call(pieces: list[Call]) -> Call:
    whole = replace(pieces[0], arguments="".join([piece.arguments for piece in pieces]), extra=None)
    for piece in pieces:
        whole.extra = merged(whole.extra, piece.extra)
    return whole


def answer_hash(choices: list[Delta]) -> str:
    """Of what gathered choices say. Call ids and log-probabilities differ between equal answers, and are left out."""
    said: list[object] = [
        (one.index, one.content, one.reasoning, [(call.name, call.arguments) for call in one.calls or ()], one.finish)
        for one in choices
    ]
    said += [one.in_delta["refusal"] for one in choices if one.in_delta and one.in_delta.get("refusal")]
    return hashlib.sha256(dumps(said)).hexdigest()[:16]
