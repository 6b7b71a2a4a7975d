"""What goes into each of an app's inputs."""

from dataclasses import dataclass, field
from typing import Any

from samestream.config.packs import Common, DialectPack
from samestream.core.errors import ApiError, bad_request
from samestream.core.jsonio import Object
from samestream.core.pictures import inline_bytes, url_of
from samestream.core.request import Request
from samestream.dialects.dialect import only_prompt
from samestream.dialects.gradio.app import TEXT_BOXES, Link, Slot, plain

CONVERSATION = ("message", "history", "system", "image", "images")
_NUMBERS = ("slider", "number", "radio", "dropdown")


def unsupported(problem: str) -> ApiError:
    return ApiError(400, problem, "unsupported_input", param="messages")


@dataclass
class Turn:
    role: str
    text: str
    # Each becomes Gradio's FileData in place, once `pictures` have been uploaded.
    files: list[Object] = field(default_factory=list)
    pictures: list[tuple[str, bytes]] = field(default_factory=list)


def turns_of(request: Request) -> list[Turn]:
    if request.kind != "chat":
        return [Turn("user", only_prompt(request, "a Gradio app"))]
    turns = [_turn(message, f"messages[{at}]") for at, message in enumerate(request.params["messages"])]
    if [turn.role for turn in turns if turn.role != "system"][-1:] != ["user"]:
        raise unsupported("a Gradio app can only answer a chat that ends with a user's message")
    return turns


def _turn(message: Object, where: str) -> Turn:
    role, content = message["role"].replace("developer", "system"), message.get("content") or ""
    if role not in ("system", "user", "assistant"):
        raise unsupported(f"a Gradio app's history has no place for the role of {where}")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    turn = Turn(role, "\n".join(str(part.get("text", "")) for part in parts if part.get("type") == "text"))
    if message.get("tool_calls"):
        raise unsupported(f"a Gradio app's history has no place for the tool calls of {where}")
    for url in (url_of(part) or "" for part in parts if part.get("type") != "text"):
        try:
            data = inline_bytes(url)
        except ValueError:
            raise bad_request(f"an image in {where} is not valid base64", where) from None
        if data is None or role != "user":
            raise unsupported(f"besides text, a Gradio app takes only a user's inline images, unlike {where}")
        turn.pictures.append((plain(url[:30].partition(";")[0].rpartition("/")[2]) or "png", data))
        turn.files.append({"meta": {"_type": "gradio.FileData"}})
    return turn


def history_for(turns: list[Turn], slot: Slot, major: int) -> list[Any]:
    """In the shape that this chatbot holds."""
    if major >= 6:
        return [
            {
                "role": turn.role,
                "content": [
                    *({"type": "file", "file": file} for file in turn.files),
                    {"type": "text", "text": turn.text},
                ],
            }
            for turn in turns
        ]
    items = [(turn.role, one) for turn in turns for one in (*({"file": file} for file in turn.files), turn.text)]
    if slot.props.get("type") == "messages":
        return [{"role": role, "content": content} for role, content in items]
    pairs: list[list[Any]] = []
    for role, content in items:
        if role == "assistant" and pairs and pairs[-1][1] is None:
            pairs[-1][1] = content
        else:
            pairs.append([content, None] if role == "user" else [None, content])
    return pairs


def assign_roles(chain: list[Link], pack: DialectPack) -> None:
    """Maps the inputs that have no mapping yet, by their names, labels and kinds."""
    known = {spelling: name for name, spellings in pack.inputs.items() for spelling in map(plain, [name, *spellings])}
    taken = {value for link in chain for value in link.mapped.values() if isinstance(value, str)}
    # An app that keeps a state may use its chatbot only for show, and would ignore history that is put there.
    stateless = all(slot.kind != "state" for link in chain for slot in link.endpoint.inputs)
    filled: set[int] = set()
    for link in chain:
        for at, slot in enumerate(link.endpoint.inputs):
            role = known.get(plain(slot.name)) or known.get(plain(slot.label))
            fits = slot.kind == "textbox" if role == "system" else slot.kind in (*_NUMBERS, "checkbox")
            if not (role and fits):
                kinds = {"chatbot": "history" if stateless else None, "image": "image"}
                role = "message" if slot.kind in TEXT_BOXES else kinds.get(slot.kind)
            if role and at not in link.mapped and slot.component not in filled and f"${role}" not in taken:
                link.mapped[at] = f"${role}"
                taken.add(f"${role}")
            if at in link.mapped:
                filled.add(slot.component)
        filled.update(slot.component for slot in link.endpoint.outputs)


class Knobs:
    """A request's sampler values, as near as an app's sliders allow."""

    def __init__(self, request: Request, slots: dict[str, Slot], common: Common) -> None:
        self.values: Object = {}
        self.injected: Object = {}
        self._slots = slots
        params, managed = request.params, request.sampling != "untouched"
        wanted = {name: params[name] for name in slots if name in params}
        for name, slot in slots.items() if managed else ():
            if name not in params and name not in request.dropped:
                neutral = slot.props.get("maximum") if name == "max_tokens" else (common.neutral.get(name) or [None])[0]
                wanted[name] = (not request.greedy) if name == "do_sample" else neutral
        if "top_k" in wanted and wanted["top_k"] is not None and wanted["top_k"] <= 0:
            wanted["top_k"] = 0 if self._within("top_k", 0) == 0 else slots["top_k"].props.get("maximum")
        greedy = request.greedy and self._make_greedy(wanted, params)
        self.values = {name: self._within(name, value) for name, value in wanted.items() if value is not None}
        added = request.assumed | request.ruled
        self.injected = {name: value for name, value in self.values.items() if name not in params or name in added}
        met = {name for name, value in self.values.items() if value == wanted[name]} | (
            {"temperature", "seed"} if greedy else set()
        )
        idle = {
            "messages",
            "prompt",
            "stop",
            *common.bookkeeping,
            *(["seed"] if request.greedy and "seed" in added else []),
        }
        self.ignored = [
            request.spelling.get(name, name)
            for name, value in params.items()
            if name not in met and name not in idle and not common.is_neutral(name, value)
        ]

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
