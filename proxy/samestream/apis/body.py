"""Parses a request's body, in any client protocol."""

from samestream.config.schema import Limits
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_request
from samestream.core.jsonio import Object


def read_body(data: bytes, limits: Limits) -> Object:
    _check_counts(data, limits)
    max_depth = limits.json_depth
    try:
        try:
            body = jsonio.loads(data, "nothing")
        except ValueError:
            body = jsonio.loads(data, "text")
            if not jsonio.nests_deeper(body, max_depth, data):
                # JavaScript clients can split an emoji's surrogate pair. `dumps` replaces the lone surrogates.
                body = jsonio.loads(jsonio.dumps(body))
    except ValueError as error:
        if "deep" not in str(error):
            raise bad_request(f"the request body is not valid JSON: {error}") from None
        raise _too_deep(max_depth) from None
    if jsonio.nests_deeper(body, max_depth, data):
        raise _too_deep(max_depth)
    if type(body) is not dict:
        raise bad_request("the request body must be a JSON object")
    return body


def _check_counts(data: bytes, limits: Limits) -> None:
    """Runs before parsing, because millions of tiny values cost far more time and memory than their bytes."""
    if len(data) <= 2 * min(limits.json_objects, limits.json_values):  # each takes at least two bytes
        return
    objects, values = jsonio.count_items(data, limits.json_values)
    if objects > limits.json_objects:
        if jsonio.starts_deeper(data, limits.json_depth):
            raise _too_deep(limits.json_depth)
        problem = f"objects and lists than limits.json_objects ({limits.json_objects:,})"
    elif values > limits.json_values:
        problem = f"values than limits.json_values ({limits.json_values:,})"
    else:
        return
    raise ApiError(413, f"the request has more {problem}", "request_too_large")


def _too_deep(limit: int) -> ApiError:
    return ApiError(400, f"the request is nested more deeply than limits.json_depth ({limit})", "json_too_deep")
