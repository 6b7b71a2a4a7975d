"""The two error types: `ApiError` goes to a client, and `UsageError` goes to the operator."""

import logging
import traceback
from typing import Any, Final, Literal, Self

from samestream.core.log import log

Party = Literal["client", "backend", "proxy"]

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# Retrying the same request would fail in the same way.
_PERMANENT = (
    *("internal_error", "degenerate_output", "event_too_large", "answer_too_large"),
    *("invalid_output", "backend_redirect", "backend_paused", "resume_diverged"),
)
# The same backend would stay as busy or as slow, but another one may answer.
_ONLY_ELSEWHERE = ("queue_full", "quota_exceeded", "first_output_timeout")
_CANCELLED = 499


class ApiError(Exception):
    """A failure that reaches the client, as an HTTP status or as an error event. Nothing changes it afterwards."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        *,
        param: str | None = None,
        retry_after: str | None = None,
        fault: Party | None = None,
        partial: dict[str, Any] | None = None,
    ) -> None:
        """`fault` follows from the status, unless it is given. `partial` is the answer up to the failure."""
        super().__init__(message)
        self.status: Final = status
        self.message: Final = message
        self.code: Final = code
        self.param: Final = param
        self.retry_after: Final = retry_after
        # 501 means that the client asked for something that the server does not offer.
        self.fault: Final[Party] = fault or (
            "backend" if status == 429 or (status >= 500 and status != 501) else "client"
        )
        self.partial: Final = partial

    def replace(self, **changes: Any) -> "ApiError":
        return ApiError(**vars(self) | changes)

    @property
    def cancelled(self) -> bool:
        return self.status == _CANCELLED and self.code == "cancelled"

    @property
    def permanent(self) -> bool:
        """Whether a retry by the client would also fail."""
        if self.code in _PERMANENT or self.status == 501:
            return True
        return self.status < 500 and self.status not in (408, 409, 429)

    @property
    def transient(self) -> bool:
        """Whether another attempt on the same backend may succeed."""
        if self.permanent or self.code in (*_ONLY_ELSEWHERE, "memory_full"):
            return False
        return self.status in (429, 500, 502, 503, 504)

    @property
    def local(self) -> bool:
        """Whether the failure is this backend's own, so that another backend may succeed."""
        return self.transient or self.code in (*_ONLY_ELSEWHERE, "backend_paused")

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"message": self.message, "type": kind, "param": self.param, "code": self.code}

    def to_json(self) -> dict[str, Any]:
        return {"status": self.status, **self.body()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(int(stored["status"]), stored["message"], stored.get("code"), param=stored.get("param"))


def cancellation() -> ApiError:
    """The client has left, so this error is recorded and never sent."""
    return ApiError(_CANCELLED, "the client left before the answer had ended", "cancelled")


def bad_request(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, message, "invalid_request", param=param)


def bad_answer(message: str) -> ApiError:
    return ApiError(502, message, "bad_backend_answer")


def unavailable(message: str, code: str) -> ApiError:
    """The proxy itself cannot serve the request at the moment."""
    return ApiError(503, message, code, retry_after="1", fault="proxy")


def as_api_error(error: BaseException) -> ApiError:
    """The error for whatever ended a request. An unexpected exception is logged as a bug, and becomes a 500."""
    if isinstance(error, ApiError):
        return error.with_traceback(None)  # a traceback would keep the request in memory
    if isinstance(error, ConnectionError) or not isinstance(error, Exception):
        return cancellation()
    log(logging.ERROR, "internal error", exception="".join(traceback.format_exception(error)))
    return ApiError(500, "samestream failed on this request; its log says why", "internal_error", fault="proxy")


class UsageError(Exception):
    """A wrong flag, configuration or file. The command prints it and exits with status 2."""
