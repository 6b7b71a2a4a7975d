"""The keys by which an assistant turn is found again. They depend on neither the protocol nor the reasoning.

One app's users share a key and may get equal answers, so an equal turn proves nothing by itself.
"""

import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from samestream.core.conversation import Conversation
from samestream.core.jsonio import Object, dumps, listed

PART = 12  # hex digits
_ID_CORE = re.compile(r"[A-Za-z0-9]{8,}")


class TurnKey(NamedTuple):
    """Hashes, which are stored joined in this order, so that a look-up can settle for a shorter match."""

    turn: str  # with the caller
    question: str  # the user's first messages, up to their answer
    preceding: str  # the message before the turn
    history: str  # every message before the turn
    offered: str
    session: str

    @classmethod
    def read(cls, joined: str) -> "TurnKey":
        return cls(*(joined[at : at + PART] for at in range(0, len(cls._fields) * PART, PART)))

    @property
    def joined(self) -> str:
        return "".join(self)

    def has_session_of(self, other: "TurnKey") -> bool:
        return self.session == other.session != _NO_SESSION

    def has_other_session_than(self, other: "TurnKey") -> bool:
        return len({self.session, other.session, _NO_SESSION}) == 3


PARTS = len(TurnKey._fields)


def offered_in(chat: Object) -> list[str]:
    """A hash of each thing that a model reads beside the messages."""
    options = chat.get("chat_template_kwargs")
    variables = [one for one in options.items() if type(one[1]) is not bool] if type(options) is dict else []
    tools = [tool.get("function", tool) for tool in listed(chat.get("tools"), dict)]  # without a cache mark beside it
    things = [*tools, *listed(chat.get("functions")), *listed(chat.get("documents")), *variables]
    return list(map(_part, filter(None, [*things, chat.get("response_format")])))


def turn_keys(
    owner: str, session: str, offered: list[str], conversation: Conversation, turns: Sequence[tuple[int, Object]]
) -> list[TurnKey]:
    """The key of each turn, which follows that many of the conversation's messages."""
    messages = conversation.messages
    hashes = conversation.digests
    from_user = itertools.dropwhile(lambda at: messages[at]["role"] != "user", range(len(messages)))
    opening = itertools.takewhile(lambda at: messages[at]["role"] != "assistant", from_user)
    question = _part([hashes[at].hex() for at in opening if messages[at]["role"] == "user"])
    histories = {}
    running = hashlib.blake2b(digest_size=PART // 2)
    for start, end in itertools.pairwise([0, *sorted({at for at, _ in turns})]):
        running.update(b"".join(hashes[start:end]))
        histories[end] = running.hexdigest()
    shared = (_part(offered), _part(session))
    keys = []
    for at, turn in turns:
        said = _part([owner, conversation.said_in(turn).hex()])
        preceding = hashes[at - 1].hex()[:PART] if at else ""
        keys.append(TurnKey(said, question, preceding.ljust(PART, "0"), histories[at], *shared))
    return keys


def may_be_parent(turn: Object, wanted: TurnKey, found: TurnKey) -> bool:
    """Clients edit, trim and compact their history, so one more thing in common is enough."""
    is_placed = wanted.question == found.question or wanted.preceding == found.preceding
    return is_placed or wanted.has_session_of(found) or has_random_id(turn)


def is_same_turn(turn: Object, wanted: TurnKey, found: TurnKey) -> bool:
    """Whether it is sure enough to give the turn a thought, which may hold anything that the model had read."""
    if wanted.history == found.history:
        return True
    if wanted.has_other_session_than(found):
        return False
    if wanted.has_session_of(found):  # an equal text may still be another turn of the session
        return bool(turn.get("tool_calls")) or wanted.preceding == found.preceding
    return wanted.question == found.question and has_random_id(turn)


def has_random_id(turn: Object) -> bool:
    """Some servers and models only number their calls, as in `call_00000001` or `functions.read:0`."""
    ids = (str(call.get("id")) for call in turn.get("tool_calls") or ())
    cores = (core for one in ids if ":" not in one for core in _ID_CORE.findall(one))
    return any(len(set(core)) >= 7 and not core.isdigit() and not (core.isalpha() and core.islower()) for core in cores)


def _part(value: object) -> str:
    return hashlib.blake2b(dumps(value), digest_size=PART // 2).hexdigest()


_NO_SESSION = _part("")
