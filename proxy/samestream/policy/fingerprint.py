"""A hash of everything that can change an answer, and of nothing else. docs/reference/formats.md defines it."""

import hashlib
import re
from collections.abc import Mapping
from types import MappingProxyType

from samestream.config.packs import Common
from samestream.config.schema import Settings, Switches
from samestream.core.canonical import SCHEMAS, plain, without_default, without_nulls
from samestream.core.conversation import Conversation
from samestream.core.jsonio import Object, dumps, map_strings
from samestream.core.request import INPUT, Request
from samestream.policy.plan import Plan

VERSION = "v1"


def _text_rules(settings: Settings) -> Object:
    """The settings that change an answer's text, where they differ from the defaults."""
    rules: Object = {
        "trim": settings.trim,
        "unenforced": not settings.enforce,
        "on_loop": settings.on_loop != "flag" and settings.on_loop,
        "reasoning": settings.reasoning != "auto" and settings.reasoning,
        "pack": settings.pack,
        # Truncation needs a backend's tokenizer, so the rule is hashed instead of the truncated prompt.
        "truncate": settings.truncate and [settings.truncate.tokens, settings.truncate.cut],
        "off": sorted(name for name, on in settings.repairs if not on) if settings.repairs != _ALL_ON else None,
    }
    return {name: value for name, value in rules.items() if value}


_ALL_ON = Switches()


def canonical(request: Request, settings: Settings, common: Common, conversation: Conversation | None = None) -> Object:
    """The form that is hashed. Rules and defaults must already have been applied to `request`."""
    form = request.remembered(canonical, lambda: _without_input(request, settings, common))
    if request.kind != "chat":
        return form | {"params": form["params"] | {"prompt": request.prompts}}
    messages = (conversation or Conversation.read(request.input)).forms_of(request.input)
    return form | {"params": form["params"] | {"messages": messages}}


def _without_input(request: Request, settings: Settings, common: Common) -> Object:
    params: Object = {}
    managed = request.decided.sampling != "untouched"
    for name in sorted(request.params):
        value = request.params[name]
        if name == INPUT[request.kind]:
            params[name] = None  # a placeholder that keeps the key order
        elif name == "tools" and value:
            params[name] = plain([without_default(tool, "function", "strict", False) for tool in value], known=True)
        elif name == "stop":
            if request.stops:
                params[name] = sorted(set(request.stops))
        elif name == "seed" and request.decided.draws_seed and request.decided.sampling == "varied":
            continue  # the seed is random for each request, so only the sampling mode is hashed
        # Under `untouched` a neutral value differs from an absent value, because the backend has its own defaults.
        elif name not in common.bookkeeping and not (managed and common.is_neutral(name, value)):
            params[name] = plain(
                value, name in SCHEMAS, name in ("tools", "tool_choice", "functions", "response_format")
            )
    # A sampler value that a rule drops is left to the backend, which is not the same as neutral.
    unset = sorted(name for name in request.decided.dropped if managed and name in common.neutral)
    form = {
        "kind": request.kind,
        "model": request.model,
        "sampling": request.decided.sampling,
        "rules": _text_rules(settings) | ({"unset": unset} if unset else {}),
        "params": params,
    }
    return form if request.thinking is None else form | {"thinking": request.thinking}


def fingerprint(form: Object) -> str:
    return f"{VERSION}-{hashlib.sha256(dumps(form)).hexdigest()[:32]}"


def relay_form(path: str, body: Object | None, common: Common) -> Object:
    params = {name: value for name, value in without_nulls(body or {}).items() if name not in common.bookkeeping}
    return {"path": path, "params": plain(params)}


def masked(form: Object, patterns: list[re.Pattern[str]]) -> Object:
    """The form with whatever a rule's `ignore` matches blanked out."""

    def mask(text: str) -> str:
        for pattern in patterns:
            text = pattern.sub("<ignored>", text)
        return text

    return form | {"params": map_strings(form["params"], mask)} if patterns else form


def with_headers(form: Object, headers: Mapping[str, str]) -> Object:
    """`headers` are the forwarded ones that may change an answer."""
    return form | {"headers": headers} if headers else form


def fingerprints_of(plan: Plan, common: Common, headers: Mapping[str, str] = MappingProxyType({})) -> tuple[str, str]:
    """The fingerprint, and the fingerprint before masking if an `ignore` rule applied."""
    form = with_headers(canonical(plan.request, plan.settings, common, plan.conversation), headers)
    if plan.settings.ignore:
        return fingerprint(masked(form, plan.settings.ignore)), fingerprint(form)
    return fingerprint(form), ""
