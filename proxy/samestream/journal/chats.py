"""Writes exchanges as chats, for fine-tuning and evaluation tools."""

from samestream.core import jsonio
from samestream.core.record import Record

_OF_TURN = ("role", "content", "reasoning_content", "reasoning", "refusal", "tool_calls", "function_call")


def chat_lines(record: Record) -> list[jsonio.Object]:
    """One line for each choice, with that choice as the last turn.

    Empty unless the record is a finished chat with its bodies.
    """
    if not (record.sampling and record.kind == "chat" and record.outcome == "ok" and record.asked and record.response):
        return []
    tools = {"tools": record.asked["tools"]} if record.asked.get("tools") else {}
    cut_off = ("length", "content_filter")
    answers = (choice["message"] for choice in record.response["choices"] if choice.get("finish_reason") not in cut_off)
    turns = ({name: one[name] for name in _OF_TURN if one.get(name) or name == "content"} for one in answers)
    return [{"messages": [*record.asked["messages"], turn]} | tools for turn in turns]
