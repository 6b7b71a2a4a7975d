"""Resumes an answer whose stream broke, by continuing its text or else by repeating the request."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.record import Raw
from samestream.core.request import Request
from samestream.dialects.dialect import Dialect
from samestream.policy.plan import Plan
from samestream.stream.overlap import DIVERGED
from samestream.upstream.backend import Backend
from samestream.upstream.rendering import Renderer
from samestream.upstream.tokenizer import RemoteTokenizer

# These parameters make the answer depend on where generation began. A grammar does too, because it would restart.
_NEED_THE_START = ("echo", "suffix", "min_tokens", "best_of", "add_generation_prompt", "continue_final_message")
_GRAMMARS = ("grammar", "json_schema", "regex", "ebnf", "structured_outputs", "guided_")


@dataclass(frozen=True)
class Continuation:
    request: Request
    characters: int  # how much of the answer the new prompt holds
    tokens: int


def _may_continue(plan: Plan) -> bool:
    request, params = plan.request, plan.request.params
    if request.n > 1 or request.constrained or (request.stops and not plan.text.stops):
        return False
    if any(name in _NEED_THE_START or name.startswith(_GRAMMARS) for name in params):
        return False
    if request.kind == "chat":
        free = params.get("tool_choice", "auto") in ("auto", "none") and not plan.text.starts_in_reasoning
        return free and params["messages"][-1]["role"] != "assistant"
    # Without `max_tokens`, the server's default limit would start counting again at the continuation.
    return isinstance(params["prompt"], str) and "max_tokens" in params


async def continuation_of(
    plan: Plan, text: str, chunks: int, backend: Backend, dialect: Dialect, client: Mapping[str, str]
) -> Continuation | None:
    """Returns None if the answer cannot be continued exactly.

    `chunks` estimates the token count if the backend cannot tokenize.
    """
    # Trailing white space is left for the model to write again: templates trim it, and a space belongs to the next
    # token.
    request, given, used = plan.request, text.rstrip(), chunks
    if (fields := dialect.pack.continues.get(request.kind)) is None or not given or not _may_continue(plan):
        return None
    # Another model might write the continuation.
    if any(replica.verified is False for replica in backend.pool.replicas):
        return None
    params = request.params | fields
    if request.kind == "chat":
        params["messages"] = [*params["messages"], {"role": "assistant", "content": given}]
    else:
        params["prompt"] += given
    if request.kind == "chat" and dialect.pack.render:
        # A template may add a thinking block to the turn, and a server's flag may close the turn.
        render = Renderer(backend, dialect, client, request.model).render
        try:
            if (before := await render(request.params)) is None or await render(params) != before + given:
                return None
        except ApiError:
            return None
    with contextlib.suppress(ApiError, TimeoutError):
        tokenizer = RemoteTokenizer(backend, dialect, client, request.model, "resuming")
        async with asyncio.timeout(backend.timeouts.connect):
            used = len(await tokenizer.encode(given)) - len(await tokenizer.encode(""))
    if params.get("max_tokens", -1) >= 0:
        params["max_tokens"] -= used
        if params["max_tokens"] <= 0:
            return None
    return Continuation(replace(request, params=params, memo={}), len(given), used)


class Resumption:
    """The history of the attempts at one answer, starting with the first attempt that broke."""

    def __init__(self, error: ApiError) -> None:
        self.attempts: list[Object] = []
        self.raws: list[Raw] = []  # of the broken attempts at the current request
        self.continuation: Continuation | None = None  # of the current attempt
        self.may_continue = True
        self.continued = False  # some of the answer came from a continuation
        self.result = ""  # empty until there has been another attempt
        self._error = error

    def note(self, replica: str, seconds: float, error: ApiError | None) -> None:
        """Records an attempt that has ended."""
        way = "first" if not self.attempts else "continue" if self.continuation else "repeat"
        failure = {"error": error.code or str(error.status)} if error else {}
        self.attempts.append({"replica": replica, "way": way, "ended": round(seconds, 6)} | failure)
        if not error:
            self.result = "continued" if self.continued else "repeated"

    def failure(self, last: ApiError) -> ApiError:
        """The client gets the error that it would have got without further attempts."""
        if last is not self._error:
            self.result = "diverged" if last.code == DIVERGED else "failed"
            self._error.message += f"; it could not be resumed: {last.message}"
        return self._error
