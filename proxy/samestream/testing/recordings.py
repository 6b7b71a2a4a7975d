"""A test's recording file. docs/reference/formats.md defines it."""

import array
import base64
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from samestream.apis import openai
from samestream.config.packs import Common
from samestream.core import jsonio
from samestream.core.attempt import Raw
from samestream.core.errors import ApiError, UsageError
from samestream.core.events import Delta, usage_of
from samestream.core.files import numbered_lines
from samestream.core.jsonio import Object, listed
from samestream.core.record import Record
from samestream.core.text import json_text, one_line
from samestream.exchange.model_list import MODELS
from samestream.exchange.routes.responses import PAST_RESPONSE
from samestream.journal.storage.migrations import THINKING_MARKER
from samestream.policy.fingerprint import masked
from samestream.policy.plan import Policy
from samestream.policy.rulebook import Rulebook
from samestream.stream.recorded import recorded_answer

FORMAT = 1
_OF_MESSAGE = ("content", "reasoning_content", "reasoning", "refusal", "tool_calls", "function_call")
_OF_MODEL = ("id", "owned_by", "max_model_len", "context_length", "model_type", "model_ability")
_OF_USAGE = ("prompt_tokens", "completion_tokens", "total_tokens")
_DETAILS = ("prompt_tokens_details", "completion_tokens_details")
_SHORTEST_RANDOM_ID = 9
_WORD = re.compile(r"\s*\S{1,12}|\s+")


def _only(fields: Object, *names: str) -> Object:
    return {name: fields[name] for name in names if fields.get(name) is not None}


# Writing.


def save_recordings(file: Path, records: list[Record], rulebook: Rulebook, common: Common) -> None:
    """Writes the file, unless its meaning is unchanged.

    Raises UsageError if the backend failed instead of answering.
    """
    lines = _with_plain_ids([_line(record) for record in records if _is_answered(record)])
    try:
        if _alike(*(_meanings(one, rulebook, common) for one in (lines, [line for _, line in _read_lines(file)]))):
            return None
    except (UsageError, TypeError, AttributeError, KeyError, ValueError):
        pass  # a damaged file is replaced
    if not lines:
        return file.unlink(missing_ok=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".new")
    draft.write_bytes("".join(f"{json_text(line)}\n" for line in lines).encode())
    draft.replace(file)
    return None


def _is_answered(record: Record) -> bool:
    is_deletion = record.path.startswith(PAST_RESPONSE)
    return bool(record.response or record.raw or record.error or record.outcome == "cancelled") and not is_deletion


def _line(record: Record) -> Object:
    if record.error and (record.error["status"] >= 500 or record.error["status"] in (401, 403, 429)):
        raise UsageError(f"the backend failed with {record.error['status']}: {one_line(record.error['message'])}")
    line: Object = {"format": FORMAT, "path": openai.BY_KIND[record.kind].path if record.is_generation else record.path}
    if request := record.translated if record.is_generation or record.resolved else record.sent:
        # A recording serves a request whether that is streamed or not.
        line["request"] = {name: value for name, value in request.items() if name not in ("stream", "stream_options")}
    if record.is_generation and record.thinking is not None:
        line["thinking"] = record.thinking
    if record.error:
        return line | {"error": _only(record.error, "status", "message", "code", "param")}
    if record.outcome == "cancelled" and not (
        record.deltas and record.translated.get("stream")
    ):  # the client saw no output
        return line | {"cancelled": True}
    if record.path == MODELS:
        return line | {"response": {"data": [_only(entry, *_OF_MODEL) for entry in record.response["data"]]}}
    if record.is_generation:
        return line | {"response": _response(record)} | ({"cancelled": True} if record.outcome == "cancelled" else {})
    try:
        answer = jsonio.loads(b"".join(record.raw.pieces)) if record.raw and record.raw.complete else record.response
    except ValueError:
        raise UsageError(f"the answer of {record.path} is not JSON, so it cannot be recorded") from None
    if isinstance(answer, dict):
        answer = {name: value for name, value in answer.items() if name not in ("id", "created")}
    return line | {"response": answer}


def _response(record: Record) -> Object:
    stops = {delta.index: delta.stop for delta in record.deltas or () if delta.finish}
    choices = []
    for index, choice in enumerate(record.response["choices"]):
        message = {"message": _only(choice["message"], *_OF_MESSAGE)} if "message" in choice else {}
        choices.append(
            message | _only(choice | {"stop": stops.get(index)}, "text", "finish_reason", "stop", "logprobs")
        )
    return {"choices": choices} | ({"usage": _only(record.usage, *_OF_USAGE, *_DETAILS)} if record.usage else {})


def _with_plain_ids(lines: list[Object]) -> list[Object]:
    """A copy in which tool calls have the ids call_1, call_2 and so on."""
    ids: dict[str, str] = {}
    generated: list[str] = []  # a test may also quote these in its text, and they change from run to run
    lines = jsonio.loads(jsonio.dumps(lines))
    for line in lines:
        asked = listed(line.get("request", {}).get("messages"), dict)
        choices = listed(line["response"].get("choices"), dict) if isinstance(line.get("response"), dict) else []
        for number, message in enumerate([*asked, *(choice.get("message", {}) for choice in choices)]):
            for holder, name in ((message, "tool_call_id"), *((one, "id") for one in message.get("tool_calls") or ())):
                if isinstance(old := holder.get(name), str):
                    holder[name] = ids.setdefault(old, f"call_{len(ids) + 1}")
                    generated += [old] * (number >= len(asked) and len(old) >= _SHORTEST_RANDOM_ID)
    text = jsonio.dumps(lines)
    for old in generated:
        text = text.replace(jsonio.dumps(old)[1:-1], ids[old].encode())
    return list(jsonio.loads(text))


def _meanings(lines: list[Object], rulebook: Rulebook, common: Common) -> list[Object]:
    """The lines without what varies between runs, such as ignored text and the order of concurrent requests."""
    meanings = []
    for (line,) in (_with_plain_ids([line]) for line in lines):
        request = {name: value for name, value in line.get("request", {}).items() if name not in common.bookkeeping}
        ignored = rulebook.settings_for(str(request.get("model", "")), line.get("path", ""), {}).ignore
        unmasked = request
        request = masked({"params": request}, ignored)["params"]
        if line.get("cancelled"):  # the client may have read more or less
            line["response"] = "response" in line
        elif isinstance(response := line.get("response"), dict):
            for name in _DETAILS:  # they count the server's cache hits
                (response.get("usage") or {}).pop(name, None)
            if request != unmasked:
                response.pop("usage", None)
            for item in listed(response.get("data"), dict):
                if isinstance(item.get("embedding"), str):
                    item["embedding"] = array.array("f", base64.b64decode(item["embedding"])).tolist()
        meanings.append(line | {"request": jsonio.dumps(request)})  # as text, since a request has to match exactly
    return sorted(meanings, key=lambda line: (line.get("path", ""), line["request"]))


def _alike(one: Any, other: Any) -> bool:
    """Log-probabilities and embeddings differ in their last digits from run to run."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_alike, one, other))
    return math.isclose(one, other, rel_tol=0.02, abs_tol=0.002) if type(one) is type(other) is float else one == other


# Reading.


def _read_lines(file: Path) -> Iterator[tuple[int, Object]]:
    for number, text in numbered_lines(file) if file.exists() else ():
        try:
            line = jsonio.loads(text.encode(), "text")
        except ValueError as error:
            raise UsageError(f"{file}:{number}: not JSON ({getattr(error, 'msg', error)})") from None
        if not isinstance(line, dict):
            raise UsageError(f"{file}:{number}: each line must be a JSON object")
        if str(line.get("format", FORMAT)) != str(FORMAT):
            raise UsageError(f"{file}:{number}: its format {line['format']} needs a newer samestream")
        yield number, line


def read_recordings(file: Path, policy: Policy) -> list[Record]:
    """Raises UsageError, which names the line."""
    recordings = []
    for number, line in _read_lines(file):
        try:
            recordings.append(_record(number, line))
        except ApiError as error:
            raise UsageError(f"{file}:{number}: {error.message}") from None
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            problem = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else "a field has the wrong type"
            raise UsageError(f"{file}:{number}: {problem}") from None
    if any(recording.thinking is not None for recording in recordings):
        return recordings
    return [one for recording in recordings for one in (recording, *_with_default_thinking(recording, policy))]


def _with_default_thinking(recording: Record, policy: Policy) -> Iterator[Record]:
    """Files without a `thinking` field do not show a wish to think that equals the model's default."""
    if recording.path == openai.CHAT.path and "chat_template_kwargs" not in recording.request:
        model = recording.request["model"]
        reasoning = policy.pack_for(policy.rulebook.settings_for(model, recording.path, {}), model).reasoning
        if reasoning.switch:
            yield replace(recording, id=f"{recording.id}.default", thinking=reasoning.on_by_default)


def line_number(recording: Record) -> str:
    return recording.id.removeprefix("line").partition(".")[0]


def _expect(holds: bool, field: str, kind: str) -> None:
    if not holds:
        raise ApiError(400, f"`{field}` must be {kind}")


def _record(number: int, line: Object) -> Record:
    record = Record(f"line{number}", path=line.get("path", openai.CHAT.path))
    request = line.get("request")
    record.thinking = line.get("thinking", request.pop(THINKING_MARKER, None) if request else None)
    _expect(isinstance(record.thinking, bool | None), "thinking", "true or false")
    record.request = record.resolved = record.sent = request
    if record.is_generation:
        openai.parse(line["request"], record.kind)
    if line.get("cancelled") and not line.get("response"):
        return replace(record, outcome="cancelled")
    if error := line.get("error"):
        _expect(isinstance(error, dict) and error["status"] in range(400, 600), "error.status", "from 400 to 599")
        return replace(record, outcome="error", error=ApiError.from_json(error).to_json())
    record.response = line["response"]
    if record.path == MODELS:
        _expect(
            all(isinstance(entry["id"], str) for entry in record.response["data"]), "response.data", "a list of models"
        )
    if not record.is_generation:
        return replace(record, raw=Raw(200, "application/json", [jsonio.dumps(record.response)], [0], True))
    _expect(bool(choices := listed(record.response["choices"], dict)), "response.choices", "a list of objects")
    for choice in choices:
        message = choice["message"] if record.kind == "chat" else {"content": choice["text"]}
        known = isinstance(message, dict) and message.keys() <= {"role", *_OF_MESSAGE}
        _expect(known, "message", f"an object with no other fields than {', '.join(_OF_MESSAGE)}")
        _expect(isinstance(message.get("content"), str | None), "content", "text")
    record.response = {"choices": [choice | {"index": index, "stop": None} for index, choice in enumerate(choices)]}
    if usage := line["response"].get("usage"):
        record.usage = usage_of(int(usage["prompt_tokens"]), int(usage["completion_tokens"])) | _only(usage, *_DETAILS)
    whole, ending = recorded_answer(record)
    if ending.error:
        raise ValueError
    finishes = [replace(finish, stop=choices[finish.index].get("stop")) for finish in ending.finishes]
    return replace(record, deltas=[piece for choice in whole for piece in _pieces(choice)] + finishes)


def _pieces(choice: Delta) -> Iterator[Delta]:
    """Splits a choice word by word, so that the test exercises the client's streaming code."""
    blank = Delta(choice.index, reasoning_fields=choice.reasoning_fields)
    yield from (replace(blank, reasoning=word) for word in _WORD.findall(choice.reasoning))
    if choice.logprobs or choice.in_delta:
        yield replace(blank, content=choice.content, logprobs=choice.logprobs, in_delta=choice.in_delta)
    else:
        yield from (replace(blank, content=word) for word in _WORD.findall(choice.content))
    for call in choice.calls or ():
        yield replace(blank, calls=[replace(call, arguments="")])
        for word in _WORD.findall(call.arguments):
            yield replace(blank, calls=[replace(call, id=None, name=None, arguments=word, extra=None)])
