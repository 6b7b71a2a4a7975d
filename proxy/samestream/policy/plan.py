"""A client's request after the rules: what to send to the backend, and how to process the answer."""

import functools
import operator
import threading
import typing
from collections.abc import Mapping
from typing import NamedTuple

from cachetools import LRUCache

from samestream.config.load import Setup
from samestream.config.packs import PLAIN_MODEL, ModelPack, Reasoning
from samestream.config.schema import Limits, Settings
from samestream.core.conversation import Conversation
from samestream.core.errors import ApiError, bad_request
from samestream.core.jsonio import Object, dumps
from samestream.core.nonce import without_nonce
from samestream.core.request import Decisions, Request, Sampling
from samestream.policy.rulebook import Rulebook
from samestream.policy.sampling import asks_for_sampling, assumed_values
from samestream.policy.thinking import thinking_wanted, thinks
from samestream.repairs.rules import TextRules

_LONGEST_MODEL_NAME = 1024
_REMEMBERED_BYTES = 1 << 19  # the total size of all cached plans, as JSON
_PLAN_OVERHEAD = 2048
_SAMPLINGS: tuple[Sampling, ...] = typing.get_args(Sampling)
# These parameters ask the backend to keep the stop text.
_KEEPS_STOP_TEXT = ("include_stop_str_in_output", "no_stop_trim")


class Plan(NamedTuple):
    request: Request  # with the backend's name for the model
    original: Request  # as the client sent it
    rules: tuple[int, ...]
    settings: Settings
    text: TextRules
    thinks: bool
    had_nonce: bool = False
    conversation: Conversation | None = None  # of a chat, as the client sent it

    def with_input(self, value: object) -> "Plan":
        return self._replace(request=self.request.with_input(value))

    def with_seed(self, seed: int) -> "Plan":
        return self._replace(request=self.request.with_params({"seed": seed}))

    def ruled_values(self) -> Object:
        request = self.request
        values = dict.fromkeys(self.settings.drop)
        values |= {name: request.params.get(name) for name in sorted(request.decided.ruled)}
        return values | {"model": request.model} if self.settings.model else values

    def text_settings(self) -> Object:
        return self.settings.model_dump(
            include={"trim", "on_loop", "reasoning", "pack", "repairs", "enforce"}, exclude_defaults=True
        )


class Policy:
    def __init__(self, setup: Setup) -> None:
        self.rulebook = Rulebook(setup.config.rules)
        self._packs = setup.packs
        self._common = setup.packs.common
        self._limits = setup.config.limits
        self._draws_seeds = setup.draws_seeds
        self._pack_for_model = functools.lru_cache(1000)(setup.packs.for_model)
        self._plans: LRUCache[object, tuple[Plan, int]] = LRUCache(_REMEMBERED_BYTES, operator.itemgetter(1))
        self._lock = threading.Lock()  # large requests are planned on other threads

    def plan(self, original: Request, path: str, headers: Mapping[str, str]) -> Plan:
        if len(original.model) > _LONGEST_MODEL_NAME:
            raise bad_request(f"`model` is longer than {_LONGEST_MODEL_NAME} characters", "model")
        rules = self.rulebook.matching(original.model, path, headers)
        return self.plan_under(original, rules, headers.get("x-samestream-sampling"))

    def plan_under(self, original: Request, rules: tuple[int, ...], sampling: str | None) -> Plan:
        """The plan under the rules at these positions. `sampling` overrides their sampling mode."""
        known = self._shared_plan(original, rules, sampling)
        given = original.input
        cleaned = without_nonce(given) if original.kind == "chat" and known.settings.fit else given
        request = known.request.with_input(cleaned)
        conversation = Conversation.read(given) if original.kind == "chat" else None
        return Plan(
            request, original, rules, known.settings, known.text, known.thinks, cleaned is not given, conversation
        )

    def for_model(self, plan: Plan, model: str) -> Plan:
        """The plan for another model: the same rules, input and drawn seed, with that model's pack and defaults."""
        if model == plan.request.model:
            return plan
        decided = plan.request.decided
        settings = plan.settings.model_copy(update={"model": model, "pack": None})
        other = self._new_plan(plan.original._replace(model=model), plan.rules, settings, decided.sampling)
        other = other.with_input(plan.request.input)._replace(had_nonce=plan.had_nonce, conversation=plan.conversation)
        return other.with_seed(plan.request.params["seed"]) if decided.draws_seed else other

    def _shared_plan(self, original: Request, rules: tuple[int, ...], sampling: str | None) -> Plan:
        """Caches plans without their input, because an app sends the same parameters with different messages."""
        bare = original.with_input(None)
        params = dumps(bare.params)
        key = (
            params,
            original.kind,
            original.model,
            original.stream,
            original.include_usage,
            original.reports_stop,
            original.thinking,
            rules,
            sampling,
        )
        with self._lock:
            known = self._plans.get(key)
        if known:
            return known[0]
        settings = self.rulebook.settings(rules)
        plan = self._new_plan(original, rules, settings, _sampling(sampling, settings))
        size = len(params) + _PLAN_OVERHEAD
        if not plan.text.echoed and size <= _REMEMBERED_BYTES:
            with self._lock:
                self._plans[key] = plan.with_input(None)._replace(original=bare), size
        return plan

    def _new_plan(self, original: Request, rules: tuple[int, ...], settings: Settings, sampling: Sampling) -> Plan:
        pack = self.pack_for(settings, original.model)
        given, spelling = self._canonical(original.params)
        request = _with_switch(original._replace(model=settings.model or original.model, params=given), pack.reasoning)
        _check_limits(request, self._limits)
        request = self._under_rules(request._replace(decided=Decisions(sampling, spelling)), settings)
        request = self._with_defaults(request, asks_for_sampling(original.params), pack)._replace(memo={})
        thinking = request.kind == "chat" and thinks(request.params, pack.reasoning, request.thinking)
        return Plan(request, original, rules, settings, _text_rules(request, settings, pack, thinking), thinking)

    def _canonical(self, params: Object) -> tuple[Object, dict[str, str]]:
        """The parameters under their canonical names, and the alias that each was given under."""
        aliases = self._common.aliases
        canonical = {name: value for name, value in params.items() if name not in aliases}
        spelling = {}
        for name in aliases:
            # OpenAI's newer name wins over `max_tokens`, as it does on the servers that know both.
            if name in params and (aliases[name] not in canonical or name == "max_completion_tokens"):
                canonical[aliases[name]] = params[name]
                spelling[aliases[name]] = name
        return canonical, spelling

    def _under_rules(self, request: Request, settings: Settings) -> Request:
        dropped = frozenset(self._common.aliases.get(name, name) for name in settings.drop)
        request = request.with_params(dict.fromkeys(dropped))
        defaults, default_spelling = self._canonical(settings.defaults)
        forced, forced_spelling = self._canonical(settings.force)
        ruled = {name: value for name, value in defaults.items() if name not in request.params} | forced
        if settings.stop:
            ruled["stop"] = list(dict.fromkeys(request.with_params(ruled).stops + settings.stop))
        spelling = {
            name: own for name, own in (default_spelling | forced_spelling).items() if name not in request.params
        }
        spelling |= request.decided.spelling
        decided = request.decided._replace(spelling=spelling, ruled=frozenset(ruled), dropped=dropped)
        return request.with_params(ruled)._replace(decided=decided)

    def _with_defaults(self, request: Request, client_samples: bool, pack: ModelPack) -> Request:
        decided = request.decided
        values = assumed_values(request.params, decided.sampling, pack.sampling, self._common.seed)
        assumed = {name: value for name, value in values.items() if name not in decided.dropped}
        request = request.with_params(assumed)
        varied = decided.sampling == "varied"
        wants_variety = not request.greedy and (varied or client_samples)
        draws_seed = "seed" in assumed and (varied or (wants_variety and self._draws_seeds))
        decided = decided._replace(assumed=frozenset(assumed), wants_variety=wants_variety, draws_seed=draws_seed)
        return request._replace(decided=decided)

    def pack_for(self, settings: Settings, asked_model: str) -> ModelPack:
        if settings.pack:
            return self._packs.models[settings.pack]
        named = self._pack_for_model(settings.model or asked_model) or self._pack_for_model(asked_model)
        return named or self._packs.models[PLAIN_MODEL]


def _with_switch(request: Request, reasoning: Reasoning) -> Request:
    """Writes a Messages or Responses client's wish to think as a chat client would, so both get one fingerprint."""
    wanted = request.thinking
    if wanted is None or "chat_template_kwargs" in request.params:
        return request._replace(thinking=None)
    if reasoning.switch and wanted != reasoning.on_by_default:
        return request.with_params({"chat_template_kwargs": {reasoning.switch: wanted}})._replace(thinking=None)
    if thinking_wanted(request.params, "") == wanted:
        return request._replace(thinking=None)
    return request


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
        name = "n"
        problem = f"is larger than limits.n ({limits.n})"
    elif len(stops) > limits.stops:
        name = "stop"
        problem = f"has more strings than limits.stops ({limits.stops})"
    elif any(len(stop.encode()) > limits.stop_length for stop in stops):
        name = "stop"
        problem = f"has a string longer than limits.stop_length ({limits.stop_length} bytes)"
    else:
        return
    raise ApiError(400, f"`{name}` {problem}", "limit_exceeded", param=name)


def _text_rules(request: Request, settings: Settings, pack: ModelPack, thinking: bool) -> TextRules:
    params = request.params
    chat = request.kind == "chat"
    enforced = settings.repairs.cut_stop and not any(params.get(name) for name in _KEEPS_STOP_TEXT)
    return TextRules(
        settings,
        pack,
        chat,
        stops=request.stops if enforced else (),
        cuts_next_turn=chat and enforced,
        tools=request.offered_tools() if chat else {},
        forced_call=isinstance(params.get("tool_choice"), dict),
        constrained=request.constrained,
        starts_in_reasoning=thinking and pack.reasoning.opened_by_template,
        streamed=request.stream,
        n=request.n,
        echoed=request.prompts if not chat and params.get("echo") else (),
    )
