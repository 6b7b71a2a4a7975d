"""Adds the tool's name to each tool result, because several templates print or require the name."""

from collections.abc import Iterator, Sequence

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, has_function, with_answered_calls


def name_tool_results(draft: Draft) -> bool:
    def rest(known: Sequence[Object]) -> Iterator[Object]:
        for message, call in list(with_answered_calls(draft.messages))[len(known) :]:
            name = call["function"].get("name") if call and has_function(call) and not message.get("name") else None
            yield message | {"name": name} if name else message

    return "tool" in draft.roles and draft.replace_messages(
        draft.conversation.scan(name_tool_results, rest, draft.messages)
    )
