"""Finds the source of an exchange's answer as the mode says: a backend, a pin or a recording."""

import asyncio
import functools
import itertools
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace

from samestream.apis import openai
from samestream.config.schema import Fallback
from samestream.core.attachments import LARGE
from samestream.core.jsonio import Object, dumps
from samestream.core.pictures import names_outside_media
from samestream.core.record import Record
from samestream.core.request import Request
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.exchange.generation import Generation
from samestream.exchange.offline import Wanted
from samestream.exchange.pins import Flight, Pins
from samestream.exchange.recording import Recording
from samestream.exchange.retrying import Retrying
from samestream.exchange.source import Source
from samestream.exchange.tokenizer import Tokenizer
from samestream.exchange.truncation import Truncation
from samestream.policy.fingerprint import canonical, fingerprint, masked
from samestream.policy.plan import Plan
from samestream.upstream.backend import Backend
from samestream.upstream.connection import Origin
from samestream.upstream.pool import Wish

_NOTHING = Source()  # what an exchange has until it is open


class Sourcing:
    def __init__(self, gateway: Gateway, plan: Plan, incoming: Incoming, record: Record) -> None:
        self.source = _NOTHING
        self._gateway = gateway
        self._plan = plan
        self._incoming = incoming
        self._record = record
        self._flight: Flight | None = None
        self._leads = True

    @property
    def repeatable(self) -> bool:
        """Whether the same request ought to get the same answer."""
        request = self._plan.request
        return not request.drew_seed and not names_outside_media(request.params.get("messages", ()))

    async def open(self) -> None:
        gateway, plan, record = self._gateway, self._plan, self._record
        if plan.settings.images:
            await gateway.equalize_images(plan.request, plan.settings.images)
        form = await asyncio.to_thread(self._identify) if len(self._incoming.body) >= LARGE else self._identify()
        if gateway.offline:
            record.source = "journal"
            wanted = Wanted(
                record.path, record.fingerprint, form, self._form_of, plan.settings.backend, record.key_name
            )
            paced = gateway.config.offline.pace == "recorded"
            self.source = Recording(await gateway.offline.next_outcome(wanted), gateway.common, paced)
            return
        backend = await gateway.backend_for(plan.settings, plan.request.model, self._incoming.headers)
        record.backend, record.revision = backend.name, backend.config.revision
        self.source = await (
            self._join(gateway.pins, backend) if gateway.pins and self.repeatable else self._ask(backend)
        )

    def _identify(self) -> Object:
        """Gives the record its fingerprint, and returns what that was taken of."""
        plan, record = self._plan, self._record
        form = canonical(plan.request, plan.settings, self._gateway.common)
        if plan.settings.ignore:
            record.unmasked, form = fingerprint(form), masked(form, plan.settings.ignore)
        record.fingerprint = fingerprint(form)
        return form

    def _release(self) -> None:
        if self._flight:
            self._flight.leave()
        elif not self.source.ending:
            self.source.cancel()

    def close(self, ended: bool) -> Callable[[bool], None] | None:
        """Lets the source go and completes the record. Returns what to call once the journal has dealt with it."""
        record, flight = self._record, self._flight
        if not flight or not self.source.live:
            self._release()  # first, so that text that was held back is recorded
            self.source.describe(record)
            return None
        # Of the callers who shared a call, one records it as the backend's, though the first may have left.
        claims = ended and not flight.claimed
        record.source = "live" if claims or (self._leads and not flight.claimed) else "journal"
        flight.claimed |= claims
        record.pinned = claims and self.source.worth_joining
        settled = flight.keep_until_committed() if record.pinned else None
        self._release()
        self.source.describe(record)
        if record.source != "live":
            record.raw, record.repairs = None, []  # they are counted and kept once
        return settled

    async def _join(self, pins: Pins, backend: Backend) -> Source:
        record = self._record
        record.caller = self._gateway.caller(self._incoming.headers)
        self._flight, self._leads = pins.flight(record, lambda: self._ask(backend))
        source = await self._flight.join()
        if not self._leads:
            record.source = "journal"
        return source

    def _ask(self, backend: Backend) -> Awaitable[Source]:
        return (
            self._retrying(backend) if backend.retries or backend.config.fallback else self._attempt(None, backend, ())
        )

    async def _retrying(self, backend: Backend) -> Source:
        fallback = backend.config.fallback
        return Retrying(
            backend,
            self._gateway.backends[fallback.backend] if fallback else None,
            functools.partial(self._attempt, fallback),
        )

    async def _attempt(self, fallback: Fallback | None, backend: Backend, failed: Collection[Origin]) -> Generation:
        record, client = self._record, self._incoming.headers
        model = fallback.model if fallback and fallback.backend == backend.name else None
        plan, request = self._plan, self._plan.request
        if model or plan.settings.truncate:  # a copy, since each backend counts and cuts for itself
            request = replace(request, params=dict(request.params), model=model or request.model)
            plan = replace(plan, request=request)
        dialect = await backend.surveyed(client)
        record.dialect = dialect.name
        backend.hosting.check_model(request.model)
        if request.model not in backend.cards:
            backend.relist_soon(client)
        truncated = None
        if plan.settings.truncate:
            tokenizer = Tokenizer(backend, dialect, client, request.model, "`truncate`")
            truncated = await Truncation(plan.settings.truncate, tokenizer).apply(request)
            if plan.text.echoed:
                plan.text = replace(plan.text, echoed=request.prompts)
        wish = Wish(record.key_name, failed)
        if len(backend.pool.replicas) > 1:
            wish.conversation, wish.continues = _conversation(request)
        generation = Generation(plan, backend, dialect, client, self._gateway.config, self._incoming.arrived, wish)
        generation.truncated = truncated
        return generation

    def _form_of(self, recorded: Record) -> tuple[Object, bool]:
        gateway = self._gateway
        plan = gateway.policy.plan(
            openai.parse(recorded.asked, recorded.kind), self._record.path, self._incoming.headers
        )
        form = canonical(plan.request, plan.settings, gateway.common)
        return masked(form, plan.settings.ignore), fingerprint(form) == (recorded.unmasked or recorded.fingerprint)


def _conversation(request: Request) -> tuple[int | None, bool]:
    """A hash of a chat up to its first answer, which every later turn repeats; and whether it has had one."""
    if request.kind != "chat":
        return None, False
    messages = request.params["messages"]
    opening = list(itertools.takewhile(lambda message: message["role"] != "assistant", messages))
    return hash(dumps(opening)), len(opening) < len(messages)
