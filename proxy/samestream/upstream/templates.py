"""Learns what a backend's chat templates accept, by rendering a few tiny conversations. No tokens are generated."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from cachetools import LRUCache

from samestream.config.packs import Packs
from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.tasks import offload
from samestream.dialects.dialect import Dialect
from samestream.policy.fitting import Fitted, draft_of, fit
from samestream.policy.fitting.effort import alternatives, switches_in
from samestream.policy.fitting.template import PROBES, ChatTemplate, Opening, opened_tag, shows
from samestream.policy.fitting.thinking_switch import set_thinking_switch
from samestream.policy.plan import Plan
from samestream.upstream.rendering import Renderer

if TYPE_CHECKING:
    from samestream.upstream.backend import Backend

Value = TypeVar("Value")
_WAIT_SECONDS = 2  # the longest that probes may delay a request
_RENEW_SECONDS = 300  # probes repeat in the background, in case a restart went unnoticed
_CALM_SECONDS = 60  # the shortest time between two suspected restarts
_RETRY_SECONDS = 5  # after a failure that may be temporary


@dataclass(slots=True)
class _Known:
    patience_ends: float
    renew_at: float = 0
    task: asyncio.Task[None] | None = None
    value: Any = None
    trusted: bool = False


class Templates:
    packs: Packs

    def __init__(self, backend: "Backend") -> None:
        self._backend = backend
        self._known: LRUCache[Hashable, _Known] = LRUCache(1000)
        self._hang_ups = 0
        self._calm_until = 0.0

    def doubt(self) -> None:
        """Makes the next request wait for new probes. The old results are kept, in case the probes take too long."""
        for known in self._known.values():
            known.trusted, known.renew_at = False, 0

    def _notice_restart(self) -> None:
        """Probes again if the server closed an idle connection, which may mean a restart.

        Some servers do that after every stream, so this is rate-limited.
        """
        hang_ups = sum(replica.hang_ups for replica in self._backend.pool.replicas)
        if hang_ups != self._hang_ups and (now := monotonic()) >= self._calm_until:
            self._hang_ups, self._calm_until = hang_ups, now + _CALM_SECONDS * bool(self._known)
            self.doubt()

    async def fit(self, plan: Plan, dialect: Dialect, client: Mapping[str, str], size: int) -> Fitted:
        template = None
        if plan.request.kind == "chat" and plan.settings.fit and dialect.pack.render:
            template = await self._for_request(plan, dialect, client)
        return await offload(size, fit, plan, dialect.pack, self.packs, template)

    async def _for_request(self, plan: Plan, dialect: Dialect, client: Mapping[str, str]) -> ChatTemplate | None:
        model, deadline = plan.request.model, monotonic() + _WAIT_SECONDS
        self._notice_restart()

        def renderer() -> Renderer:
            return Renderer(self._backend, dialect, client, model, plan.request.params)

        if not (template := await self._ask(model, lambda: self._survey(renderer()), deadline)):
            return None
        draft = draft_of(plan, dialect.pack, self.packs, template)
        set_thinking_switch(draft)
        switches, takes = switches_in(draft.params), template.takes
        in_tool_loop = draft.roles[-1] == "tool" and takes.tool_turns
        probe = "tool_turns" if in_tool_loop else "tools" if "tools" in draft.params and takes.tools else "plain"
        question = model, probe, jsonio.dumps(switches)
        opening = await self._ask(question, lambda: self._open(renderer(), probe, switches), deadline)
        return replace(template, opening=opening)

    async def _survey(self, renderer: Renderer) -> ChatTemplate | None:
        prompts: list[str | None] = []
        async for prompt in renderer.render_each(list(PROBES.values())):
            if not prompts and not shows(PROBES["plain"], prompt):
                return None
            prompts.append(prompt)
        return ChatTemplate.read(dict(zip(PROBES, prompts, strict=True)), self.packs)

    async def _open(self, renderer: Renderer, probe: str, switches: Object) -> Opening | None:
        choices = list(alternatives(switches))
        prompts = renderer.render_each([PROBES[probe] | taken for taken in choices])
        for taken in choices:
            if (prompt := await anext(prompts)) is not None:
                return Opening(taken, opened_tag(prompt, self.packs))
        return None

    async def _ask(self, question: Hashable, find: Callable[[], Awaitable[Value]], deadline: float) -> Value | None:
        """Returns the result that is known by the deadline. Unfinished probes continue in the background."""
        now = monotonic()
        if not (known := self._known.get(question)):
            known = self._known[question] = _Known(deadline)
        if not known.task and now >= known.renew_at:
            known.task = self._backend.tasks.start(self._learn(known, find))
            known.patience_ends = deadline
        if known.task and not known.trusted and (patience := min(known.patience_ends, deadline) - now) > 0:
            await asyncio.wait([known.task], timeout=patience)
        value: Value | None = known.value
        return value

    async def _learn(self, known: _Known, find: Callable[[], Awaitable[Any]]) -> None:
        pause = _RENEW_SECONDS
        try:
            known.value, known.trusted = await find(), True
        except ApiError:
            pause = _RETRY_SECONDS
        finally:
            known.task, known.renew_at = None, monotonic() + pause
