"""The fitting rules for the tools that a request offers."""

import json

from samestream.core.jsonio import Object
from samestream.core.repair import Lesson
from samestream.core.request import ToolChoice, function_name
from samestream.policy.fitting.draft import Draft, has_function


def narrow_tools(draft: Draft) -> bool:
    """Emulates `tool_choice` on a server that ignores it, by offering only the chosen tools."""
    params = draft.params
    if "tools" not in params or not (choice := params.get("tool_choice")):
        return False
    wanted = ToolChoice.read(choice)
    chosen = [tool for tool in params["tools"] if function_name(tool) in (wanted.names or ())]
    if not (chosen or choice in ("none", "auto", "required")):  # the client's own mistake gets the server's answer
        return False
    is_refused = Lesson.no_tool_choice in draft.lessons
    ignores = is_refused or "tool_choice" in draft.dialect.ignores
    if is_refused:
        del params["tool_choice"]
    if choice == "none" and (ignores or not draft.supports.tools):
        draft.withhold_tools()
        return True
    if not chosen or (wanted.named and draft.dialect.named_tool_choice and not ignores):
        return is_refused
    params["tools"] = chosen
    if not is_refused:
        params["tool_choice"] = "required" if wanted.demands_call else "auto"
    return True


_BEFORE = "You can call these tools:\n<tools>\n"
_AFTER = (
    "\n</tools>\nTo call one, write:\n"
    '<tool_call>\n{"name": <the tool\'s name>, "arguments": <a JSON object>}\n</tool_call>'
)


def describe_tools(draft: Draft) -> bool:
    """Describes the tools in the system message if the template drops them. Every pack parses this call format."""
    if draft.supports.tools or not (tools := draft.params.get("tools")):
        return False
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools if has_function(tool))
    # A forced call needs `tools` for the server's grammar.
    is_refused = draft.lessons & {Lesson.no_tools, Lesson.no_grammar}
    described = draft.tell(_BEFORE + listed + _AFTER)
    if is_refused or (described and draft.params.get("tool_choice", "auto") == "auto"):
        draft.withhold_tools()
        return True
    return described


def drop_empty_lists(draft: Draft) -> bool:
    """An empty list of tools or of calls means none, but servers and templates refuse it."""
    offers_nothing = draft.params.get("tools") == [] and draft.params.get("tool_choice") in (None, "auto", "none")
    if offers_nothing:
        draft.withhold_tools()
    if not any(message.get("tool_calls") == [] for message in draft.messages):
        return offers_nothing
    return draft.change_each("assistant", _without_empty_calls) or offers_nothing


def _without_empty_calls(message: Object) -> Object:
    if message.get("tool_calls") != []:
        return message
    rest = {name: value for name, value in message.items() if name != "tool_calls"}
    return rest | {"content": message.get("content") or ""}
