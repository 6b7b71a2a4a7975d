"""OpenAI's chat and legacy completions."""

from abc import abstractmethod

from samestream.apis.base import Api, Encoder, event_json
from samestream.core import paths
from samestream.core.errors import ApiError, bad_request
from samestream.core.events import Call, Delta, Ending, TokenKind, merged
from samestream.core.jsonio import MARK, Object
from samestream.core.request import INPUT, Kind, Request
from samestream.core.validation import check_messages, check_parameters


def parse(body: Object, kind: Kind, thinking: bool | None = None, reports_stop: bool = False) -> Request:
    input_name = INPUT[kind]
    params = (
        {name: value for name, value in body.items() if value is not None} if None in body.values() else body.copy()
    )
    model = params.pop("model", None)
    if type(model) is not str or not model:
        raise bad_request("`model` must be a string that names a model", "model")
    if input_name not in params:
        raise bad_request(f"`{input_name}` is required", input_name)
    check_parameters(params)
    if kind == "chat":
        check_messages(params["messages"])
    stream = params.pop("stream", False)
    include_usage = bool(params.pop("stream_options", {}).get("include_usage"))
    return Request(kind, model, params, stream, include_usage, reports_stop, thinking)


def error_body(error: ApiError) -> Object:
    body = {"error": error.body(), "detail": error.message}  # Xinference's client reads only `detail`
    return body | {"partial": error.partial} if error.partial else body


def event(value: Object) -> bytes:
    return b"data: %b\n\n" % event_json(value)


class _Chunks(Encoder):
    chunk_object: str
    whole_object: str

    def _prepare(self) -> None:
        self._envelope: Object = {
            "id": self.id_prefix + self._id,
            "object": self.chunk_object,
            "created": self._created,
            "model": self._request.model,
        }

    @abstractmethod
    def _whole_choice(self, choice: Delta) -> Object: ...

    def _marked_event(self, kind: TokenKind) -> bytes:
        return self._delta(kind.delta(MARK))

    def failure(self, error: ApiError) -> bytes:
        return event({"error": error.body()})

    def end(self, ending: Ending) -> bytes:
        if ending.error:
            return self.failure(ending.error)
        closing = b"".join(map(self._delta, ending.finishes))
        if ending.usage and self._request.include_usage:
            unknown = ending.finishes[-1].in_chunk or {}
            closing += event(self._envelope | {"choices": [], "usage": ending.usage} | unknown)
        return closing + b"data: [DONE]\n\n"

    def keep_alive(self) -> bytes:
        return b": keep-alive\n"  # after a blank line, older Go clients would parse an event with no data

    def whole(self, choices: list[Delta], usage: Object | None) -> Object:
        answer = self._envelope | {"object": self.whole_object, "choices": list(map(self._whole_choice, choices))}
        if usage:
            answer["usage"] = usage
        for choice in choices:
            if choice.in_chunk:
                merged(answer, choice.in_chunk)
        return answer

    @staticmethod
    def _choice(delta: Delta, key: str, payload: object) -> Object:
        choice = {"index": delta.index, key: payload, "logprobs": delta.logprobs, "finish_reason": delta.finish}
        return choice | delta.in_choice if delta.in_choice else choice

    def _chunk(self, delta: Delta, key: str, payload: object) -> bytes:
        chunk = {**self._envelope, "choices": [self._choice(delta, key, payload)]}
        if self._request.include_usage:
            chunk["usage"] = None
        return event(chunk | delta.in_chunk if delta.in_chunk else chunk)


class ChatEncoder(_Chunks):
    id_prefix = paths.ID_PREFIXES[paths.CHAT]
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def _prepare(self) -> None:
        super()._prepare()
        self._begun: set[int] = set()

    def _delta(self, delta: Delta) -> bytes:
        chunk = self._chunk(delta, "delta", _fields(delta, streamed=True))
        if delta.index in self._begun:
            return chunk
        self._begun.add(delta.index)
        role = {"role": "assistant", "content": None if delta.calls and not delta.content else ""}
        return self._chunk(Delta(delta.index), "delta", role) + chunk

    def _whole_choice(self, choice: Delta) -> Object:
        message = assistant_message(choice)
        message.setdefault("refusal", None)
        return self._choice(choice, "message", message)


def assistant_message(choice: Delta) -> Object:
    """A gathered choice as a turn of a chat."""
    return {"role": "assistant", "content": None if choice.calls else ""} | _fields(choice, streamed=False)


def _fields(delta: Delta, streamed: bool) -> Object:
    fields: Object = {"content": delta.content} if delta.content else {}
    if delta.reasoning:
        fields.update(dict.fromkeys(delta.reasoning_fields, delta.reasoning))
    if delta.calls:
        if delta.calls[0].legacy and len(delta.calls) == 1:
            fields["function_call"] = _function(delta.calls[0])
        else:
            fields["tool_calls"] = [_tool_call(call, streamed) for call in delta.calls]
    return fields | delta.in_delta if delta.in_delta else fields


def _function(call: Call) -> Object:
    return {"name": call.name, "arguments": call.arguments} if call.name else {"arguments": call.arguments}


def _tool_call(call: Call, streamed: bool) -> Object:
    fields: Object = {"index": call.index} if streamed else {}
    if call.name:
        fields |= {"id": call.id, "type": "function"}
    return fields | {"function": _function(call)} | (call.extra or {})


class CompletionEncoder(_Chunks):
    id_prefix = paths.ID_PREFIXES[paths.COMPLETIONS]
    chunk_object = "text_completion"
    whole_object = "text_completion"

    def _delta(self, delta: Delta) -> bytes:
        return self._chunk(delta, "text", delta.content)

    def _whole_choice(self, choice: Delta) -> Object:
        return self._choice(choice, "text", choice.content)


CHAT = Api(paths.CHAT, "chat", ChatEncoder, error_body)
COMPLETIONS = Api(paths.COMPLETIONS, "completion", CompletionEncoder, error_body)
# The protocols in which the journal keeps every answer, whichever protocol the client spoke.
BY_KIND = {api.kind: api for api in (CHAT, COMPLETIONS)}
