"""The keys by which an assistant turn is found again. They depend on neither the protocol nor the reasoning.

A key has four parts, so that a look-up can settle for a shorter match:

1. the caller and the turn itself;
2. the ends of the first question and of the message before the turn, which clients seldom change;
3. everything that the model had read before the turn;
4. the session.
"""

import hashlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence

from samestream.core.conversation import texts_of
from samestream.core.jsonio import Object, arguments_value, dumps, listed
from samestream.policy.nonce import without_nonce

PART = 12  # hex digits
PARTS = 4
_INVALID_KEYS = ("INVALID_JSON", "invalid")  # under which a client sends back arguments that were not JSON
# Some servers and models only number their calls, as in `call_1` or `functions.read:0`.
_RANDOM_ID = re.compile(r"(?:[a-z-]+[_-])?(?=.*\d)[A-Za-z0-9-]{8,}")

Digests = Callable[[list[Object]], list[bytes]]


def turn_keys(
    owner: str,
    session: str,
    messages: list[Object],
    turns: Sequence[tuple[int, Object]],
    digests: Digests,
) -> list[str]:
    """The key of each turn, which follows that many of the messages. `digests` hashes messages."""
    histories = _histories(messages, {at for at, _ in turns}, digests)
    session_part = _part(session)
    first_question = next((at for at, one in enumerate(messages) if one["role"] == "user"), len(messages))
    keys = []
    for at, turn in turns:
        calls = [_call(call) for call in turn.get("tool_calls") or ()]
        said = "".join("".join(texts_of(turn)).split())
        place = [_ending(messages[number]) for number in (first_question, at - 1) if 0 <= number < at]
        keys.append(_part([owner, said, calls]) + _part(place) + histories[at] + session_part)
    return keys


def is_same_turn(turn: Object, wanted: str, found: str) -> bool:
    """One app's users share a key, and may get equal answers. A thought must never pass from one to another."""
    has_random_id = any(_RANDOM_ID.fullmatch(str(call.get("id"))) for call in turn.get("tool_calls") or ())
    return has_random_id or found.startswith(wanted[: 3 * PART])


def _histories(messages: list[Object], lengths: set[int], digests: Digests) -> Mapping[int, str]:
    """A hash of the first messages, for each of these lengths."""
    hashes = digests(list(map(_as_resent, without_nonce(messages))))
    if len(hashes) < len(messages):  # the first message held only a nonce, and still counts in `lengths`
        hashes.insert(0, b"")
    running = hashlib.blake2b(digest_size=PART // 2)
    histories = {}
    for start, end in itertools.pairwise([0, *sorted(lengths)]):
        running.update(b"".join(hashes[start:end]))
        histories[end] = running.hexdigest()
    return histories


def _as_resent(message: Object) -> Object:
    """The message without what clients change between turns: reasoning, cache marks and the form of a lone text."""
    content = message.get("content")
    if type(content) is str and (len(message) == 2 or message["role"] != "assistant"):
        return message
    parts = [part.get("text", part) for part in listed(content, dict)]
    if len(parts) == 1:
        content = parts[0]
    elif parts:
        content = parts
    if message["role"] != "assistant":
        return message | {"content": content}
    calls = [_call(call) for call in message.get("tool_calls") or ()]
    return {"role": "assistant", "content": content or ""} | ({"tool_calls": calls} if calls else {})


def _part(value: object) -> str:
    return hashlib.blake2b(dumps(value), digest_size=PART // 2).hexdigest()


def _ending(message: Object) -> str:
    texts = texts_of(message)
    return texts[-1][-1000:] if texts else ""


def _call(call: Object) -> object:
    function = call["function"] if isinstance(call.get("function"), dict) else {}
    written = function.get("arguments")
    value = arguments_value(written) if isinstance(written, str) else written
    is_valid = isinstance(value, dict) and not any(key in value for key in _INVALID_KEYS)
    return call.get("id"), function.get("name"), dumps(value, sort_keys=True).decode() if is_valid else None
