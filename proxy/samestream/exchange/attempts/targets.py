"""Where a request goes: its backend, what that backend can do, and a place on one of its replicas."""

import contextlib
from collections.abc import Set

from samestream.core import jsonio
from samestream.core.conversation import Conversation
from samestream.core.errors import ApiError
from samestream.core.messages import assistant_turns
from samestream.core.repair import Lesson
from samestream.core.request import Request
from samestream.core.tasks import offload
from samestream.exchange.opening import Exchange
from samestream.exchange.prepare import Facts
from samestream.exchange.steps import Attempt, Target
from samestream.journal.reading.thoughts import thoughts_given
from samestream.journal.sessions.turns import model_of
from samestream.policy.fitting import fit
from samestream.policy.fitting.attachments import to_be_read
from samestream.policy.fitting.draft import Media
from samestream.policy.fitting.thoughts import shows_thoughts
from samestream.policy.plan import Plan
from samestream.scheduling.turn import Answered
from samestream.upstream.backend import Backend
from samestream.upstream.call import Message
from samestream.upstream.lessons import lessons_for, refusals_in
from samestream.upstream.pool import Lease
from samestream.upstream.templates import template_for
from samestream.upstream.tokenizer import RemoteTokenizer
from samestream.upstream.truncation import Truncation


async def first_target(exchange: Exchange, falls_back: bool = False, named: str | None = None) -> Target:
    """`named` is the backend, if something other than a rule has chosen it."""
    gateway = exchange.gateway
    named = named or exchange.accepted.settings.backend
    model = exchange.accepted.backend_model
    backend = await gateway.router.backend_for(named, model, exchange.incoming.headers)
    fallback = None
    if falls_back and (other := backend.config.fallback):
        fallback = _target(gateway.backends[other.backend], other.model or model)._replace(fallback_from=backend.name)
    may_move = gateway.router.routes_by_list(named)
    return _target(backend, model, fallback, may_move)


async def moved_target(exchange: Exchange, old: Target) -> Target | None:
    """Another backend that lists the model now."""
    gateway = exchange.gateway
    backend = await gateway.router.moved_to(old.model, exchange.incoming.headers, gateway.backends[old.backend])
    return _target(backend, old.model) if backend else None


def _target(backend: Backend, model: str, fallback: Target | None = None, may_move: bool = False) -> Target:
    resumes = backend.config.resume and backend.retries > 0
    waits = backend.hosting.wake_timeout
    return Target(
        backend.name, model, backend.retries, waits, resumes, fallback, may_move, revision=backend.config.revision
    )


async def facts_of(exchange: Exchange, plan: Plan, backend: Backend, taught: Set[Lesson] = frozenset()) -> Facts:
    """Asks the backend for what it has not said before, and the journal for thoughts that the client dropped.

    `taught` is what this request's own refusals have taught.
    """
    request = plan.request
    packs = exchange.gateway.setup.packs
    client = exchange.incoming.headers
    dialect = await backend.identify(client)
    dialect = await backend.surveyed(dialect, client)
    backend.hosting.check_model(request.model)
    entry = await backend.model_entry(request.model, dialect, client)
    dialect = dialect.variant(request.kind, entry)
    template = await template_for(plan, backend, dialect, packs, client)
    lessons = await _known_lessons(exchange, request, backend)
    if request.samples_with_assumed_seed and await backend.may_show(dialect.pack.crashes_on_seeds, client):
        lessons |= {Lesson.no_seed}
    thoughts = {}
    if plan.conversation and plan.settings.fit and shows_thoughts(plan.text.pack, template):
        thoughts = await _dropped_thoughts(exchange, plan, plan.conversation)
    readings = {}
    if plan.settings.fit and (unread := to_be_read(request, dialect.pack, lessons | taught)):
        readings = await exchange.gateway.files.read(unread)
    facts = Facts(dialect, entry, template, lessons, thoughts, readings)
    if not plan.settings.truncate:
        return facts
    fitted = await offload(
        len(exchange.incoming.body),
        fit,
        plan,
        dialect.pack,
        packs,
        template,
        lessons | taught,
        thoughts,
        Media(readings),
    )
    tokenizer = RemoteTokenizer(backend, dialect, client, request.model, "`truncate`")
    cut_input, truncated = await Truncation(plan.settings.truncate, tokenizer).apply(fitted.plan.request)
    return facts._replace(cut_input=cut_input, truncated=truncated)


async def _known_lessons(exchange: Exchange, request: Request, backend: Backend) -> frozenset[Lesson]:
    refusals = backend.learned.lessons.of(exchange.accepted.question.caller, request.model)
    return await offload(len(exchange.incoming.body), lessons_for, request, refusals) if refusals else frozenset()


async def remember_lessons(exchange: Exchange, plan: Plan, target: Target, lessons: frozenset[Lesson]) -> None:
    request = exchange.gateway.policy.for_model(plan, target.model).request
    refusals = await offload(len(exchange.incoming.body), refusals_in, request, lessons)
    exchange.gateway.backends[target.backend].learned.lessons.remember(
        exchange.accepted.question.caller, target.model, refusals
    )


async def _dropped_thoughts(exchange: Exchange, plan: Plan, conversation: Conversation) -> dict[int, str]:
    """A replay or a shadow copy gets the thoughts that its original got."""
    incoming = exchange.incoming
    original = incoming.original
    question = exchange.accepted.question
    if original and original.sent:
        found = thoughts_given(original, conversation.messages)
    else:
        if original:
            whose = (original.owner, original.session, model_of(original))
        else:
            whose = (incoming.key_name or question.caller, incoming.session, plan.request.model)
        found = await exchange.gateway.thoughts.dropped_from(
            question.translated, conversation, *whose, len(incoming.body)
        )
    # These are places among the client's messages. Fitting counts the assistant turns instead.
    return {number: found[at] for number, at in enumerate(assistant_turns(conversation.messages)) if at in found}


def release(
    lease: Lease, backend: Backend, attempt: Attempt, headers: dict[str, str], answered: Answered | None
) -> None:
    """Gives the place back, after the requests that must come before the replica serves another."""
    assert attempt.prepared
    outgoing = attempt.prepared.outgoing
    abort = outgoing.abort if attempt.reply.still_working else None
    if not (abort or outgoing.after):
        lease.release(answered, attempt.gave_up)
        return

    async def follow_up() -> None:
        if abort:
            path, body = abort
            with contextlib.suppress(ApiError):
                await backend.fetch(Message("POST", path, headers, jsonio.dumps(body)), lease.replica, patient=False)
        if outgoing.after:
            await backend.run(outgoing.after, headers, lease.replica)

    backend.tasks.start(follow_up()).add_done_callback(lambda _: lease.release(answered, attempt.gave_up))
