"""Parses a request's body, in any client protocol."""

from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_request
from samestream.core.jsonio import Object


def read_body(data: bytes, max_depth: int) -> Object:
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


def _too_deep(limit: int) -> ApiError:
    return ApiError(400, f"the request is nested more deeply than limits.json_depth ({limit})", "json_too_deep")
