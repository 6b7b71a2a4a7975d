"""An answer as a Response, or as its events."""

import time

from samestream.apis.base import event_json, named_event
from samestream.apis.blocks import Block, BlockEncoder, Blocks
from samestream.apis.body import Fields
from samestream.apis.responses.echo import echoed
from samestream.apis.responses.history import item_id
from samestream.apis.responses.tools import Toolbox, custom_input
from samestream.core import paths
from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, TokenKind
from samestream.core.jsonio import MARK, Object, arguments_value, listed

_DONE = b"data: [DONE]\n\n"
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# A block's content part: its type, and the field that holds its text.
_PARTS = {"text": ("output_text", "text"), "reasoning": ("reasoning_text", "text"), "refusal": ("refusal", "refusal")}


def _usage(usage: Object) -> Object:
    def detail(group: str, name: str) -> int:
        count = details.get(name) if type(details := usage.get(group)) is dict else 0
        return count if type(count) is int else 0

    cached = detail("prompt_tokens_details", "cached_tokens")
    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": {"reasoning_tokens": detail("completion_tokens_details", "reasoning_tokens")},
        "total_tokens": usage["total_tokens"],
    }


def _logprobs(entries: list[Object]) -> list[Object]:
    """Unlike in chat completions, `bytes` cannot be null in Responses."""

    def plain(entry: Object) -> Object:
        token = str(entry.get("token", ""))
        return {"token": token, "logprob": entry.get("logprob"), "bytes": entry.get("bytes") or list(token.encode())}

    return [
        plain(one) | {"top_logprobs": [*map(plain, listed(one.get("top_logprobs"), dict))]}
        for one in listed(entries, dict)
    ]


def _part(block: Block, filled: bool) -> Object:
    kind, name = _PARTS[block.kind]
    part: Object = {"type": kind, name: block.text if filled else ""}
    if block.kind == "text":
        part |= {"annotations": [], "logprobs": _logprobs(block.logprobs) if filled else []}
    return part


class ResponsesEncoder(BlockEncoder):
    id_prefix = paths.ID_PREFIXES[paths.RESPONSES]

    def _prepare(self) -> None:
        super()._prepare()
        self._toolbox = Toolbox(Fields(self._body))
        self._echoed = echoed(self._body)
        self._number = -1  # of the last event
        self._logprobs_sent = 0

    def whole(self, choices: list[Delta], usage: Object | None) -> Object:
        return self._final(Blocks(choices).at_least_one(), choices[0].finish, usage)

    def end(self, ending: Ending) -> bytes:
        if ending.error:
            return self._advance(ended=True) + self.failure(ending.error, ending.usage)
        finish = ending.finishes[0].finish
        closing = self._close_all(whole=finish not in _INCOMPLETE)
        response = self._final(self._blocks.all, finish, ending.usage)
        return closing + self._event(f"response.{response['status']}", response=response) + _DONE

    def keep_alive(self) -> bytes:
        # An SSE comment does not reset Codex's idle timeout.
        return self._advance(ended=False) + self._event("response.in_progress", response=self._response("in_progress"))

    def failure(self, error: ApiError, usage: Object | None = None) -> bytes:
        """Sends `error` and `response.failed`, because the SDKs raise on the first and Codex shows only the second."""
        told = error.body() | {"code": error.code or "server_error"}
        flat = {name: told[name] for name in ("code", "message", "param")}
        code = "rate_limit_exceeded" if error.status == 429 else "server_error"
        cause = {"code": error.code if error.code == "context_length_exceeded" else code, "message": error.message}
        failed = self._final(self._blocks.all, None, usage) | {"status": "failed", "error": cause}
        return self._event("error", **flat, error=told) + self._event("response.failed", response=failed) + _DONE

    def _event(self, kind: str, **fields: object) -> bytes:
        self._number += 1
        return named_event(kind, {"sequence_number": self._number} | fields)

    def _marked_event(self, kind: TokenKind) -> bytes:
        if marked := super()._marked_event(kind):
            start = marked.partition(event_json(MARK))[0]
            self._numbered_start = start.replace(b'"sequence_number":%d' % self._number, b'"sequence_number":%d', 1)
            self._number -= 1  # the marked event is never sent
        return marked

    def _count_token(self, text: str) -> None:
        self._blocks.all[-1].parts.append(text)
        self._number += 1
        self._frame[0] = self._numbered_start % self._number

    def _response(self, status: str) -> Object:
        head = {"id": self.id_prefix + self._id, "object": "response", "created_at": self._created, "status": status}
        rest: Object = {
            "model": self._request.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        return head | {"completed_at": int(time.time()) if status == "completed" else None} | rest | self._echoed

    def _final(self, blocks: list[Block], finish: str | None, usage: Object | None) -> Object:
        whole = bool(finish) and finish not in _INCOMPLETE
        response = self._response("completed" if whole else "incomplete")
        for block in blocks:
            response["output"].append(self._item(block, whole if block is blocks[-1] else block.complete))
        if finish in _INCOMPLETE:
            response["incomplete_details"] = {"reason": _INCOMPLETE[finish]}
        return response | {"usage": _usage(usage) if usage else None}

    def _is_custom(self, block: Block) -> bool:
        return block.kind == "call" and self._toolbox.restore(block.call.name or "").custom

    def _is_search(self, block: Block) -> bool:
        return block.kind == "call" and self._toolbox.restore(block.call.name or "").search

    def _item_id(self, block: Block) -> str:
        if block.kind == "call":
            return item_id("ctc" if self._is_custom(block) else "fc", self._id, block.call.index or 0)
        return item_id("rs" if block.kind == "reasoning" else "msg", self._id, block.position)

    def _item(self, block: Block, whole: bool | None) -> Object:
        """The finished output item or, if `whole` is None, the item in its initial state."""
        filled = whole is not None
        item = {
            "id": self._item_id(block),
            "status": "completed" if whole else "incomplete" if filled else "in_progress",
        }
        if block.kind != "call":
            own = (
                {"type": "reasoning", "summary": []}
                if block.kind == "reasoning"
                else {"type": "message", "role": "assistant"}
            )
            return item | own | {"content": [_part(block, True)] if filled else []}
        tool = self._toolbox.restore(block.call.name or "")
        text = block.text if filled else ""
        named = {"call_id": block.call.id, "name": tool.name} | (
            {"namespace": tool.namespace} if tool.namespace else {}
        )
        if tool.search:
            search = {"type": "tool_search_call", "call_id": block.call.id, "execution": "client"}
            return item | search | {"arguments": arguments_value(text) or {}}
        if tool.custom:
            return item | named | {"type": "custom_tool_call", "input": custom_input(text)}
        return item | named | {"type": "function_call", "arguments": text}

    def _in_item(self, block: Block, kind: str, **fields: object) -> bytes:
        place = {"item_id": self._item_id(block), "output_index": block.position}
        return self._event(
            f"response.{kind}", **place, **({} if block.kind == "call" else {"content_index": 0}), **fields
        )

    def _start(self) -> bytes:
        response = self._response("in_progress")
        return b"".join(self._event(f"response.{kind}", response=response) for kind in ("created", "in_progress"))

    def _open(self, block: Block) -> bytes:
        self._logprobs_sent = 0
        added = self._event("response.output_item.added", output_index=block.position, item=self._item(block, None))
        if block.kind == "call":
            return added
        return added + self._in_item(block, "content_part.added", part=_part(block, False))

    def _grow(self, block: Block, text: str) -> bytes:
        if block.kind == "text":
            fresh = block.logprobs[self._logprobs_sent :]
            self._logprobs_sent = len(block.logprobs)
            return self._in_item(block, "output_text.delta", delta=text, logprobs=fresh and _logprobs(fresh))
        if self._is_custom(block) or self._is_search(block):
            return b""  # their JSON must be complete before it is parsed
        kind = "function_call_arguments" if block.kind == "call" else _PARTS[block.kind][0]
        return self._in_item(block, f"{kind}.delta", delta=text)

    def _close(self, block: Block, whole: bool) -> bytes:
        item = self._item(block, whole)
        if self._is_search(block):
            events = b""
        elif self._is_custom(block):
            events = self._in_item(block, "custom_tool_call_input.delta", delta=item["input"])
            events += self._in_item(block, "custom_tool_call_input.done", input=item["input"])
        elif block.kind == "call":
            events = self._in_item(
                block, "function_call_arguments.done", name=item["name"], arguments=item["arguments"]
            )
        else:
            part = item["content"][0]
            events = self._in_item(block, f"{part['type']}.done", **Fields(part).all_but("type", "annotations"))
            events += self._in_item(block, "content_part.done", part=part)
        return events + self._event("response.output_item.done", output_index=block.position, item=item)
