"""A client's request after the rules: what to send to the backend, and how to process the answer."""

import functools
import operator
import threading
import typing
from collections.abc import Mapping
from dataclasses import dataclass, replace

from cachetools import LRUCache

from samestream.config.load import Setup
from samestream.config.packs import PLAIN_MODEL, ModelPack
from samestream.config.schema import Limits, Settings
from samestream.core.errors import ApiError, bad_request
from samestream.core.jsonio import Object, dumps
from samestream.core.request import INPUT, THINKING, Request, Sampling
from samestream.policy.nonce import without_nonce
from samestream.policy.rulebook import Rulebook
from samestream.policy.sampling import asks_for_sampling, assumed_values, random_seed
from samestream.policy.thinking import thinks
from samestream.repairs.rules import TextRules

_LONGEST_MODEL_NAME = 1024
_REMEMBERED_BYTES = 1 << 19  # the total size of all cached plans, as JSON
_PLAN_OVERHEAD = 2048
_SAMPLINGS: tuple[Sampling, ...] = typing.get_args(Sampling)
# These parameters ask the backend to keep the stop text.
_KEEPS_STOP_TEXT = ("include_stop_str_in_output", "no_stop_trim")


@dataclass(slots=True)
class Plan:
    request: Request  # with the backend's name for the model
    rules: tuple[int, ...]
    settings: Settings
    text: TextRules
    thinks: bool
    had_nonce: list[Object] | None = None  # the original messages, if a nonce was removed

    def with_input(self, value: object) -> "Plan":
        return Plan(self.request.with_input(value), self.rules, self.settings, self.text, self.thinks)

    def with_drawn_seed(self) -> "Plan":
        params = self.request.params | {"seed": random_seed()}
        return replace(self, request=replace(self.request, params=params, memo={}))

    def former_request(self) -> Request | None:
        """The request that releases before fitting would have fingerprinted, or None if it is the same."""
        if not (self.had_nonce or THINKING in self.request.params):
            return None
        former = self.request.without(THINKING)
        return former.with_input(self.had_nonce) if self.had_nonce else former

    def ruled_values(self) -> Object:
        request = self.request
        values = dict.fromkeys(self.settings.drop) | {name: request.params.get(name) for name in sorted(request.ruled)}
        return values | {"model": request.model} if self.settings.model else values

    def text_settings(self) -> Object:
        return self.settings.model_dump(
            include={"trim", "on_loop", "reasoning", "pack", "repairs"}, exclude_defaults=True
        )


class Policy:
    def __init__(self, setup: Setup) -> None:
        self.rulebook = Rulebook(setup.config.rules)
        self._packs = setup.packs
        self._common = setup.packs.common
        self._limits = setup.config.limits
        self._draws_seeds = setup.draws_seeds
        self._pack_named = functools.lru_cache(1000)(self._find_pack)
        self._plans: LRUCache[object, tuple[Plan, int]] = LRUCache(_REMEMBERED_BYTES, operator.itemgetter(1))
        self._lock = threading.Lock()  # large requests are planned on other threads

    def plan(self, asked: Request, path: str, headers: Mapping[str, str]) -> Plan:
        plan = self._plan(asked, path, headers)
        plan.request.one_off = _is_one_off(plan.request)
        if asked.kind == "chat" and plan.settings.fit:
            messages = plan.request.params["messages"]
            if (cleaned := without_nonce(messages)) is not messages:
                plan.request.params["messages"], plan.had_nonce = cleaned, messages
        return plan

    def _plan(self, asked: Request, path: str, headers: Mapping[str, str]) -> Plan:
        """Caches plans, because an app sends the same parameters and tools with different messages."""
        if len(asked.model) > _LONGEST_MODEL_NAME:
            raise bad_request(f"`model` is longer than {_LONGEST_MODEL_NAME} characters", "model")
        rules, sampling = self.rulebook.matching(asked.model, path, headers), headers.get("x-samestream-sampling")
        name = INPUT[asked.kind]
        params = dumps(asked.params | {name: None})
        key = (params, asked.kind, asked.model, asked.stream, asked.include_usage, asked.reports_stop, rules, sampling)
        with self._lock:
            known = self._plans.get(key)
        if known:
            return known[0].with_input(asked.params[name])
        plan, size = self._new_plan(asked, rules, sampling), len(params) + _PLAN_OVERHEAD
        if not plan.text.echoed and size <= _REMEMBERED_BYTES:
            with self._lock:
                self._plans[key] = plan.with_input(None), size
        return plan

    def _new_plan(self, asked: Request, rules: tuple[int, ...], sampling: str | None) -> Plan:
        settings = self.rulebook.settings(rules)
        request = Request(asked.kind, settings.model or asked.model, {}, asked.stream, asked.include_usage)
        request.reports_stop = asked.reports_stop
        request.params = self._canonical(asked.params, request.spelling)
        _check_limits(request, self._limits)
        if rules:
            self._apply(settings, request)
        pack = self._pack(settings, asked.model)
        request.sampling = _sampling(sampling, settings)
        assumed = assumed_values(request.params, request.sampling, pack.sampling, self._common.seed)
        request.assumed = frozenset(assumed) - request.dropped
        request.params |= {name: value for name, value in assumed.items() if name in request.assumed}
        varied = request.sampling == "varied"
        request.wants_variety = not request.greedy and (varied or asks_for_sampling(asked.params))
        request.draws_seed = "seed" in request.assumed and (varied or (request.wants_variety and self._draws_seeds))
        thinking = request.kind == "chat" and thinks(request.params, pack.reasoning)
        return Plan(request, rules, settings, _text_rules(request, settings, pack, thinking), thinking)

    def thinking_fields(self, model: str, wanted: bool, path: str, headers: Mapping[str, str]) -> Object:
        """The fields of a chat that turn this model's thinking on or off."""
        reasoning = self._pack(self.rulebook.settings_for(model, path, headers), model).reasoning
        if reasoning.switch and wanted != reasoning.on_by_default:
            return {"chat_template_kwargs": {reasoning.switch: wanted}}
        return {THINKING: wanted}

    def _canonical(self, params: Object, spelling: dict[str, str]) -> Object:
        aliases = self._common.aliases
        canonical = {name: value for name, value in params.items() if name not in aliases}
        for name in aliases:
            # OpenAI's newer name wins over `max_tokens`, as it does on the servers that know both.
            if name in params and (aliases[name] not in canonical or name == "max_completion_tokens"):
                canonical[aliases[name]] = params[name]
                spelling[aliases[name]] = name
        return canonical

    def _apply(self, settings: Settings, request: Request) -> None:
        params, aliases = request.params, self._common.aliases
        request.dropped = frozenset(aliases.get(name, name) for name in settings.drop)
        for name in request.dropped:
            params.pop(name, None)
        spelling: dict[str, str] = {}
        defaults = self._canonical(settings.defaults, spelling)
        ruled = {name: value for name, value in defaults.items() if name not in params}
        ruled |= self._canonical(settings.force, spelling)
        request.spelling = {name: own for name, own in spelling.items() if name not in params} | request.spelling
        request.params = {name: value for name, value in (params | ruled).items() if value is not None}
        if settings.stop:
            request.params["stop"] = ruled["stop"] = list(dict.fromkeys(request.stops + settings.stop))
        request.ruled = frozenset(ruled)

    def _pack(self, settings: Settings, asked: str) -> ModelPack:
        if settings.pack:
            return self._packs.models[settings.pack]
        return self._pack_named(settings.model or asked, asked)

    def _find_pack(self, sent: str, asked: str) -> ModelPack:
        return self._packs.for_model(sent) or self._packs.for_model(asked) or self._packs.models[PLAIN_MODEL]


def _is_one_off(request: Request) -> bool:
    if request.wants_variety or request.params.get("tools") or request.params.get("functions"):
        return False
    return request.kind != "chat" or all(message["role"] != "assistant" for message in request.params["messages"])


def _sampling(header: str | None, settings: Settings) -> Sampling:
    if header is None:
        return settings.sampling
    for mode in _SAMPLINGS:
        if mode == header.strip().lower():
            return mode
    raise bad_request(f"x-samestream-sampling must be one of {', '.join(_SAMPLINGS)}")


def _check_limits(request: Request, limits: Limits) -> None:
    stops = request.stops
    if request.n > limits.n:
        name, problem = "n", f"is larger than limits.n ({limits.n})"
    elif len(stops) > limits.stops:
        name, problem = "stop", f"has more strings than limits.stops ({limits.stops})"
    elif any(len(stop.encode()) > limits.stop_length for stop in stops):
        name, problem = "stop", f"has a string longer than limits.stop_length ({limits.stop_length} bytes)"
    else:
        return
    raise ApiError(400, f"`{name}` {problem}", "limit_exceeded", param=name)


def _text_rules(request: Request, settings: Settings, pack: ModelPack, thinking: bool) -> TextRules:
    params, chat = request.params, request.kind == "chat"
    enforced = settings.repairs.cut_stop and not any(params.get(name) for name in _KEEPS_STOP_TEXT)
    return TextRules(
        settings,
        pack,
        chat,
        stops=[*request.stops, *filter(None, pack.stop if chat else ())] if enforced else (),
        tools=request.offered_tools() if chat else {},
        forced_call=isinstance(params.get("tool_choice"), dict),
        constrained=request.constrained,
        starts_in_reasoning=thinking and pack.reasoning.opened_by_template,
        streamed=request.stream,
        n=request.n,
        echoed=request.prompts if not chat and params.get("echo") else (),
    )
