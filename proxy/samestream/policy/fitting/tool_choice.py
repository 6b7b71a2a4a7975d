"""Emulates `tool_choice` on a server that ignores it, by offering only the chosen tools."""

from samestream.policy.fitting.draft import Draft, has_function


def narrow_tools(draft: Draft) -> bool:
    params, ignores = draft.params, "tool_choice" in draft.dialect.ignores
    if "tools" not in params or not (choice := params.get("tool_choice")):
        return False
    if choice == "none" and (ignores or not draft.takes.tools):
        draft.withhold_tools()
        return True
    if type(choice) is not dict or (draft.dialect.named_tool_choice and not ignores):
        return False
    allowed = choice.get("allowed_tools") if choice.get("type") == "allowed_tools" else {"tools": [choice]}
    if type(allowed) is not dict or type(listed := allowed.get("tools")) is not list:
        return False
    names = [one["function"].get("name") for one in listed if type(one) is dict and has_function(one)]
    if chosen := [tool for tool in params["tools"] if has_function(tool) and tool["function"].get("name") in names]:
        params["tools"], params["tool_choice"] = chosen, allowed.get("mode", "required")
    return bool(chosen)
