"""Replaces a `reasoning_effort` or a thinking switch that the template refuses with the nearest accepted value."""

import re
from collections.abc import Iterator, Sequence

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft
from samestream.policy.fitting.template import SWITCHES

_EFFORT, _OPTIONS = "reasoning_effort", "chat_template_kwargs"
_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_ABOUT_THINKING = re.compile("think|reason|effort")


def switches_in(params: Object) -> Object:
    """The fields that may make the prompt open a thinking block. Including others would only cause extra probes."""
    switches = {name: params[name] for name in (_EFFORT, "think") if type(params.get(name)) in (str, bool)}
    if type(options := params.get(_OPTIONS)) is dict:
        about = {key: one for key, one in options.items() if _ABOUT_THINKING.search(key) and type(one) in (str, bool)}
        switches |= {_OPTIONS: about} if about else {}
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
    params, known = draft.params, draft.pack.reasoning.efforts
    if not params.keys() & {_EFFORT, _OPTIONS, "think"}:
        return False
    before, asked = dict(params), switches_in(params)
    if draft.template and draft.template.opening and (taken := draft.template.opening.switches) != asked:
        for name in asked:
            del params[name]
        other = before[_OPTIONS].keys() - asked[_OPTIONS].keys() if _OPTIONS in asked else ()
        options = {name: before[_OPTIONS][name] for name in other} | taken.get(_OPTIONS, {})
        params |= {name: value for name, value in taken.items() if name != _OPTIONS}
        params |= {_OPTIONS: options} if options else {}
        draft.ignored += [name for name in asked if name != _OPTIONS and name not in taken]
        draft.ignored += [f"{_OPTIONS}.{name}" for name in asked.get(_OPTIONS, ()) if name not in options]
    if known and params.get(_EFFORT, known[0]) not in known:
        params[_EFFORT] = next(iter(_by_distance(params[_EFFORT], known)), known[0])
    return params != before
