"""A model's entry in /v1/models."""

import time
from collections.abc import Iterable, Mapping

from samestream.core.jsonio import Object
from samestream.core.listing import context_of

# Some clients choose their class by `model_type` and `model_ability`, and fail without them.
_DEFAULTS = {"created": 0, "owned_by": "samestream", "model_type": "LLM", "model_ability": ["generate", "chat"]}


def model_entry(name: str, known: Object) -> Object:
    entry = _DEFAULTS | {key: value for key, value in known.items() if value is not None or key not in _DEFAULTS}
    return entry | {"id": name, "object": "model"}


def language_models(entries: Iterable[Object]) -> list[str]:
    return [entry["id"] for entry in entries if entry.get("model_type") in (None, "LLM")]


def for_client(entry: Object, headers: Mapping[str, str]) -> Object:
    """Adds Anthropic's fields for clients that send the `anthropic-version` header."""
    if "anthropic-version" not in headers:
        return entry
    created = entry["created"] if type(entry["created"]) is int and 0 <= entry["created"] < 2**32 else 0
    own = {"display_name": entry["id"], "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(created))}
    limits = {"max_input_tokens": context_of(entry), "max_tokens": None, "capabilities": None}
    return entry | {"type": "model"} | own | limits


def listing(entries: list[Object], headers: Mapping[str, str]) -> Object:
    whole: Object = {"object": "list", "data": [for_client(entry, headers) for entry in entries]}
    if "anthropic-version" in headers:
        ids = [entry["id"] for entry in entries] or [None]
        whole |= {"has_more": False, "first_id": ids[0], "last_id": ids[-1]}
    return whole
