"""The two error types: `ApiError` goes to a client, and `UsageError` goes to the operator."""

import logging
import traceback
from enum import Enum, auto
from typing import Any, Literal, Self

from samestream.core.log import log

Party = Literal["client", "backend", "proxy"]

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# Retrying the same request would fail in the same way.
_PERMANENT = (
    *("internal_error", "degenerate_output", "event_too_large", "answer_too_large"),
    *("invalid_tool_arguments", "backend_redirect", "backend_paused"),
)
# The same backend would refuse again, or it has taken too long already.
_NEED_ANOTHER_BACKEND = ("queue_full", "quota_exceeded", "first_output_timeout", "backend_paused")


class Retry(Enum):
    """The kind of retry that may succeed. `upstream/attempts.py` decides whether to retry."""

    now = auto()  # on the same replica, with a new connection
    after_waking = auto()  # on the same replica, once its model has started
    after_backoff = auto()  # on any replica, or on another backend
    other_backend = auto()
    never = auto()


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
        fault: Party | None = None,
        retry: Retry | None = None,
    ) -> None:
        """`fault` and `retry` follow from the status and the code, unless they are given."""
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = retry_after
        # 501 means that the client asked for something that the server does not offer.
        self.fault: Party = fault or ("backend" if status == 429 or (status >= 500 and status != 501) else "client")
        self.retry = retry or self.usual_retry()
        self.partial: dict[str, Any] | None = None  # the part of the answer received before the failure

    @property
    def permanent(self) -> bool:
        """Whether a retry by the client would also fail."""
        return (
            self.code in _PERMANENT or self.status == 501 or (self.status < 500 and self.status not in (408, 409, 429))
        )

    def usual_retry(self) -> Retry:
        if self.code in _NEED_ANOTHER_BACKEND:
            return Retry.other_backend
        return Retry.after_backoff if self.status in (429, 500, 502, 503, 504) and not self.permanent else Retry.never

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


def unavailable(message: str, code: str) -> ApiError:
    """The proxy itself cannot serve the request at the moment."""
    return ApiError(503, message, code, retry_after="1", fault="proxy")


def as_api_error(error: Exception) -> ApiError:
    """Logs any other exception as a proxy bug and converts it to a 500, so that no client is left waiting."""
    if isinstance(error, ApiError):
        return error
    log(logging.ERROR, "internal error", exception="".join(traceback.format_exception(error)))
    return ApiError(500, "samestream failed on this request; its log says why", "internal_error", fault="proxy")


class UsageError(Exception):
    """A wrong flag, configuration or file. The command prints it and exits with status 2."""
