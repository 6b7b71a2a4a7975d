"""What `truncate` keeps of a prompt or a chat."""

from typing import TypeVar

from samestream.config.schema import Truncate
from samestream.core.jsonio import Object

Token = TypeVar("Token")


def kept_tokens(tokens: list[Token], rule: Truncate, special: int = 0) -> tuple[list[Token], list[Token]]:
    """The head and the tail to keep. The first `special` tokens are always kept."""
    head = {"start": min(special, rule.tokens), "middle": rule.tokens // 2, "end": rule.tokens}[rule.cut]
    return tokens[:head], tokens[len(tokens) - (rule.tokens - head) :]


def turns_to_drop(messages: list[Object], rule: Truncate) -> list[list[int]]:
    """The positions of each turn's messages, in the order in which the turns are dropped.

    A turn runs from one user message to the next. System messages and the last turn are never dropped.
    """
    turns: list[list[int]] = []
    for position, message in enumerate(messages):
        if message["role"] in ("system", "developer"):
            continue
        if not turns or (message["role"] == "user" and messages[turns[-1][-1]]["role"] != "user"):
            turns.append([])
        turns[-1].append(position)
    numbers = list(range(len(turns) - 1))
    if rule.cut == "end":
        numbers.reverse()
    elif rule.cut == "middle":
        numbers.sort(key=lambda number: (number == 0, abs(number - (len(turns) - 1) / 2)))
    return [turns[number] for number in numbers]
