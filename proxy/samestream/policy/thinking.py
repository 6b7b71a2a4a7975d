"""The many ways in which clients turn thinking on or off."""

from samestream.config.packs import Reasoning
from samestream.core.jsonio import Object
from samestream.core.request import Request

TOP_LEVEL_SWITCHES = ("enable_thinking", "thinking", "think")
_FIELDS = {*TOP_LEVEL_SWITCHES, "chat_template_kwargs", "extra_body", "reasoning", "reasoning_effort"}


def _object(value: object) -> Object:
    return value if type(value) is dict else {}


def thinking_wanted(params: Object, switch: str, stated: bool | None = None) -> bool | None:
    """None if the client did not say. The model's own `switch` wins over other names, and those over `stated`."""
    if _FIELDS.isdisjoint(params):
        return stated
    extra = _object(params.get("extra_body"))
    for place in (params.get("chat_template_kwargs"), params, extra.get("chat_template_kwargs"), extra):
        for name in (switch, *TOP_LEVEL_SWITCHES):
            if type(value := _object(place).get(name)) is bool:
                return value
            if kind := _object(value).get("type"):
                return bool(kind != "disabled")
    if stated is not None:
        return stated
    reasoning = _object(params.get("reasoning"))
    if type(enabled := reasoning.get("enabled")) is bool:
        return enabled
    effort = params.get("reasoning_effort") or reasoning.get("effort")
    return bool(effort != "none") if effort else None


def thinks(params: Object, reasoning: Reasoning, stated: bool | None) -> bool:
    """As far as the model's pack knows."""
    if not (reasoning.thinks or reasoning.opened_by_template):
        return False
    wanted = thinking_wanted(params, reasoning.switch, stated) if reasoning.switch else None
    return reasoning.on_by_default if wanted is None else wanted


def without_thinking(request: Request, reasoning: Reasoning) -> Request:
    """The request with every way to ask for thinking turned off."""
    changes: Object = dict.fromkeys((*TOP_LEVEL_SWITCHES, "reasoning_effort"))
    if type(options := request.params.get("chat_template_kwargs")) is dict:
        switches = {"enable_thinking", "thinking", reasoning.switch} & options.keys()
        changes["chat_template_kwargs"] = options | dict.fromkeys(switches, False)
    return request.with_params(changes)._replace(thinking=False)
