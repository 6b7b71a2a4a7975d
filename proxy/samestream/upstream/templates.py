"""Learns what a backend's chat templates accept, by rendering a few tiny conversations. No tokens are generated."""

import functools
from collections.abc import Mapping

from samestream.config.packs import Packs
from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.jsonio import Object
from samestream.dialects.dialect import Dialect
from samestream.policy.fitting import draft_of
from samestream.policy.fitting.reasoning import alternatives, set_thinking_switch, switches_in
from samestream.policy.fitting.template import (
    PLAIN_THOUGHT,
    PROBES,
    THOUGHT_PROBES,
    ChatTemplate,
    Opening,
    PastThoughts,
    opened_tag,
    shows,
)
from samestream.policy.plan import Plan
from samestream.upstream.backend import Backend
from samestream.upstream.credentials import key_digest
from samestream.upstream.learned import PROBE_SECONDS
from samestream.upstream.rendering import Renderer


async def template_for(
    plan: Plan, backend: Backend, dialect: Dialect, packs: Packs, client: Mapping[str, str]
) -> ChatTemplate | None:
    """What the template of the request's model takes. None if the backend cannot say, or has not said in time."""
    if plan.request.kind != "chat" or not plan.settings.fit or not dialect.pack.render:
        return None
    model = plan.request.model
    deadline = monotonic() + PROBE_SECONDS
    backend.learned.notice_hang_ups(sum(replica.idle.hang_ups for replica in backend.pool.replicas))

    def renderer() -> Renderer:
        return Renderer(backend, dialect, client, model, plan.request.params)

    # A probe carries these, and a server may refuse them.
    loading = [plan.request.params.get(name) for name in dialect.pack.render.carries]
    subject = (model, jsonio.dumps(loading)) if any(loading) else model
    caller = functools.partial(key_digest, client)
    template = await backend.learned.ask(subject, lambda: _survey(renderer(), packs), deadline, caller)
    if not template:
        return None
    draft = draft_of(plan, dialect.pack, packs, template)
    set_thinking_switch(draft)
    switches = switches_in(draft.params)
    if draft.roles[-1] == "tool" and template.supports.tool_turns:
        probe = "tool_turns"
    elif "tools" in draft.params and template.supports.tools:
        probe = "tools"
    else:
        probe = "plain"
    question = (subject, probe, jsonio.dumps(switches))
    opening = await backend.learned.ask(
        question, lambda: _opening(renderer(), probe, switches, packs), deadline, caller
    )
    return template._replace(opening=opening)


async def _survey(renderer: Renderer, packs: Packs) -> ChatTemplate | None:
    prompts: list[str | None] = []
    async for prompt in renderer.render_each(list(PROBES.values())):
        if not prompts and not shows(PROBES["plain"], prompt):
            return None
        prompts.append(prompt)
    rendered = dict(zip(PROBES, prompts, strict=True))
    template = ChatTemplate.read(rendered, packs)
    if not shows(PROBES["tool_turns"], rendered["tool_turns"]):
        kept = "PROBEthought" in (await renderer.render(PLAIN_THOUGHT) or "")
        return template._replace(thoughts=PastThoughts(shown=kept, kept=kept))
    prompts = [prompt async for prompt in renderer.render_each(list(THOUGHT_PROBES.values()))]
    return template._replace(thoughts=PastThoughts.read(dict(zip(THOUGHT_PROBES, prompts, strict=True))))


async def _opening(renderer: Renderer, probe: str, switches: Object, packs: Packs) -> Opening | None:
    choices = list(alternatives(switches))
    prompts = renderer.render_each([PROBES[probe] | taken for taken in choices])
    for taken in choices:
        prompt = await anext(prompts)
        if prompt is not None:
            return Opening(taken, opened_tag(prompt, packs))
    return None
