"""Renames and converts a request's parameters for one server, according to its pack."""

from dataclasses import dataclass, field
from typing import Any

from samestream.config.packs import Common, DialectPack, Parameter
from samestream.core import jsonio
from samestream.core.errors import bad_request
from samestream.core.jsonio import Object
from samestream.core.request import Request

_UNLISTED = Parameter()


@dataclass(slots=True)
class Spelled:
    body: Object = field(default_factory=dict)
    injected: Object = field(default_factory=dict)  # values that the proxy added, under the backend's names
    ignored: list[str] = field(default_factory=list)

    def put(self, name: str, value: Any, injected: bool) -> bool:
        """Sets a field, which may be nested (`outer.inner`), unless it already has a value."""
        outer, _, key = name.rpartition(".")
        target = self.body.setdefault(outer, {}) if outer else self.body
        if key in target:
            return False
        target[key] = value
        if injected:
            self.injected[name] = value
        return True


def spell(request: Request, pack: DialectPack, common: Common, prompt_size: int) -> Spelled:
    spelled = Spelled()
    params = dict(request.params)
    settled = set(request.dropped)  # parameters that get no default
    for name in pack.nests:
        if name in params:
            spelled.body[name] = own = _nested_settings(name, params.pop(name))
            settled |= {common.aliases.get(key, key) for key in own}
    accepted = pack.accepts_only.get(request.kind)
    neutral = []
    for name, value in params.items():
        spec = pack.parameters.get(name, _UNLISTED)
        assumed = name in request.assumed
        is_neutral = name in common.neutral and common.is_neutral(name, value)
        if (assumed and (spec is _UNLISTED or name in settled)) or (spec.omit_when_greedy and request.greedy):
            continue
        if is_neutral and spec.neutral is not None:
            neutral.append(name)  # two parameters may share a field, and a real value beats a neutral value
            continue
        added = assumed or name in request.ruled
        if spec is _UNLISTED:
            own_name = request.spelling.get(name, name)
            if sent := accepted is None or own_name in accepted:
                spelled.body[own_name] = value
                if added:
                    spelled.injected[own_name] = value
        else:
            names = [name] if spec.send_as is None else spec.send_as
            sent = sum(spelled.put(one, _in_range(value, spec), added) for one in names) > 0
        if (name in pack.ignores or not sent) and not is_neutral and not (assumed and request.greedy):
            spelled.ignored.append(request.spelling.get(name, name))

    managed = request.sampling != "untouched"
    settled.update(params)
    for name, spec in pack.parameters.items():
        short = not spec.neutral_below or prompt_size < spec.neutral_below
        wanted = name in neutral or (managed and short and name not in settled)
        if wanted and spec.neutral not in (None, "omit") and not (spec.omit_when_greedy and request.greedy):
            for one in [name] if spec.send_as is None else spec.send_as:
                spelled.put(one, spec.neutral, name not in params or name in request.ruled or name in request.assumed)
    if managed and not request.greedy:
        for name, value in pack.when_sampling.items():
            spelled.put(name, value, True)
    if managed and pack.chat_max_tokens and request.kind == "chat" and "max_tokens" not in settled:
        spelled.put("max_tokens", pack.chat_max_tokens, True)
    for name in pack.json_strings:
        if name in spelled.body:
            spelled.body[name] = jsonio.dumps(spelled.body[name]).decode()
    return spelled


def _in_range(value: Any, spec: Parameter) -> Any:
    if type(value) not in (int, float):
        return value
    if spec.add:
        value = round(value + spec.add, 9)
    return value if spec.min is None else max(value, spec.min)


def _nested_settings(name: str, own: Any) -> Object:
    try:
        own = jsonio.loads(own.encode()) if isinstance(own, str) else own
    except ValueError:
        own = None
    if not isinstance(own, dict):
        raise bad_request(f"`{name}` must be a JSON object", name)
    return dict(own)
