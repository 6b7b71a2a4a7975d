"""What goes into each of an app's inputs."""

from dataclasses import dataclass, field
from typing import Any

from samestream.config.dialect_pack import DialectPack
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


def variable_in(mapped: Any) -> str | None:
    """`name` for `$name`. Any other value in a mapping is a constant."""
    return mapped[1:] if isinstance(mapped, str) and mapped.startswith("$") else None


@dataclass
class ChatTurn:
    role: str
    text: str
    # Each becomes Gradio's FileData in place, once `pictures` have been uploaded.
    files: list[Object] = field(default_factory=list)
    pictures: list[tuple[str, bytes]] = field(default_factory=list)


def turns_of(request: Request) -> list[ChatTurn]:
    if request.kind != "chat":
        return [ChatTurn("user", only_prompt(request, "a Gradio app"))]
    turns = [_turn(message, f"messages[{at}]") for at, message in enumerate(request.params["messages"])]
    if [turn.role for turn in turns if turn.role != "system"][-1:] != ["user"]:
        raise unsupported("a Gradio app can only answer a chat that ends with a user's message")
    return turns


def _turn(message: Object, where: str) -> ChatTurn:
    role = message["role"].replace("developer", "system")
    content = message.get("content") or ""
    if role not in ("system", "user", "assistant"):
        raise unsupported(f"a Gradio app's history has no place for the role of {where}")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    turn = ChatTurn(role, "\n".join(str(part.get("text", "")) for part in parts if part.get("type") == "text"))
    if message.get("tool_calls"):
        raise unsupported(f"a Gradio app's history has no place for the tool calls of {where}")
    for url in (url_of(part) or "" for part in parts if part.get("type") != "text"):
        try:
            data = inline_bytes(url)
        except ValueError:
            raise bad_request(f"an image in {where} is not valid base64", where) from None
        if data is None or role != "user":
            raise unsupported(f"{where}: a Gradio app takes only text, and inline images in user messages")
        turn.pictures.append((plain(url[:30].partition(";")[0].rpartition("/")[2]) or "png", data))
        turn.files.append({"meta": {"_type": "gradio.FileData"}})
    return turn


def history_for(turns: list[ChatTurn], slot: Slot, major: int) -> list[Any]:
    """The history in the format that this chatbot component uses."""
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
    # An app that keeps a state may use its chatbot only for display, and would ignore history that is put there.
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
