"""The two kinds of failure: one that a client is told about, and one that the operator must mend."""

import logging
import traceback
from typing import Any, Self

from samestream.core.log import log

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# Failures on our side or the backend's that the same request would meet again.
_LASTING = (
    *("internal_error", "degenerate_output", "event_too_large", "answer_too_large"),
    *("invalid_tool_arguments", "backend_redirect", "backend_paused"),
)


class ApiError(Exception):
    """A failure that reaches the client, as an HTTP status or as an error event."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        *,
        param: str | None = None,
        retry_after: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = retry_after
        self.partial: dict[str, Any] | None = None  # the answer as far as it came

    @property
    def lasting(self) -> bool:
        """Whether sending the same request to the same backend again is in vain."""
        return self.code in _LASTING or (self.status not in (408, 409, 429) and self.status < 500) or self.status == 501

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"message": self.message, "type": kind, "param": self.param, "code": self.code}

    def to_json(self) -> dict[str, Any]:
        return {"status": self.status, **self.body()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(int(stored["status"]), stored["message"], stored.get("code"), param=stored.get("param"))


def bad_request(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, message, "invalid_request", param=param)


def bad_answer(message: str) -> ApiError:
    return ApiError(502, message, "bad_backend_answer")


def internal_error() -> ApiError:
    """Logs the exception being handled. A fault of ours must end its exchange, not leave the client waiting."""
    log(logging.ERROR, "internal error", exception=traceback.format_exc())
    return ApiError(500, "samestream failed on this request; its log says why", "internal_error")


class UsageError(Exception):
    """A wrong flag, configuration or file. The command prints it and exits with status 2."""
