"""How two requests differ, as their backends got them."""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple

from samestream.config.packs import Packs
from samestream.core.jsonio import Object, dumps, listed
from samestream.core.pictures import url_of
from samestream.core.record import Record
from samestream.core.request import function_name
from samestream.diff.fields import Difference, common_start, differences
from samestream.diff.pictures import picture_at

_INPUTS = ("model", "messages", "prompt", "stream", "stream_options")
_SHORTEST_CUT = 100  # characters; a smaller difference in length counts as an edit, not as truncation


class Finding(NamedTuple):
    kind: str
    where: str
    a: str
    b: str


def _finding(kind: str, where: str, a: Any, b: Any) -> Finding:
    return Finding(kind, where, *Difference(where, a, b).sides())


def parameters(record: Record, packs: Packs) -> Object:
    """What was asked for, under canonical names, so that dialects' spellings do not count as differences."""
    common = packs.common
    managed = record.sampling != "untouched"
    injected = {name.rpartition(".")[2]: value for name, value in record.injected.items()}  # such as `options.seed`
    assumed = {name: injected.get(name) for name in ("temperature", "seed", "top_p", "top_k") if managed}
    layers = (
        assumed,
        {name: value for name, value in (record.translated or {}).items() if value is not None},
        record.ruled,
    )
    named = {common.aliases.get(name, name): value for layer in layers for name, value in layer.items()}
    if isinstance(named.get("stop"), str):
        named["stop"] = [named["stop"]]
    return {
        name: value
        for name, value in named.items()
        if not (
            value is None
            or name in _INPUTS
            or name in common.bookkeeping
            or (managed and common.is_neutral(name, value))
        )
    }


def compare_requests(a: Record, b: Record, packs: Packs) -> list[Finding]:
    found = [*_inputs(a, b), *_parameters(a, b, packs)]
    for kind, one, other in (
        ("route", *((a.path, b.path) if a.kind != b.kind else (None, None))),
        ("model", model_asked(a), model_asked(b)),
        ("answered_by", *_answerers(a, b)),
        ("sampling", a.sampling, b.sampling),
        ("text_rules", a.text_rules or None, b.text_rules or None),
        ("ignored", sorted(a.ignored) or None, sorted(b.ignored) or None),
        ("truncation", a.truncated, b.truncated),
        ("backend", _backend(a), _backend(b)),
        ("prompt_tokens", *((a.usage["prompt_tokens"], b.usage["prompt_tokens"]) if a.usage and b.usage else (0, 0))),
    ):
        if one != other:
            found.append(_finding(kind, kind.replace("_", " "), one, other))
    return found


def _answerers(a: Record, b: Record) -> tuple[str, str]:
    """Empty unless they say more than the names that were asked for."""
    names = (a.answered_by, b.answered_by)
    return names if all(names) and names != (model_asked(a), model_asked(b)) else ("", "")


def model_asked(record: Record) -> str:
    """The name that the backend got, which a rule, a fallback or a shadow rule may have chosen."""
    places = (record.sent, record.ruled, record.resolved)
    return str(next((place["model"] for place in places if place and place.get("model")), record.model))


def _backend(record: Record) -> str:
    return f"{record.backend} ({', '.join(filter(None, (record.dialect, record.revision)))})"


def _parameters(a: Record, b: Record, packs: Packs) -> Iterator[Finding]:
    one, other = (_with_tools_by_name(dict(sorted(parameters(record, packs).items()))) for record in (a, b))
    for difference in differences(one, other):
        name = next((name for name in one | other if _is_within(difference.path, name)), "")
        if not name:  # the order of the parameters
            continue
        sides = ((a, one), (b, other))
        # An explicit neutral value equals an absent value, because the proxy fills in neutral values.
        if not all(
            packs.common.is_neutral(name, own[name]) if name in own else record.sampling != "untouched"
            for record, own in sides
        ):
            yield Finding("parameter", difference.path, *difference.sides())


def _with_tools_by_name(params: Object) -> Object:
    """An inserted tool is then one difference, and does not shift all later ones."""
    tools = listed(params.get("tools"), dict)
    named = {function_name(tool): tool.get("function") for tool in tools}
    return params | {"tools": named} if tools and len(named) == len(tools) and all(named) else params


def _is_within(path: str, name: str) -> bool:
    return path == name or path.startswith((f"{name}.", f"{name}[", f"{name} ("))


def _inputs(a: Record, b: Record) -> Iterator[Finding]:
    one = a.translated or {}
    other = b.translated or {}
    if "messages" in one and "messages" in other:
        yield from _messages(_as_seen(a), _as_seen(b))
    elif "prompt" in one and "prompt" in other:
        prompts = (body["prompt"] for body in (one, other))
        yield from _texts(
            "prompt", *(prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt for prompt in prompts)
        )


def _as_seen(record: Record) -> list[Object]:
    """The client's messages, with pictures as an `images` rule left them, normalized for comparison."""
    messages = record.translated["messages"]
    sent = (record.sent or {}).get("messages") or []
    functions: Object = {}  # by the call's id, which is random
    seen = []
    for position, message in enumerate(messages):
        if len(sent) == len(messages) and isinstance(sent[position].get("content"), list):
            message = message | {"content": sent[position]["content"]}
        message = {key: value for key, value in sorted(message.items()) if value not in (None, [])}
        content = message.get("content", "")
        message["content"] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if "tool_call_id" in message:
            message["tool_call_id"] = functions.get(str(message["tool_call_id"]))
        if "tool_calls" in message:
            calls = message["tool_calls"]
            functions |= {str(one.get("id")): one.get("function") for one in calls}
            message["tool_calls"] = [one.get("function") for one in calls]
        seen.append(message)
    return seen


def _messages(a: list[Object], b: list[Object]) -> Iterator[Finding]:
    instructions = [[one for one in side if one["role"] in ("system", "developer")] for side in (a, b)]
    turns = [
        [(at, one) for at, one in enumerate(side) if one["role"] not in ("system", "developer")] for side in (a, b)
    ]
    yield from _texts("the system message", *("\n".join(map(text_of, side)) or None for side in instructions))
    keys_a, keys_b = ([dumps(message) for _, message in side] for side in turns)
    matcher = difflib.SequenceMatcher(None, keys_a, keys_b, autojunk=False)
    for change, start_a, end_a, start_b, end_b in matcher.get_opcodes():
        if change == "equal":
            continue
        one = turns[0][start_a:end_a]
        other = turns[1][start_b:end_b]
        shared = min(len(one), len(other))
        if start_a == start_b == 0 and len(one) != len(other):
            yield Finding("history", "earlier messages", *(str(max(len(side) - 1, 0)) for side in turns))
            one = one[len(one) - shared :]
            other = other[len(other) - shared :]
        for (position, message), (_, partner) in zip(one, other, strict=False):
            yield from _message(f"messages[{position}]", message, partner)
        if extra := one[shared:] or other[shared:]:
            yield _only_on_one_side(extra, in_a=len(one) > shared)


def _only_on_one_side(extra: list[tuple[int, Object]], in_a: bool) -> Finding:
    where = " to ".join(dict.fromkeys(f"messages[{position}]" for position, _ in (extra[0], extra[-1])))
    said = " … ".join(f"{message['role']}: {text_of(message)}" for _, message in extra)
    return _finding("message", where, *((said, None) if in_a else (None, said)))


def text_of(message: Object) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(str(part["text"]) for part in content if "text" in part)


def _message(where: str, a: Object, b: Object) -> Iterator[Finding]:
    kinds = [[str(part.get("type")) for part in message["content"]] for message in (a, b)]
    if kinds[0] != kinds[1] and sorted(kinds[0]) == sorted(kinds[1]):
        yield Finding("order", f"the order of parts in {where}", *(", ".join(side) for side in kinds))
    urls = [[url for part in message["content"] if (url := url_of(part)) is not None] for message in (a, b)]
    if len(urls[0]) != len(urls[1]):
        yield Finding("message", f"the number of images in {where}", *(str(len(side)) for side in urls))
    for one, other in zip(*urls, strict=False):
        if one != other:
            yield from _pictures(f"the image in {where}", one, other)
    yield from _texts(where, text_of(a), text_of(b))
    for difference in differences(_beside_text_and_pictures(a), _beside_text_and_pictures(b), where):
        if "order of keys" not in difference.path:
            yield Finding("message", difference.path, *difference.sides())


def _beside_text_and_pictures(message: Object) -> Object:
    """The fields of a message and its parts other than text and pictures, such as `detail` or audio."""
    parts = sorted(message["content"], key=lambda part: str(part.get("type")))
    return message | {"content": list(filter(None, map(_other_fields, parts)))}


def _other_fields(part: Object) -> Object:
    inner = part.get("image_url")
    fields = part | (inner if isinstance(inner, dict) else {})
    return {key: value for key, value in fields.items() if key not in ("type", "text", "image_url", "url")}


def _pictures(where: str, a: str, b: str) -> Iterator[Finding]:
    one = picture_at(a)
    other = picture_at(b)
    if one.name or other.name:
        kind = "image_different" if one.name and other.name else "image_path"
    elif one.digest == other.digest:
        return  # only the label differs, which servers ignore
    elif one.looks_like(other):
        kind = "image_reencoded" if one.size == other.size else "image_resized"
    else:
        kind = "image_different" if one.size and other.size else "image_bytes"
    yield Finding(kind, where, str(one), str(other))


def _texts(where: str, a: Any, b: Any) -> Iterator[Finding]:
    if a == b:
        return
    if isinstance(a, str) and isinstance(b, str) and abs(len(a) - len(b)) >= _SHORTEST_CUT:
        short, long = sorted((a, b), key=len)
        if short and common_start(short, long) + common_start(short[::-1], long[::-1]) >= len(short) - 1:
            yield Finding("prompt_cut", where, f"{len(a):,} characters", f"{len(b):,} characters")
            return
    yield _finding("message", where, a, b)


def prompt_keys(record: Record) -> tuple[bytes, bytes]:
    """Two keys for pairing exchanges: the whole input and, as a fallback, the last message's text."""
    request = record.translated or {}
    if "messages" not in request:
        return (dumps(request.get("prompt", request.get("input"))),) * 2
    messages = request["messages"]
    return dumps([(one.get("role"), one.get("content")) for one in messages]), dumps(text_of(messages[-1]))
