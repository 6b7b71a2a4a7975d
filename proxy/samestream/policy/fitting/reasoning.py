"""The fitting rules for thinking switches, reasoning effort and past reasoning."""

import re
from collections.abc import Iterator, Sequence

from samestream.core.jsonio import Object
from samestream.core.messages import thought_in
from samestream.policy.fitting.draft import Draft
from samestream.policy.fitting.template import SWITCHES
from samestream.policy.thinking import TOP_LEVEL_SWITCHES, thinking_wanted


def set_thinking_switch(draft: Draft) -> bool:
    """Translates the client's thinking switch into the parameter that this server reads."""
    params = draft.params
    way = draft.dialect.thinking
    reasoning = draft.pack.reasoning
    wanted = thinking_wanted(params, reasoning.switch, draft.thinking)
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
    template = draft.template
    reasoning = draft.pack.reasoning
    render = draft.dialect.render
    if draft.dialect.thinking != "chat_template_kwargs":
        return None
    if not template:
        return reasoning.on_by_default if reasoning.switch else None
    return template.thinks_by_default if template.switch and render and render.source else None


_EFFORT = "reasoning_effort"
_OPTIONS = "chat_template_kwargs"
_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_ABOUT_THINKING = re.compile("think|reason|effort")


def switches_in(params: Object) -> Object:
    """The fields that may make the prompt open a thinking block. Including others would only cause extra probes."""
    switches = {name: params[name] for name in (_EFFORT, "think") if type(params.get(name)) in (str, bool)}
    if type(options := params.get(_OPTIONS)) is dict:
        about = {key: one for key, one in options.items() if _ABOUT_THINKING.search(key) and type(one) in (str, bool)}
        if about:
            switches |= {_OPTIONS: about}
    return switches


def _by_distance(effort: object, levels: Sequence[str] = _LEVELS) -> list[str]:
    """The other levels, nearest to `effort` first. In a tie, the higher level comes first."""
    at = _LEVELS.index(effort) if effort in _LEVELS else _LEVELS.index("medium")
    known = [level for level in reversed(_LEVELS) if level in levels and level not in (effort, "none")]
    return sorted(known, key=lambda level: abs(_LEVELS.index(level) - at))


def alternatives(switches: Object) -> Iterator[Object]:
    """The switches to try: first as requested, then progressively further from the request."""
    yield switches
    options = switches.get(_OPTIONS, {})
    rest = {name: value for name, value in switches.items() if name not in (_EFFORT, _OPTIONS)}
    unswitched = {name: value for name, value in options.items() if name not in SWITCHES}
    for kept in (options, unswitched) if unswitched != options else (options,):
        if kept is unswitched:
            yield switches | {_OPTIONS: kept}
        if asked := options.get(_EFFORT, switches.get(_EFFORT)):
            others = {name: value for name, value in kept.items() if name != _EFFORT}
            for effort in _by_distance(asked):
                nested = others | {_EFFORT: effort} if _EFFORT in options else others
                yield rest | {_OPTIONS: nested} | ({_EFFORT: effort} if _EFFORT in switches else {})
    yield {}


def nearest_effort(draft: Draft) -> bool:
    """Replaces an effort or a thinking switch that the template refuses with the nearest value that it accepts."""
    params = draft.params
    known = draft.pack.reasoning.efforts
    before = dict(params)
    asked = switches_in(params)
    if draft.template and draft.template.opening and (taken := draft.template.opening.switches) != asked:
        for name in asked:
            del params[name]
        other = before[_OPTIONS].keys() - asked[_OPTIONS].keys() if _OPTIONS in asked else ()
        options = {name: before[_OPTIONS][name] for name in other} | taken.get(_OPTIONS, {})
        params |= {name: value for name, value in taken.items() if name != _OPTIONS}
        if options:
            params |= {_OPTIONS: options}
        draft.ignored += [name for name in asked if name != _OPTIONS and name not in taken]
        draft.ignored += [f"{_OPTIONS}.{name}" for name in asked.get(_OPTIONS, ()) if name not in options]
    if known and params.get(_EFFORT, known[0]) not in known:
        params[_EFFORT] = next(iter(_by_distance(params[_EFFORT], known)), known[0])
    return params != before


def _moved(message: Object, fields: list[str]) -> Object:
    thought = thought_in(message)
    return message | dict.fromkeys(fields, thought) if thought else message


def move_past_reasoning(draft: Draft) -> bool:
    """Copies past reasoning into the fields that this server reads."""
    return bool(fields := draft.dialect.reasoning_fields) and draft.change_each(
        "assistant", lambda message: _moved(message, fields)
    )
