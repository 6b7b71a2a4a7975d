"""Describes the tools in the system message if the template drops them. Every pack parses the call format used here."""

import json

from samestream.policy.fitting.draft import Draft, has_function, joined_content, texts_of

_BEFORE = "You can call these tools:\n<tools>\n"
_AFTER = (
    "\n</tools>\nTo call one, write:\n"
    '<tool_call>\n{"name": <the tool\'s name>, "arguments": <a JSON object>}\n</tool_call>'
)


def describe_tools(draft: Draft) -> bool:
    if draft.takes.tools or not (tools := draft.params.get("tools")):
        return False
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools if has_function(tool))
    description, messages, count = _BEFORE + listed + _AFTER, draft.messages, draft.leading_systems
    if any(description in text for message in messages if message["role"] != "assistant" for text in texts_of(message)):
        return False
    if draft.params.get("tool_choice", "auto") == "auto":  # a forced call needs `tools` for the server's grammar
        draft.withhold_tools()
    system = messages[count - 1] if count else {"role": "system"}
    system = system | {"content": joined_content(system.get("content"), description)}
    return draft.replace_messages([*messages[: max(count - 1, 0)], system, *messages[count:]])
