"""A request, as the scheduler sees it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

# How an answer ended says how soon its conversation goes on. `final` is the answer that ends a tool loop.
AnswerKind = Literal["calls", "first", "text", "final"]


class Parent(NamedTuple):
    """The turn that a request continues."""

    replica: str
    tokens: int  # of its prompt; 0 unless the request extends that prompt
    ended: float
    ending: AnswerKind


class Chat(NamedTuple):
    key: int  # a hash of the prompt
    parent_key: int  # of the prompt before the last assistant turn; 0 if there is no such turn
    tokens: int  # an estimate
    prefix: int = 0  # a hash of the tools and the system prompt, which sessions may share
    prefix_tokens: int = 0
    parent: Parent | None = None


class Answered(NamedTuple):
    """What a server said about a chat that it has finished."""

    ending: AnswerKind
    prompt_tokens: int = 0  # 0 if unknown
    output_tokens: int = 0
    cached_tokens: int | None = None


@dataclass(slots=True, eq=False)
class Turn:
    caller: str = ""
    avoid: Collection[str] = ()  # the replicas that have already failed this request
    again: bool = False  # the request has already queued once, so it goes to the front and is never turned away
    own: bool = False  # the proxy's own request, which must not cost a client its place in the queue
    chat: Chat | None = None
    first_output: Callable[[], float | None] = lambda: None  # when the replica began to answer
    # The scheduler sets the other fields.
    arrived: float = 0
    home: str = ""  # the replica that it should go to
    expected: int = 0  # the tokens that its home should have in its cache
    came_late: bool = False  # a cache evicts such a session sometimes, however few there are
    shared: int = 0  # the tokens of its system prompt, if other sessions there have it too
    held: float = 0  # seconds
    replica: str = ""  # while it runs
    started: float = 0
    work: float = 1  # how many times as long as usual its first output should take, given the prompts before it

    @property
    def tokens(self) -> int:
        return self.chat.tokens if self.chat else 0
