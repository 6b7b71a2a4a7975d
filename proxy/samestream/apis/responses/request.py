"""A Responses request, as a chat completion."""

import json
from collections.abc import Mapping

from samestream.apis.base import Translation, built_in_client_tool, only_hosted_tools
from samestream.apis.body import Fields
from samestream.apis.responses.history import History, is_reference
from samestream.apis.responses.tools import SEARCH, Toolbox, custom_arguments, function_name, names_in, updates_in
from samestream.apis.transcript import Transcript
from samestream.core.jsonio import Object
from samestream.core.messages import text_part
from samestream.core.record import Record

_TRANSLATED = (
    *("instructions", "input", "previous_response_id", "max_output_tokens", "tools", "tool_choice"),
    *("parallel_tool_calls", "text", "reasoning", "include", "top_logprobs"),
)
_DROPPED = (
    *("store", "metadata", "client_metadata", "user", "safety_identifier", "service_tier", "stream_options"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "truncation", "context_management"),
    *("max_tool_calls", "moderation", "access_programs", "n"),
)
# These fields are refused, because ignoring them would change the request's meaning.
_REFUSED = {
    "conversation": "send the history, or `previous_response_id`",
    "prompt": "send the template's text as `instructions`",
    "background": "stream the response instead",
}
_RUN_BY_CLIENT = ("shell", "local_shell", "apply_patch", "computer", "computer_use_preview")
_LOGPROBS = "message.output_text.logprobs"
_TEXTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def translate(body: Object, referred: Mapping[str, Record]) -> Translation:
    request = Fields(body)
    for name, instead in _REFUSED.items():
        if body.get(name):
            raise request.refusal(name, f"is not supported; {instead}")
    result = Translation(request.all_but(*_TRANSLATED, *_DROPPED, *_REFUSED), request.given(*_DROPPED))
    result.chat["messages"] = _messages(request, referred, result)
    if (limit := request.get("max_output_tokens", int)) is not None:
        result.chat["max_tokens"] = limit
    _tools(request, result)
    _output(request, result)
    return result


def _messages(request: Fields, referred: Mapping[str, Record], result: Translation) -> list[Object]:
    transcript = Transcript()
    history = History(referred, transcript)
    if instructions := request.get("instructions", str):
        transcript.say("system", [text_part(instructions)])
    if previous := request.get("previous_response_id", str):
        history.go_on_from(previous)
    if type(request.value.get("input")) is str:
        transcript.say("user", [text_part(request.value["input"])])
    else:
        for item in request.parts("input"):
            if is_reference(item):
                history.recall(item.need("id", str))
            else:
                _item(item, transcript, result)
    if not (messages := transcript.finish()):
        raise request.refusal("input", "is required")
    return messages


def _item(item: Fields, transcript: Transcript, result: Translation) -> None:
    kind = item.get("type", str) or "message"
    if kind == "message":
        _message(item, transcript)
    elif kind == "agent_message":
        transcript.say("user", _agent_message(item))
    elif kind in ("additional_tools", "configuration_update"):
        return  # they change the request's tools and settings
    elif kind == "tool_search_call" and item.value.get("execution") == "client":
        transcript.call(item.need("call_id", str), SEARCH, json.dumps(item.value.get("arguments"), ensure_ascii=False))
    elif kind == "tool_search_output" and item.value.get("execution") == "client":
        found = ", ".join(name for tool in item.each("tools") for name in names_in(tool))
        text = f"You can now call these tools: {found}" if found else "No tool was found."
        transcript.result(item.need("call_id", str), [text_part(text)])
    elif kind == "reasoning":
        texts = (part.need("text", str) for part in item.each("content" if item.given("content") else "summary"))
        transcript.think("\n".join(texts))
    elif kind in ("function_call", "custom_tool_call"):
        name = function_name(item.need("name", str), item.get("namespace", str))
        arguments = (
            item.need("arguments", str) if kind == "function_call" else custom_arguments(item.need("input", str))
        )
        transcript.call(item.need("call_id", str), name, arguments)
    elif kind in ("function_call_output", "custom_tool_call_output"):
        transcript.result(item.need("call_id", str), [_part(part) for part in item.parts("output")])
    elif kind.removesuffix("_output").removesuffix("_call") in _RUN_BY_CLIENT:
        raise built_in_client_tool(item.place, kind)
    elif kind.endswith(("_call", "_output")) or kind.startswith("mcp_"):  # the work of a hosted tool
        result.ignore(kind)
    else:
        raise item.unsupported("type")


def _message(item: Fields, transcript: Transcript) -> None:
    role = item.need("role", str)
    parts = [_part(part) for part in item.parts("content")]
    if role in ("user", "system", "developer"):
        transcript.say(role, parts)
    elif role != "assistant":
        raise item.unsupported("role")
    elif any(part["type"] != "text" for part in parts):
        raise item.refusal("content", "must be text in an assistant message")
    else:
        transcript.answer("".join(part["text"] for part in parts), anew=True)


def _agent_message(item: Fields) -> list[Object]:
    """A message from another of Codex's agents. Only OpenAI's own servers encrypt its text."""
    parts = [
        text_part(part.need("encrypted_content", str)) if part.value.get("type") == "encrypted_content" else _part(part)
        for part in item.parts("content")
    ]
    author = item.get("author", str)
    return [text_part(f"Message from {author}:"), *parts] if author else parts


def _part(part: Fields) -> Object:
    kind = part.need("type", str)
    if kind in _TEXTS:
        return text_part(part.need(_TEXTS[kind], str))
    if stored := part.given("file_id", "file_url"):
        raise part.refusal(stored[0], "is not supported; send the file itself, as a data URL")
    if kind == "input_image":
        detail = part.only("detail") if part.value.get("detail") != "auto" else {}
        return {"type": "image_url", "image_url": {"url": part.need("image_url", str)} | detail}
    if kind == "input_file":
        return {"type": "file", "file": {"file_data": part.need("file_data", str)} | part.only("filename")}
    if kind == "input_audio":
        return {"type": kind, kind: part.need(kind, dict)}
    raise part.unsupported("type")


def _tools(request: Fields, result: Translation) -> None:
    toolbox = Toolbox(request)
    choice = request.value.get("tool_choice")
    functions = toolbox.functions
    result.ignore(*toolbox.hosted)
    if type(choice) is dict and choice.get("type") == "allowed_tools":
        listed = request.inner("tool_choice").each("tools")
        allowed = {toolbox.chosen(tool) for tool in listed if tool.value.get("type") not in toolbox.hosted}
        functions = {name: one for name, one in functions.items() if name in allowed}
        choice = choice.get("mode")
        if functions and functions != toolbox.functions and choice in (None, "auto", "required"):
            names = [{"type": "function", "function": {"name": name}} for name in functions]
            choice = {"type": "allowed_tools", "allowed_tools": {"mode": choice or "auto", "tools": names}}
    elif type(choice) is dict:
        choice = {"type": "function", "function": {"name": toolbox.chosen(request.inner("tool_choice"))}}
    if type(choice) is not dict and choice not in (None, "auto", "none", "required"):
        raise request.unsupported("tool_choice")
    if functions:  # servers refuse `tool_choice` and `parallel_tool_calls` without tools
        result.chat["tools"] = [{"type": "function", "function": function} for function in functions.values()]
        result.chat |= ({"tool_choice": choice} if choice else {}) | request.only("parallel_tool_calls")
    elif choice == "required":
        raise request.refusal("tool_choice", "requires a tool call, but no tool can be offered to the model")
    elif toolbox.hosted and choice != "none":
        raise only_hosted_tools(toolbox.hosted)


def _latest(request: Fields, name: str) -> Fields:
    """A setting, as the last `configuration_update` that names it has left it."""
    return [request, *(update for update in updates_in(request) if update.value.get(name))][-1].inner(name)


def _output(request: Fields, result: Translation) -> None:
    text = _latest(request, "text")
    reasoning = _latest(request, "reasoning")
    wanted = text.inner("format")
    kind = wanted.need("type", str) if wanted.value else "text"
    if kind == "json_schema":
        wanted.need("schema", dict)
        result.chat["response_format"] = {"type": kind, kind: wanted.all_but("type")}
    elif kind == "json_object":
        result.chat["response_format"] = {"type": kind}
    elif kind != "text":
        raise wanted.unsupported("type")
    if effort := reasoning.get("effort", str):
        result.chat["reasoning_effort"] = effort
        result.thinking = effort != "none"
    result.ignore(*(f"text.{name}" for name in text.all_but("format")))
    result.ignore(*(f"reasoning.{name}" for name in reasoning.all_but("effort")))
    include = request.get("include", list) or []
    alternatives = request.get("top_logprobs", int)
    if alternatives or _LOGPROBS in include:
        result.chat |= {"logprobs": True} | request.only("top_logprobs")
    if any(name != _LOGPROBS for name in include):
        result.ignore("include")
