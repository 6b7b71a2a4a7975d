import json

import pytest

from samestream.dialects.errors import read_error, read_http_error
from tests.support.offline import PACKS

TOO_LONG = (400, "context_length_exceeded")


@pytest.mark.parametrize(
    ("status", "body", "message", "meaning"),
    [
        (422, {"error": "Input validation error: `inputs` must have less than 9 tokens"}, "Input val", TOO_LONG),
        (400, {"message": "The input (9 tokens) is longer than the model's context length (8)"}, "The input", TOO_LONG),
        (500, {"detail": "Requested tokens (9) exceed context window of 8"}, "Requested", TOO_LONG),
        (400, {"detail": "Model not found in the model list, uid: x"}, "Model not", (404, "model_not_found")),
        (404, {"detail": "Not Found"}, "Not Found", (404, None)),
        (424, {"error": "CUDA out of memory", "error_type": "generation"}, "CUDA", (424, None)),
        (
            422,
            {"detail": [{"loc": ["body", "n"], "msg": "too big", "input": "secret"}]},
            "body.n: too big",
            (422, None),
        ),
        (429, {"error": {"message": "Slow down", "code": "rate_limit"}}, "Slow down", (429, "rate_limit")),
        (503, "<html>Starting</html>", "<html>Starting", (503, None)),
        (500, "", "the backend reported an error (HTTP 500)", (500, None)),
        (307, "", "the backend answered with a redirect", (502, "backend_redirect")),
    ],
)
def test_http_errors(status, body, message, meaning):
    error = read_http_error(status, (body if isinstance(body, str) else json.dumps(body)).encode(), PACKS.common)
    assert error.message.startswith(message) and (error.status, error.code) == meaning


@pytest.mark.parametrize(
    ("event", "status"),
    [
        ({"error": {"message": "Model is overloaded", "http_status_code": 422}}, 429),
        ({"error": {"message": "Bad grammar", "http_status_code": 422}}, 422),
        ({"error": {"message": "Loading", "code": "503"}}, 503),
        ({"error": {"message": "Odd", "code": 200}}, 502),
        ({"error": "Broken"}, 502),
    ],
)
def test_the_status_of_an_error_hidden_in_a_stream(event, status):
    assert read_error(event, PACKS.common).status == status
