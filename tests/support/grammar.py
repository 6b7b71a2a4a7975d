"""A strict client: gathers an answer, and asserts the stream grammar on the way."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

FINISHES = {"stop", "length", "tool_calls", "content_filter", "function_call"}


@dataclass
class Choice:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    finish_reason: str | None = None
    ids: list = field(default_factory=list, compare=False)

    @property
    def tool_calls(self):
        return [{"name": name, "arguments": json.loads(arguments)} for name, arguments in self.calls]


@dataclass
class Answer:
    choices: dict = field(default_factory=lambda: defaultdict(Choice))
    usage: dict | None = None
    error: dict | None = None

    def __getattr__(self, name):
        return getattr(self.choices.get(0, Choice()), name)


def strict(data):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    value = json.loads(data.decode(), parse_constant=refuse)
    json.dumps(value, ensure_ascii=False).encode()  # raises on a lone surrogate
    return value


def _error(body):
    error = body["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["message"] and isinstance(error["code"], str | None)
    return error


def _add(state, choice, part):
    state.content += part.get("content") or ""
    state.reasoning += part.get("reasoning_content") or ""
    if logprobs := choice["logprobs"]:
        entries = logprobs.get("content") if isinstance(logprobs.get("content"), list) else []
        tokens = logprobs.get("tokens") or [entry.get("token") for entry in entries if isinstance(entry, dict)]
        state.logprobs += tokens if isinstance(tokens, list) else []
    indexes = [call["index"] for call in part.get("tool_calls", ()) if "index" in call]
    assert len(indexes) == len(set(indexes))
    for position, call in enumerate(part.get("tool_calls", ())):
        index, function = call.get("index", position), call["function"]
        assert isinstance(function["arguments"], str)
        if index == len(state.calls):
            assert call["id"] and call["id"] not in state.ids and call["type"] == "function"
            state.ids.append(call["id"])
            state.calls.append((function["name"], function["arguments"]))
        else:
            assert "id" not in call and "name" not in function
            assert function["arguments"] or call.keys() - {"index", "function"}  # unknown fields pass through
            state.calls[index] = (state.calls[index][0], state.calls[index][1] + function["arguments"])
    state.finish_reason = choice["finish_reason"]
    assert state.finish_reason in {None, *FINISHES}


def _envelope(body, request, kind):
    chat = "messages" in request
    assert body["id"].startswith("chatcmpl-" if chat else "cmpl-") and type(body["created"]) is int
    assert (body["object"], body["model"]) == (kind if chat else "text_completion", request["model"])
    return body["id"], body["created"]


def read_stream(data, request):
    *events, rest = data.split(b"\n\n")
    assert rest == b"" and b"\r" not in data
    events = [event for event in events if not event.startswith(b":")]
    assert all(event.startswith(b"data: ") and len(event.decode().splitlines()) == 1 for event in events)
    *chunks, last = (event[6:] for event in events)
    answer, envelopes = Answer(), set()
    for chunk in map(strict, chunks):
        assert answer.usage is None
        envelopes.add(_envelope(chunk, request, "chat.completion.chunk"))
        answer.usage = chunk.get("usage")
        assert bool(answer.usage) != bool(chunk["choices"])
        for choice in chunk["choices"]:
            first, state = choice["index"] not in answer.choices, answer.choices[choice["index"]]
            assert state.finish_reason is None
            if "messages" in request:
                delta = choice["delta"]
                assert delta.get("role") == ("assistant" if first else None)
            else:
                delta = {"content": choice["text"]} if choice["text"] else {}
            assert delta == {} if choice["finish_reason"] else any(delta.values()) or choice["logprobs"]
            _add(state, choice, delta)
    assert len(envelopes) <= 1
    assert not answer.usage or request["stream_options"]["include_usage"]
    if last != b"[DONE]":
        answer.error = _error(strict(last))
    assert all(bool(state.finish_reason) != bool(answer.error) for state in answer.choices.values())
    return answer


def read_answer(status, data, request):
    if status != 200:
        body = strict(data)
        assert body["detail"] == body["error"]["message"]
        return Answer(error=_error(body))
    if request.get("stream"):
        return read_stream(data, request)
    body = strict(data)
    _envelope(body, request, "chat.completion")
    answer = Answer(usage=body.get("usage"))
    for choice in body["choices"]:
        part = choice["message"] if "messages" in request else {"content": choice["text"]}
        assert choice["finish_reason"] and ("messages" not in request or {"role", "content", "refusal"} <= part.keys())
        _add(answer.choices[choice["index"]], choice, part)
    return answer
