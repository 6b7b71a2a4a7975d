"""A model's entry in /v1/models."""

from samestream.core.jsonio import Object

# Some clients choose their class by `model_type` and `model_ability`, and fail without them.
_DEFAULTS = {"created": 0, "owned_by": "samestream", "model_type": "LLM", "model_ability": ["generate", "chat"]}


def model_entry(name: str, known: Object) -> Object:
    entry = _DEFAULTS | {key: value for key, value in known.items() if value is not None or key not in _DEFAULTS}
    return entry | {"id": name, "object": "model"}


def is_language_model(entry: Object) -> bool:
    return entry.get("model_type") in (None, "LLM")
