"""Reads the answers of servers that are more or less OpenAI-shaped."""

from typing import Any

from samestream.core import jsonio
from samestream.core.events import Call, Delta, merged
from samestream.core.jsonio import Object
from samestream.core.repair import Repair
from samestream.dialects.decoder import Decoder, unreadable
from samestream.dialects.errors import is_error

_MOST_CHOICES = 1024  # beyond those asked for
_NO_FINISH = ("null", "none", "None")


def _with_cached_tokens(usage: Object, timings: object) -> Object:
    """An older llama-server reports its cache only under `timings`."""
    if type(timings) is not dict or type(timings.get("cache_n")) is not int or usage.get("prompt_tokens_details"):
        return usage
    return usage | {"prompt_tokens_details": {"cached_tokens": timings["cache_n"]}}


class OpenAIDecoder(Decoder):
    plain_chunks = True
    _envelope: tuple[Any, ...] | None = None
    _spoke: frozenset[int] = frozenset()  # the choices that have had a non-empty delta

    def _event(self, value: Any, suspect: bool, deltas: list[Delta]) -> None:
        if type(value) is not dict:
            raise unreadable("an event", value)
        if (not value.get("choices") or value.get("object") == "error") and is_error(value):
            raise self._reported(value)
        take = value.pop
        envelope = (take("id", None), take("created", None), take("object", None), take("model", None))
        if envelope != self._envelope:
            self._check_envelope(envelope)
        choices = take("choices", None)
        usage = take("usage", None)
        error = take("error", None)
        if usage and type(usage) is dict:
            self._count(_with_cached_tokens(usage, value.get("timings")))
            if choices and self._streamed:
                self._repairs.add(Repair.move_usage)
        if value and value.get("system_fingerprint", "") is None:
            del value["system_fingerprint"]
        if not choices:
            self.spare = merged(self.spare, value)
            return
        if type(choices) is not list:
            raise unreadable("choices", choices)
        if self.spare:
            value = merged(self.spare, value)
            self.spare = None
        for position, choice in enumerate(choices):
            if type(choice) is not dict:
                raise unreadable("a choice", choice)
            error = choice.pop("error", None) or error
            delta = self._choice(choice, position, len(choices))
            delta.suspect = suspect
            delta.in_chunk = value or None
            deltas.append(delta)
        if error:
            raise self._reported({"error": error})

    def _check_envelope(self, envelope: tuple[Any, ...]) -> None:
        identity, created, kind, model = envelope
        chat = self._expected.chat
        right = (
            self._envelope is None
            and str(identity).startswith("chatcmpl-" if chat else "cmpl-")
            and type(created) is int
            and created < 10**11
            and kind
            == (("chat.completion.chunk" if self._streamed else "chat.completion") if chat else "text_completion")
            and model == self._expected.model
        )
        if not right:
            self._repairs.add(Repair.fix_envelope)
        self._envelope = envelope
        self._note_model(model)

    def _choice(self, choice: Object, position: int, count: int) -> Delta:
        take = choice.pop
        index = take("index", None)
        if index != 0 or type(index) is not int or (position and not self._streamed):
            index = self._index(index, position, count)
        delta = Delta(index)
        finish = take("finish_reason", None)
        logprobs = take("logprobs", None)
        if finish is not None:
            if not finish or finish in _NO_FINISH:
                self._repairs.add(Repair.map_finish_reason)
            else:
                delta.finish = str(finish.get("type") if type(finish) is dict else finish)
        if type(logprobs) is list and logprobs and type(logprobs[0]) is dict:
            logprobs = {"content": logprobs}
            self._repairs.add(Repair.fix_logprobs)
        if type(logprobs) is dict and any(logprobs.values()):
            delta.logprobs = logprobs

        first = index not in self._seen
        part = take("delta", None)
        message = take("message", None)
        text = take("text", None)
        if first:
            self._seen.add(index)
        if part is not None and not self._streamed and not delta.finish:
            self._needs_finish = True  # one chunk of a stream that broke off, not a whole answer
        # If a choice has had non-empty deltas, a `message` only repeats them.
        if type(part) is dict and index not in self._spoke and any(part[key] for key in part if key != "role"):
            self._spoke |= {index}
        whole = message is not None and index not in self._spoke
        part = message if whole else part or {}
        if type(part) is not dict:
            raise unreadable("a delta", part)
        blank = not part and not text
        role = part.pop("role", None)
        content = part.pop("content", None) or text
        if role != ("assistant" if first else None) and self._expected.chat:
            self._repairs.add(Repair.fix_role)
        if type(content) is str:
            delta.content = content
        elif content:
            self._content_parts(content, delta)
        if part:
            self._beyond_content(part, delta, whole)
        if choice:
            delta.in_choice = choice

        if self._streamed and (delta.finish or not delta.content):
            if delta.finish and delta.has_output:
                self._repairs.add(Repair.split_finish)
            elif not (first or delta.has_output or (delta.finish and blank)):
                self._repairs.add(Repair.drop_empty_delta)
        return delta

    def _index(self, index: Any, position: int, count: int) -> int:
        # If one choice was requested, any other index is wrong. Old TGI puts a token counter there.
        if type(index) is not int or index < 0 or (self._expected.choices == 1 and count == 1):
            self._repairs.add(Repair.fix_choice_index)
            return int(index) if self._expected.choices > 1 and index in map(str, range(128)) else position
        if not self._streamed and index in self._seen:  # a non-streaming answer never repeats a choice
            self._repairs.add(Repair.fix_choice_index)
            return max(self._seen) + 1
        if index >= self._expected.choices + _MOST_CHOICES:
            raise unreadable("a choice's index", index)
        return index

    def _content_parts(self, parts: Any, delta: Delta) -> None:
        self._repairs.add(Repair.join_content_parts)
        listed = parts if type(parts) is list else [parts]
        thoughts = [part for part in listed if type(part) is dict and part.get("type") == "thinking"]
        delta.reasoning = _text_of([thought.get("thinking") for thought in thoughts])
        delta.content = _text_of([part for part in listed if type(part) is not dict or part.get("type") != "thinking"])

    def _beyond_content(self, part: Object, delta: Delta, whole: bool) -> None:
        named = part.pop("reasoning_content", None)
        short = part.pop("reasoning", None)
        if named or short:
            delta.reasoning += _text_of(named or short)
            if short:
                delta.reasoning_fields = ("reasoning_content", "reasoning")
            if not named:
                self._repairs.add(Repair.rename_reasoning)
        calls = part.pop("tool_calls", None)
        legacy = part.pop("function_call", None)
        if calls:
            if legacy or type(calls) is not list:
                self._repairs.add(Repair.fix_call_shape)
            delta.calls = [self._call(call, whole) for call in (calls if type(calls) is list else [calls]) if call]
            if sum(bool(call.name) for call in delta.calls) > 1:  # equal calls in the same chunk are distinct calls
                for call in delta.calls:
                    call.whole |= bool(call.name) and _is_object(call.arguments)
        elif legacy:
            delta.calls = [self._call({"index": 0, "type": "function", "function": legacy}, whole)]
            delta.calls[0].legacy = True
        if part.get("annotations", ()) is None:  # may be absent, but not null
            del part["annotations"]
        delta.in_delta = part or None

    def _call(self, call: Any, whole: bool) -> Call:
        function = (call.pop("function", None) or call) if type(call) is dict else None
        if type(function) is not dict:
            raise unreadable("a tool call", call)
        index = call.pop("index", None)
        identity = call.pop("id", None)
        kind = call.pop("type", None)
        name = function.pop("name", None)
        arguments = function.pop("arguments", None)
        if arguments is not None and type(arguments) is not str:
            arguments = jsonio.dumps(arguments).decode()
            self._repairs.add(Repair.fix_call_shape)
        if name and kind != "function":
            self._repairs.add(Repair.fix_call_shape)
        return Call(
            index if type(index) is int else None,
            None if identity in (None, "") else str(identity),
            str(name) if name else None,
            arguments or "",
            whole,
            extra={key: value for key, value in call.items() if value is not None} or None,
        )


def _is_object(arguments: str) -> bool:
    try:
        return bool(jsonio.loads(arguments.encode(errors="replace"))) and arguments.lstrip().startswith("{")
    except ValueError:
        return False


def _text_of(value: Any) -> str:
    texts = [part.get("text") if type(part) is dict else part for part in (value if type(value) is list else [value])]
    if any(type(text) not in (str, list) for text in texts):
        raise unreadable("text", value)
    return "".join(text if type(text) is str else _text_of(text) for text in texts)
