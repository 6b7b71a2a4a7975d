"""Renames and converts a request's parameters for one server, according to its pack."""

from dataclasses import dataclass, field
from typing import Any

from samestream.config.dialect_pack import DialectPack, Parameter
from samestream.config.packs import Common
from samestream.core import jsonio
from samestream.core.errors import bad_request
from samestream.core.jsonio import Object
from samestream.core.request import Request

_UNLISTED = Parameter()


@dataclass(slots=True)
class WireParameters:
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


def wire_parameters(request: Request, pack: DialectPack, common: Common, prompt_size: int) -> WireParameters:
    wire = WireParameters()
    params = dict(request.params)
    settled = set(request.decided.dropped)  # parameters that get no default
    for name in pack.nests:
        if name in params:
            wire.body[name] = own = _nested_settings(name, params.pop(name))
            settled |= {common.aliases.get(key, key) for key in own}
    accepted = pack.accepts_only.get(request.kind)
    neutral = []
    for name, value in params.items():
        spec = pack.parameters.get(name, _UNLISTED)
        assumed = name in request.decided.assumed
        is_neutral = name in common.neutral and common.is_neutral(name, value)
        if (assumed and (spec is _UNLISTED or name in settled)) or (spec.omit_when_greedy and request.greedy):
            continue
        if is_neutral and spec.neutral is not None:
            neutral.append(name)  # two parameters may share a field, and a real value beats a neutral value
            continue
        added = assumed or name in request.decided.ruled
        if spec is _UNLISTED:
            own_name = request.decided.spelling.get(name, name)
            if sent := accepted is None or own_name in accepted:
                wire.body[own_name] = value
                if added:
                    wire.injected[own_name] = value
        else:
            names = [name] if spec.send_as is None else spec.send_as
            sent = sum(wire.put(one, _in_range(value, spec), added) for one in names) > 0
        if (name in pack.ignores or not sent) and not is_neutral and not (assumed and request.greedy):
            wire.ignored.append(request.decided.spelling.get(name, name))

    managed = request.decided.sampling != "untouched"
    settled.update(params)
    for name, spec in pack.parameters.items():
        short = not spec.neutral_below or prompt_size < spec.neutral_below
        wanted = name in neutral or (managed and short and name not in settled)
        if wanted and spec.neutral not in (None, "omit") and not (spec.omit_when_greedy and request.greedy):
            for one in [name] if spec.send_as is None else spec.send_as:
                wire.put(
                    one,
                    spec.neutral,
                    name not in params or name in request.decided.ruled or name in request.decided.assumed,
                )
    if managed and not request.greedy:
        for name, value in pack.when_sampling.items():
            wire.put(name, value, True)
    if managed and pack.chat_max_tokens and request.kind == "chat" and "max_tokens" not in settled:
        wire.put("max_tokens", pack.chat_max_tokens, True)
    for name in pack.json_strings:
        if name in wire.body:
            wire.body[name] = jsonio.dumps(wire.body[name]).decode()
    return wire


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


_NESTING = 2  # each level makes the expression four times as long


def _any_object(depth: int) -> str:
    """A regular expression for a JSON object, whose values hold lists and objects down to this depth."""
    string = r'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
    scalar = value = rf"{string}|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false|null"

    def several(item: str) -> str:
        return f" ?({item}(, ?{item})*)? ?"

    for _ in range(depth + 1):
        whole = r"\{" + several(f"{string}: ?({value})") + r"\}"
        value = rf"{scalar}|{whole}|\[{several(f'({value})')}\]"
    return whole


def shape_response_format(wanted: Object, style: str) -> Any:
    described = wanted.get("json_schema")
    if wanted.get("type") == "text":
        return None
    if wanted.get("type") == "json_schema" and isinstance(described, dict):
        schema = described.get("schema", {"type": "object"})
    elif wanted == {"type": "json_object"} and style == "value":
        schema = {"type": "object"}
    else:
        return wanted
    if style == "value" and schema == {"type": "object"}:
        # TGI refuses a schema without `properties`, and with empty ones the model can write only `{}`.
        return {"type": "regex", "value": _any_object(_NESTING)}
    return {"type": "json", "value": schema} if style == "value" else {"type": "json_object", "schema": schema}
