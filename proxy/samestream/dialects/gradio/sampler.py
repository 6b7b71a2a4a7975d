"""Maps a request's sampler values to the nearest values that an app's sliders allow."""

from typing import Any

from samestream.config.packs import Common
from samestream.core.jsonio import Object
from samestream.core.request import Request
from samestream.dialects.gradio.app import Slot


class SamplerInputs:
    def __init__(self, request: Request, slots: dict[str, Slot], common: Common) -> None:
        self._slots = slots
        wanted = self._wanted(request, common)
        params = request.params
        added = request.decided.assumed | request.decided.ruled
        made_greedy = request.greedy and self._make_greedy(wanted, params)
        self.values = {name: self._within(name, value) for name, value in wanted.items() if value is not None}
        self.injected = {name: value for name, value in self.values.items() if name not in params or name in added}
        honoured = {name for name, value in self.values.items() if value == wanted[name]}
        honoured.update(("messages", "prompt", "stop"), common.bookkeeping)
        if made_greedy:
            honoured.update(("temperature", "seed"))
        elif request.greedy and "seed" in added:
            honoured.add("seed")
        self.ignored = [
            request.decided.spelling.get(name, name)
            for name, value in params.items()
            if name not in honoured and not common.is_neutral(name, value)
        ]

    def _wanted(self, request: Request, common: Common) -> Object:
        """The request's values and, unless sampling is left untouched, neutral values for the other inputs."""
        params = request.params
        slots = self._slots
        wanted = {name: params[name] for name in slots if name in params}
        for name, slot in slots.items() if request.decided.sampling != "untouched" else ():
            if name not in params and name not in request.decided.dropped:
                neutral = slot.props.get("maximum") if name == "max_tokens" else (common.neutral.get(name) or [None])[0]
                wanted[name] = (not request.greedy) if name == "do_sample" else neutral
        if wanted.get("top_k") is not None and wanted["top_k"] <= 0:
            wanted["top_k"] = 0 if self._within("top_k", 0) == 0 else slots["top_k"].props.get("maximum")
        return wanted

    def _make_greedy(self, wanted: Object, params: Object) -> bool:
        """Most temperature sliders stop at 0.1, and a lower value is an error."""
        if wanted.get("do_sample") is False or ("temperature" in wanted and self._within("temperature", 0) == 0):
            return True
        if "top_k" in self._slots and self._within("top_k", 1) == 1:
            wanted["top_k"] = 1
            return True
        if "top_p" in self._slots and "top_p" not in params:
            wanted["top_p"] = self._within("top_p", 0.01)  # nearly greedy
        return False

    def _within(self, name: str, value: Any) -> Any:
        slot = self._slots[name]
        if type(value) not in (int, float):
            return value
        if choices := [one[-1] if isinstance(one, list) else one for one in slot.props.get("choices") or ()]:
            return next((one for one in choices if str(one) == f"{value:g}"), slot.props.get("value"))
        for bound, pick in (("minimum", max), ("maximum", min)):
            if slot.props.get(bound) is not None:
                value = pick(value, slot.props[bound])
        return value
