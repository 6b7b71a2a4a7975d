"""The list of a past response's input items."""

from collections.abc import Mapping

from samestream.core.errors import bad_request
from samestream.core.jsonio import Object, listed

_LONGEST_PAGE = 100


def _item(item: Object, new_id: str) -> Object:
    item = {"type": "message", "status": "completed"} | item | {"id": item.get("id") or new_id}
    if item["type"] == "message" and type(text := item.get("content")) is str:
        said = {"type": "output_text", "annotations": []} if item.get("role") == "assistant" else {"type": "input_text"}
        item["content"] = [said | {"text": text}]
    return item


def input_items(exchange_id: str, request: Object, query: Mapping[str, str]) -> Object:
    given = request.get("input")
    items = [{"role": "user", "content": given}] if type(given) is str else listed(given, dict)
    items = [_item(item, f"in_{exchange_id}_{at}") for at, item in enumerate(items)]
    order = query.get("order", "desc")
    limit = query.get("limit", "20")
    after = query.get("after")
    if order not in ("asc", "desc"):
        raise bad_request("`order` must be `asc` or `desc`", "order")
    if limit not in map(str, range(1, _LONGEST_PAGE + 1)):
        raise bad_request(f"`limit` must be a whole number from 1 to {_LONGEST_PAGE}", "limit")
    items = items if order == "asc" else items[::-1]
    ids = [item["id"] for item in items]
    if after and after not in ids:
        raise bad_request("`after` is not the id of one of these items", "after")
    rest = items[ids.index(after) + 1 :] if after else items
    page = rest[: int(limit)]
    ends = {"first_id": page[0]["id"] if page else None, "last_id": page[-1]["id"] if page else None}
    return {"object": "list", "data": page, "has_more": len(rest) > len(page)} | ends
