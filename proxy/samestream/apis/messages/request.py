"""A Messages request, as a chat completion."""

import json
import re
from collections.abc import Iterable, Mapping

from samestream.apis.base import Translation, built_in_client_tool, only_hosted_tools
from samestream.apis.body import Fields
from samestream.apis.transcript import Transcript
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.messages import text_part
from samestream.core.record import Record

_TRANSLATED = (
    *("system", "messages", "stop_sequences", "tools", "tool_choice"),
    *("thinking", "output_config", "output_format"),
)
_DROPPED = (
    *("metadata", "service_tier", "cache_control", "container", "context_management", "diagnostics", "inference_geo"),
    *("mcp_servers", "speed", "user_profile_id", "workspace_id", "n"),
)
# The starts of hosted tools' types.
_HOSTED = ("web_search_", "web_fetch_", "code_execution_", "tool_search_tool_", "advisor_", "mcp_toolset")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_SAYS_ERROR = re.compile(r"\s*(?:error:|<tool_use_error>)", re.IGNORECASE)
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def translate(body: Object, referred: Mapping[str, Record]) -> Translation:
    request = Fields(body)
    if request.value.get("thread"):
        # The SDK knows this code, and sends the request again with its whole history.
        message = "samestream keeps no threads; send the whole conversation"
        raise ApiError(400, message, "thread_unsupported_request", param="thread")
    result = Translation(request.all_but(*_TRANSLATED, *_DROPPED, "thread"), request.given(*_DROPPED))
    result.chat["messages"] = _messages(request, result)
    if stops := request.get("stop_sequences", list):
        if any(type(stop) is not str for stop in stops):
            raise request.refusal("stop_sequences", "must be a list of strings")
        result.chat["stop"] = stops
        result.reports_stop = True
    _tools(request, result)
    _output(request, result)
    return result


def _messages(request: Fields, result: Translation) -> list[Object]:
    transcript = Transcript()
    if not request.need("messages", list):
        raise request.refusal("messages", "must hold at least one message")
    if request.value.get("system"):
        transcript.say("system", _parts(request.parts("system"), result))
    messages = list(request.each("messages"))
    last_user = max((at for at, one in enumerate(messages) if one.value.get("role") == "user"), default=0)
    for at, message in enumerate(messages):
        role = message.need("role", str)
        if role == "assistant":
            _assistant(message, transcript, result)
        elif role == "system":
            is_cleared = message.get("clear_at", str) == "next_user_message" and at < last_user
            blocks = [one for one in message.parts("content") if one.value.get("type") not in _TOOL_CHANGES]
            if blocks and not is_cleared:
                transcript.say(role, _parts(blocks, result))
        elif role == "user":
            _user(message, transcript, result)
        else:
            raise message.unsupported("role")
    return transcript.finish()


def _user(message: Fields, transcript: Transcript, result: Translation) -> None:
    blocks = list(message.parts("content"))
    others = [block for block in blocks if block.value.get("type") != "tool_result"]
    for block in blocks:
        if block.value.get("type") == "tool_result":
            parts = _parts(block.parts("content"), result)
            transcript.result(
                block.need("tool_use_id", str), _as_error(parts) if block.value.get("is_error") else parts
            )
    if others or not blocks:
        transcript.say("user", _parts(others, result))


def _as_error(parts: list[Object]) -> list[Object]:
    """A chat has no field for a failed tool, so the text has to say it."""
    if not parts or parts[0]["type"] != "text":
        return [text_part("Error: the tool failed."), *parts]
    text = parts[0]["text"]
    return parts if _SAYS_ERROR.match(text) else [text_part(f"Error: {text}"), *parts[1:]]


def _assistant(message: Fields, transcript: Transcript, result: Translation) -> None:
    for position, block in enumerate(message.parts("content")):
        kind = block.need("type", str)
        if kind == "text":
            transcript.answer(block.need("text", str), anew=not position)
        elif kind == "thinking":
            transcript.think(block.need("thinking", str))
        elif kind == "tool_use":
            arguments = json.dumps(block.need("input", dict), ensure_ascii=False)  # spaced as models write them
            transcript.call(block.need("id", str), block.need("name", str), arguments)
        elif kind == "redacted_thinking" or kind.endswith(("_tool_use", "_tool_result")):
            result.ignore(kind)
        else:
            raise block.unsupported("type")


def _parts(blocks: Iterable[Fields], result: Translation) -> list[Object]:
    parts: list[Object] = []
    for block in blocks:
        kind = block.need("type", str)
        source = block.value.get("source")
        result.ignore(*block.given("cache_control"))
        if kind == "text":
            parts.append(text_part(block.need("text", str)))
        elif kind == "image":
            parts.append({"type": "image_url", "image_url": {"url": _url(block.inner("source"))}})
        elif kind == "document":
            parts += _document(block, result)
        elif kind == "search_result":
            parts += [text_part(f"{block.need('title', str)} ({source})"), *_parts(block.each("content"), result)]
        elif kind == "tool_reference":  # every tool is offered from the start
            parts.append(text_part(block.need("tool_name", str)))
        else:
            raise block.unsupported("type")
    return parts


def _url(source: Fields) -> str:
    if source.value.get("type") == "base64":
        return f"data:{source.need('media_type', str)};base64,{source.need('data', str)}"
    if source.value.get("type") == "url":
        return source.need("url", str)
    raise source.unsupported("type")


def _document(block: Fields, result: Translation) -> list[Object]:
    source = block.inner("source")
    heading = [text_part(block.need(name, str)) for name in block.given("title", "context")]
    if source.value.get("type") == "text":
        return [*heading, text_part(source.need("data", str))]
    if source.value.get("type") == "content":
        return heading + _parts(source.parts("content"), result)
    if source.value.get("type") == "base64":
        return [*heading, {"type": "file", "file": {"file_data": _url(source)}}]
    raise source.unsupported("type")


def _system_messages(request: Fields) -> list[Fields]:
    return [Fields(one) for one in request.value["messages"] if one["role"] == "system"]


def _declared_tools(request: Fields) -> list[Fields]:
    """The request's tools, after the additions and removals in its system messages."""
    tools = list(request.each("tools"))
    removed: set[str | None] = set()
    for block in (block for message in _system_messages(request) for block in message.parts("content")):
        if block.value.get("type") not in _TOOL_CHANGES:
            continue
        tool = block.inner("tool")
        if tool.given("definition"):
            tool = tool.inner("definition")
            tools = [one for one in tools if one.get("name", str) != tool.get("name", str)] + [tool]
        elif tool.need("type", str) != "tool_reference":  # a hosted server's tools are not offered anyway
            continue
        removed.discard(tool.get("name", str))
        if block.value["type"] == "tool_removal":
            removed.add(tool.need("name", str))
    return [tool for tool in tools if tool.get("name", str) not in removed]


def _tools(request: Fields, result: Translation) -> None:
    functions = []
    hosted = []
    for tool in _declared_tools(request):
        if tool.get("type", str) in (None, "custom"):
            function = {"name": tool.need("name", str)} | tool.only("description")
            functions.append(function | {"parameters": tool.need("input_schema", dict)} | tool.only("strict"))
        elif tool.value["type"].startswith(_HOSTED):
            hosted.append(tool.get("name", str) or tool.value["type"])
        else:
            raise built_in_client_tool(tool.place, tool.value["type"])
    result.ignore(*hosted)
    if functions:
        result.chat["tools"] = [{"type": "function", "function": function} for function in functions]
    choice = request.inner("tool_choice")
    kind = choice.need("type", str) if choice.value else "auto"
    if kind not in (*_CHOICES, "tool"):
        raise choice.unsupported("type")
    if kind == "tool":
        if choice.need("name", str) not in [function["name"] for function in functions]:
            raise choice.refusal("name", "names no tool that the model can be offered")
        result.chat["tool_choice"] = {"type": "function", "function": choice.only("name")}
    elif functions and choice.value:
        result.chat["tool_choice"] = _CHOICES[kind]
    elif kind == "any":
        raise choice.refusal("type", "requires a tool call, but no tool can be offered to the model")
    elif hosted and not functions and kind != "none":
        raise only_hosted_tools(hosted)
    if functions and choice.value.get("disable_parallel_tool_use"):
        result.chat["parallel_tool_calls"] = False


def _output(request: Fields, result: Translation) -> None:
    thinking = request.inner("thinking")
    config = request.inner("output_config")
    if thinking.value:
        result.thinking = thinking.need("type", str) != "disabled"
        result.ignore(*(f"thinking.{name}" for name in thinking.all_but("type")))
    configs = [config, *(message.inner("output_config") for message in _system_messages(request))]
    if effort := next(filter(None, (one.get("effort", str) for one in reversed(configs))), None):
        result.chat["reasoning_effort"] = effort
        result.thinking = bool(result.thinking)  # servers read an effort alone as a wish to think
    result.ignore(*(f"output_config.{name}" for name in config.all_but("effort", "format")))
    wanted = config.inner("format") if config.given("format") else request.inner("output_format")
    if wanted.value:
        described = {"name": "response", "schema": wanted.need("schema", dict)}
        result.chat["response_format"] = {"type": "json_schema", "json_schema": described}
