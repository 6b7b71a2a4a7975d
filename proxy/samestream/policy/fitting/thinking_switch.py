"""Translates the client's thinking switch into the parameter that this server reads."""

from samestream.policy.fitting.draft import Draft
from samestream.policy.fitting.template import SWITCHES
from samestream.policy.thinking import TOP_LEVEL_SWITCHES, thinking_wanted


def set_thinking_switch(draft: Draft) -> bool:
    params, way, reasoning, template = draft.params, draft.dialect.thinking, draft.pack.reasoning, draft.template
    if not way or (wanted := thinking_wanted(params, reasoning.switch)) is None:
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
        switch, usual = (
            (template.switch, template.thinks_by_default) if template else (reasoning.switch, reasoning.on_by_default)
        )
        if top_level or (switch and wanted != usual):
            params[way] = {switch or SWITCHES[0]: wanted} | options
    return params != before
