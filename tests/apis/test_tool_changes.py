"""Items that change a request's tools or settings in mid-conversation."""

import pytest

from samestream.apis.messages import request as messages
from samestream.apis.responses import request as responses
from samestream.core.errors import ApiError

USER = {"role": "user", "content": "Hi"}
TIDE = {"type": "function", "name": "tide", "parameters": {"type": "object"}}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}


def offered(chat):
    return {tool["function"]["name"]: tool["function"].get("parameters") for tool in chat.get("tools", ())}


def test_the_tools_that_a_search_finds_are_offered():
    call = {"type": "tool_search_call", "execution": "client", "call_id": "c", "arguments": {"query": "tide"}}
    found = {"type": "tool_search_output", "execution": "client", "call_id": "c", "tools": [TIDE]}
    chat = responses.translate({"input": [USER, call, found, call, found], "tools": [SEARCH]}, {}).chat
    assert list(offered(chat)) == ["tool_search", "tide"]
    assert chat["messages"][2]["content"] == "You can now call these tools: tide"


def test_an_update_changes_the_effort_and_the_tools():
    def after(*updates):
        items = [{"type": "configuration_update"} | update for update in updates]
        return responses.translate({"input": [USER, *items], "tools": [TIDE], "reasoning": {"effort": "high"}}, {}).chat

    named = [{"type": "function", "name": "tide"}]
    assert after({"reasoning": {"effort": "low"}})["reasoning_effort"] == "low"
    assert offered(after({"tools": {"remove": named}})) == {}
    assert offered(after({"tools": {"remove": named}}, {"tools": {"add": named}})) == {"tide": {"type": "object"}}


def test_a_system_message_is_cleared_only_by_a_later_user_message():
    once = {"role": "system", "content": "Once", "clear_at": "next_user_message"}
    assert len(messages.translate({"messages": [USER, once]}, {}).chat["messages"]) == 2
    assert messages.translate({"messages": [USER, once, USER]}, {}).chat["messages"] == [USER, USER]


def test_tools_are_added_and_removed():
    added = {"type": "tool_definition", "definition": {"name": "b", "input_schema": {}}}
    changes = [
        {"type": "tool_addition", "tool": added},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}},
    ]
    body = {"messages": [USER, {"role": "system", "content": changes}], "tools": [{"name": "a", "input_schema": {}}]}
    chat = messages.translate(body, {}).chat
    assert (list(offered(chat)), chat["messages"]) == (["b"], [USER])


def test_a_tool_of_an_unknown_type_is_refused():
    with pytest.raises(ApiError, match="browser_toolset"):
        messages.translate({"messages": [USER], "tools": [{"type": "browser_toolset_20260801"}]}, {})
    with pytest.raises(ApiError, match="new_kind"):
        responses.translate({"input": "Hi", "tools": [TIDE, {"type": "new_kind"}]}, {})
