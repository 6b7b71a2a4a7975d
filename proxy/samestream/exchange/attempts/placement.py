"""Tells the scheduler what it needs to know about a request, and afterwards about its answer."""

import hashlib
import time

from xxhash import xxh3_64_digest

from samestream.core import jsonio
from samestream.core.attachments import attachments_in
from samestream.core.clock import monotonic
from samestream.core.conversation import Conversation
from samestream.core.estimate import tokens_in_json
from samestream.core.jsonio import Object
from samestream.core.messages import history_length
from samestream.core.record import cached_tokens_in
from samestream.core.request import Request
from samestream.exchange.client import Incoming
from samestream.exchange.opening import Exchange
from samestream.exchange.sinks import Sink
from samestream.exchange.steps import Attempt, Step, Way
from samestream.journal.reading.parents import find_parent
from samestream.journal.sessions.cache_breaks import replica_checksum
from samestream.scheduling.holding import SMALLEST_SESSION
from samestream.scheduling.parents import Served
from samestream.scheduling.turn import Answered, AnswerKind, Chat, Parent, Turn
from samestream.upstream.backend import Backend
from samestream.upstream.pool import Lease

_BYTES_A_TOKEN = 4
_TOKENS_A_FILE = 1000
_PATIENCE_SECONDS = 0.5


def turn_of(incoming: Incoming, step: Step, sink: Sink, chat: Chat | None = None) -> Turn:
    has_queued = step.way not in (Way.first, Way.retry, Way.fallback, Way.moved) or bool(step.avoid)
    return Turn(incoming.key_name, step.avoid, has_queued, chat=chat, first_output=lambda: sink.first_output)


def is_placed_by_session(incoming: Incoming, backend: Backend, request: Request) -> bool:
    if backend.balances:
        return True
    if not backend.config.max_hold or len(incoming.body) < _BYTES_A_TOKEN * SMALLEST_SESSION:
        return False
    return not request.is_single_question or backend.pool.scheduler.holding.has_budget


async def chat_of(exchange: Exchange, backend: Backend, conversation: Conversation) -> Chat:
    question = exchange.accepted.question
    messages = conversation.messages
    digests = conversation.digests
    tools = jsonio.dumps([question.model, question.translated.get("tools")])
    systems = next((at for at, one in enumerate(messages) if one["role"] not in ("system", "developer")), 0)
    last_turn = history_length(messages) - 1
    if last_turn <= systems:  # no model wrote a greeting that comes before the first question
        last_turn = -1
    offered = xxh3_64_digest(tools)
    whose = offered + (exchange.incoming.key_name or question.caller).encode()
    parent_key = _hash(whose, *digests[:last_turn]) if last_turn >= 0 else 0
    parent = await _parent(exchange, backend, conversation, last_turn, parent_key)
    tokens = _estimate(exchange)
    if parent and parent.tokens:  # the server's own count is better than an estimate
        added = tokens_in_json(messages[last_turn:], _TOKENS_A_FILE)
        scale = parent.tokens / max(tokens - added, 1)
        tokens = parent.tokens + int(added * min(scale, 2))
    else:
        scale = 1
    shared = int((len(tools) // _BYTES_A_TOKEN + tokens_in_json(messages[:systems])) * scale)
    return Chat(
        _hash(whose, *digests), parent_key, tokens, _hash(offered, *digests[:systems]), min(shared, tokens), parent
    )


def _hash(*parts: bytes) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(parts)).digest()[:7])


def _estimate(exchange: Exchange) -> int:
    body = exchange.incoming.body
    question = exchange.accepted.question
    # The body's length misleads if it lacks a history, or has files that are no text.
    if question.resolved or any(attachments_in(question.translated["messages"])):
        return tokens_in_json(question.translated, _TOKENS_A_FILE)
    return len(body) // _BYTES_A_TOKEN


async def _parent(
    exchange: Exchange, backend: Backend, conversation: Conversation, last_turn: int, key: int
) -> Parent | None:
    gateway = exchange.gateway
    incoming = exchange.incoming
    session = incoming.session
    if last_turn < 0 and not session:
        return None
    messages = conversation.messages
    ending = _ending(bool(messages[last_turn].get("tool_calls")), messages[:last_turn])
    parents = backend.pool.scheduler.parents
    served = parents.of(key)
    is_alone = gateway.places.proxies == 1
    is_known = is_alone and (not backend.balances or (served and served.is_certain))
    if gateway.parent_reads and not is_known:
        question = exchange.accepted.question
        owner = incoming.key_name or question.caller
        stored = await gateway.parent_reads.read(
            lambda store: find_parent(store, question.translated, conversation, last_turn, owner, session),
            _PATIENCE_SECONDS,
        )
        for replica in backend.pool.replicas if stored else ():
            if stored and replica_checksum(replica.url) == stored.replica:
                return Parent(replica.url, stored.tokens, stored.ended - time.time() + monotonic(), ending)
    if served and served.is_certain:
        return Parent(served.replica, served.tokens, served.ended, ending)
    if session and (served := parents.of(_session_key(session))):
        return Parent(served.replica, 0, served.ended, ending)
    return None


def _session_key(session: str) -> int:
    return _hash(session.encode(errors="replace"))


def _ending(has_calls: bool, earlier: list[Object]) -> AnswerKind:
    if has_calls:
        return "calls"
    if not (known := history_length(earlier)):
        return "first"
    return "final" if earlier[known - 1].get("tool_calls") else "text"


def note_answer(exchange: Exchange, backend: Backend, lease: Lease, attempt: Attempt) -> Answered | None:
    """Remembers where the conversation is. Returns None if the attempt failed."""
    if attempt.error:
        return None
    ending = attempt.reply.ending
    usage = ending.usage or {}
    conversation = exchange.accepted.question.conversation
    kind: AnswerKind = "first"
    if (chat := lease.turn.chat) and conversation:
        kind = _ending(any(one.finish == "tool_calls" for one in ending.finishes), conversation.messages)
        served = Served(lease.replica.url, usage.get("prompt_tokens", 0), attempt.reply.ended)
        backend.pool.scheduler.parents.note(chat.key, served)
        if session := exchange.incoming.session:
            backend.pool.scheduler.parents.note(_session_key(session), served)
    return Answered(kind, usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0), cached_tokens_in(usage))
