"""The request fields that a response echoes. The published schema requires all of them."""

from samestream.apis.body import Fields
from samestream.core.jsonio import Object, listed

_DEFAULTS: Object = {
    **dict.fromkeys(("instructions", "previous_response_id", "max_output_tokens", "max_tool_calls", "reasoning")),
    **dict.fromkeys(("safety_identifier", "prompt_cache_key")),
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "metadata": {},
    "parallel_tool_calls": True,
    "store": True,
    "tool_choice": "auto",
    "tools": [],
    "text": {},
}
_FIXED: Object = {"truncation": "disabled", "background": False, "service_tier": "default"}
_FUNCTION = dict.fromkeys(("description", "parameters", "strict"))


def echoed(body: Object) -> Object:
    fields: Object = _DEFAULTS | Fields(body).only(*_DEFAULTS) | _FIXED
    fields["tools"] = [
        _FUNCTION | one if one.get("type") == "function" else one for one in listed(fields["tools"], dict)
    ]
    wanted = fields["text"].get("format") or {"type": "text"}
    if wanted.get("type") == "json_schema":
        wanted = {"description": None, "strict": False} | wanted
    fields["text"] = fields["text"] | {"format": wanted}
    if fields["reasoning"] is not None:
        fields["reasoning"] = {"effort": None, "summary": None} | fields["reasoning"]
    return fields
