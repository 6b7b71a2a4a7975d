"""Translates the client's thinking switch into the parameter that this server reads."""

from samestream.policy.fitting.draft import Draft
from samestream.policy.fitting.template import SWITCHES
from samestream.policy.thinking import TOP_LEVEL_SWITCHES, thinking_wanted


def set_thinking_switch(draft: Draft) -> bool:
    params, way, reasoning = draft.params, draft.dialect.thinking, draft.pack.reasoning
    wanted = thinking_wanted(params, reasoning.switch)
    if wanted is None:
        wanted = _assumed(draft)
    if not way or wanted is None:
        return False
    before = dict(params)
    top_level = [params.pop(name) for name in TOP_LEVEL_SWITCHES if name in params and name != way]
    if way == "reasoning_effort":
        if not wanted:
            params[way] = "none"
    elif way == "think":
        # Ollama refuses `true` for a model that cannot think, and takes an effort in its place.
        if not wanted or (reasoning.switch and "reasoning_effort" not in params):
            params.setdefault(way, wanted)
    elif type(options := params.get(way, {})) is dict:
        switch = draft.template.switch if draft.template else reasoning.switch
        if top_level or switch:
            params[way] = {switch or SWITCHES[0]: wanted} | options
    return params != before


def _assumed(draft: Draft) -> bool | None:
    """The default that the proxy reads the answer by. A server may have been started with another, so it is sent.

    None if the server rendered the probes itself, because they then show its own default.
    """
    template, reasoning, render = draft.template, draft.pack.reasoning, draft.dialect.render
    if draft.dialect.thinking != "chat_template_kwargs":
        return None
    if not template:
        return reasoning.on_by_default if reasoning.switch else None
    return template.thinks_by_default if template.switch and render and render.source else None
