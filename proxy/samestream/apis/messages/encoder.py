"""An answer as a Message, or as its events."""

from samestream.apis.base import named_event
from samestream.apis.blocks import Block, BlockEncoder, Blocks
from samestream.apis.messages.tool_input import INVALID, StreamedInput, whole_input
from samestream.core import paths
from samestream.core.errors import ApiError
from samestream.core.estimate import tokens_in, tokens_in_json
from samestream.core.events import Delta, Ending, TokenKind, usage_of
from samestream.core.jsonio import Object

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_TOKENS_A_PICTURE = 1000
_TOO_LONG = "prompt is too long"
_NEVER_KNOWN = dict.fromkeys(
    ("cache_creation", "inference_geo", "output_tokens_details", "server_tool_use", "service_tier")
)
_NO_DETAILS = {"stop_details": None, "container": None}
_CUT_SHORT = {"length": "max_tokens", "content_filter": "refusal"}
_TEXT_DELTA = ("text_delta", "text")
_DELTAS = {"reasoning": ("thinking_delta", "thinking"), "call": ("input_json_delta", "partial_json")}


def error_body(error: ApiError) -> Object:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    details = {"details": {"error_code": error.code}} if error.code else {}
    # Claude Code compacts its conversation when it reads these words.
    overflow = error.code == "context_length_exceeded" and not error.message.startswith(_TOO_LONG)
    message = f"{_TOO_LONG}: {error.message}" if overflow else error.message
    body = {"type": "error", "error": {"type": kind, "message": message} | details}
    return body | {"partial": error.partial} if error.partial else body


def _usage(usage: Object | None) -> Object:
    """The protocol's `input_tokens` leaves out the cached ones."""
    counts = usage or {}
    prompt = counts.get("prompt_tokens", 0)
    details = counts.get("prompt_tokens_details")
    cached = details.get("cached_tokens") if type(details) is dict else None
    cached = cached if type(cached) is int and 0 <= cached <= prompt else None
    totals = {"input_tokens": prompt - (cached or 0), "output_tokens": counts.get("completion_tokens", 0)}
    cache = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": None if cached is None else 0}
    return totals | cache | _NEVER_KNOWN


def _content(block: Block, text: str, arguments: Object | None) -> Object:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    if block.kind == "call" and arguments is not None:
        call = {"id": block.call.id, "name": block.call.name, "input": arguments, "caller": {"type": "direct"}}
        return {"type": "tool_use"} | call
    # A truncated call also becomes text, because a client might run a `tool_use` block with an empty input.
    return {"type": "text", "text": text, "citations": None}


class MessagesEncoder(BlockEncoder):
    id_prefix = paths.ID_PREFIXES[paths.MESSAGES]

    def _prepare(self) -> None:
        super()._prepare()
        self._input = StreamedInput()  # of the open block
        self._cut_short = False

    def whole(self, choices: list[Delta], usage: Object | None) -> Object:
        blocks = Blocks(choices)
        last = blocks.at_least_one()[-1]
        content = []
        for block in blocks.at_least_one():
            arguments = whole_input(block.text) if block.kind == "call" else None
            is_cut = block is last and choices[0].finish in (None, *_CUT_SHORT) and INVALID in (arguments or ())
            content.append(_content(block, block.text, None if is_cut else arguments))
        return self._message(content, self._counted(usage, blocks)) | self._stop(choices[0], blocks)

    def end(self, ending: Ending) -> bytes:
        self._cut_short = bool(ending.error) or ending.finishes[0].finish in _CUT_SHORT
        if ending.error:
            events = self._advance(ended=True)
            if self._blocks.calls and (last := self._blocks.all[-1]).kind == "call":
                events += self._delta_event(last, self._input.end(last.text, cut_short=True))
            return events + self.failure(ending.error)
        stop = self._stop(ending.finishes[0], self._blocks)
        usage = _usage(self._counted(ending.usage, self._blocks))
        closing = named_event("message_delta", {"delta": stop | _NO_DETAILS, "usage": usage})
        return self._close_all(whole=True) + closing + named_event("message_stop", {})

    def failure(self, error: ApiError) -> bytes:
        return named_event("error", error_body(error))

    def keep_alive(self) -> bytes:
        return self._advance(ended=False) + named_event("ping", {})

    def _counted(self, usage: Object | None, blocks: Blocks) -> Object:
        """The protocol cannot say that a count is unknown, and an agent that gets zeros never compacts."""
        if usage and usage["prompt_tokens"]:
            return usage
        written = tokens_in("".join(block.text for block in blocks.all))
        read = tokens_in_json([self._request.input, self._request.params.get("tools")], _TOKENS_A_PICTURE)
        return usage_of(read, (usage or {}).get("completion_tokens") or written)

    def _message(self, content: list[Object], usage: Object | None) -> Object:
        head = {"id": self.id_prefix + self._id, "type": "message", "role": "assistant", "model": self._request.model}
        return (
            head
            | _NO_DETAILS
            | {"content": content, "stop_reason": None, "stop_sequence": None, "usage": _usage(usage)}
        )

    def _stop(self, last: Delta, blocks: Blocks) -> Object:
        kinds = {block.kind for block in blocks.all}
        if not last.finish or last.finish in _CUT_SHORT:
            reason = _CUT_SHORT.get(last.finish or "")
        elif "call" in kinds:
            reason = "tool_use"
        elif last.stop in self._request.stops:  # the client would not recognize a stop that a rule added
            return {"stop_reason": "stop_sequence", "stop_sequence": last.stop}
        else:
            reason = "refusal" if "refusal" in kinds else "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}

    def _start(self) -> bytes:
        return named_event("message_start", {"message": self._message([], None)})

    def _marked_event(self, kind: TokenKind) -> bytes:
        return b"" if kind.channel == "arguments" else super()._marked_event(kind)  # `StreamedInput` has to see them

    def _open(self, block: Block) -> bytes:
        self._input = StreamedInput()
        return named_event("content_block_start", {"index": block.position, "content_block": _content(block, "", {})})

    def _grow(self, block: Block, text: str) -> bytes:
        return self._delta_event(block, self._input.feed(text) if block.kind == "call" else text)

    def _delta_event(self, block: Block, text: str) -> bytes:
        if not text:
            return b""
        kind, name = _DELTAS.get(block.kind, _TEXT_DELTA)
        return named_event("content_block_delta", {"index": block.position, "delta": {"type": kind, name: text}})

    def _close(self, block: Block, whole: bool) -> bytes:
        is_cut = self._cut_short and block is self._blocks.all[-1]
        rest = self._input.end(block.text, is_cut) if block.kind == "call" else ""
        return self._delta_event(block, rest) + named_event("content_block_stop", {"index": block.position})
