"""An answer is any number of deltas, then one ending."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from samestream.core.errors import ApiError
from samestream.core.jsonio import Object


@dataclass(slots=True)
class Call:
    """A piece of a tool call. After repair, only a call's first piece has `id` and `name`."""

    index: int | None = None
    id: str | None = None
    name: str | None = None
    arguments: str = ""
    whole: bool = False  # this piece is known to be a complete call
    lifted: bool = False  # the model wrote it as text
    legacy: bool = False  # it came as `function_call`
    extra: Object | None = None


@dataclass(slots=True)
class Delta:
    """What one chunk holds for one choice."""

    index: int = 0
    content: str = ""
    reasoning: str = ""
    calls: list[Call] | None = None
    logprobs: Object | None = None
    finish: str | None = None  # the backend's finish reason; after repair, set only in an ending
    reasoning_fields: tuple[str, ...] = ("reasoning_content",)
    # Unknown fields, by their level in the chunk.
    in_delta: Object | None = None
    in_choice: Object | None = None
    in_chunk: Object | None = None
    suspect: bool = False  # its strings may hold partial characters (lone surrogates or incomplete UTF-8)
    at: int = 0  # milliseconds since the request arrived
    stop: str | None = None  # the stop string that caused the finish, if known

    @property
    def refusal(self) -> str:
        return str((self.in_delta or {}).get("refusal") or "")

    @property
    def has_output(self) -> bool:
        return bool(
            self.content
            or self.reasoning
            or self.calls
            or self.logprobs
            or (self.in_delta and any(self.in_delta.values()))
        )

    def to_json(self) -> Object:
        """Only what differs from a blank delta, to keep the journal small."""
        main = {"at": self.at, "index": self.index, "content": self.content}
        return {name: value for name, value in main.items() if value} | self._beside_content()

    def _beside_content(self) -> Object:
        values = _rare_values(self)
        stored: Object = dict(itertools.compress(zip(_RARE, values, strict=True), values))
        if self.reasoning and self.reasoning_fields != ("reasoning_content",):
            stored["reasoning_fields"] = self.reasoning_fields
        if self.calls:
            stored["calls"] = [
                {name: value for name in _STORED_OF_CALL if (value := getattr(call, name))} for call in self.calls
            ]
        return stored

    def in_two(self) -> tuple[str, Object]:
        """Its main text, and the other fields of `to_json`. Those are equal for all tokens of a kind."""
        rest = self._beside_content() if self.calls or any(_rare_values(self)) else {}
        if self.content or not (self.reasoning or self.calls):
            return self.content, rest
        if self.reasoning:
            return rest.pop("reasoning"), rest | {"in": "reasoning"}
        return rest["calls"][0].pop("arguments", ""), rest | {"in": "arguments"}

    @staticmethod
    def rejoined(text: str, rest: Object) -> Object:
        """The opposite of `in_two`."""
        if rest.get("in") != "arguments":
            return rest | {rest.get("in", "content"): text}
        first, *others = rest["calls"]
        return rest | {"calls": [first | {"arguments": text}, *others]}

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        delta = cls(**{name: stored[name] for name in _STORED if name in stored})
        delta.reasoning_fields = tuple(stored.get("reasoning_fields", delta.reasoning_fields))
        if "calls" in stored:
            delta.calls = [Call(**{"index": 0, **call}) for call in stored["calls"]]
        return delta


_RARE = ("index", "reasoning", "logprobs", "finish", "stop", "in_delta", "in_choice", "in_chunk")
_STORED = ("at", "content", *_RARE)
_rare_values = operator.attrgetter(*_RARE)
_STORED_OF_CALL = ("index", "id", "name", "arguments", "legacy", "extra")


Channel = Literal["content", "reasoning", "arguments"]


@dataclass(slots=True, eq=False)
class TokenKind:
    """The fields shared by consecutive deltas that differ only in their text."""

    channel: Channel
    model: Delta  # an example delta; its text is ignored

    def delta(self, text: str, at: int = 0) -> Delta:
        model = self.model
        delta = Delta(
            model.index, "", "", None, None, None, model.reasoning_fields, None, model.in_choice, model.in_chunk
        )
        delta.at = at
        if self.channel == "content":
            delta.content = text
        elif self.channel == "reasoning":
            delta.reasoning = text
        else:
            delta.calls = [Call(call.index, call.id, None, text, legacy=call.legacy) for call in model.calls or ()]
        return delta


# The cheapest form of a text-only delta: its kind, its text and its time.
Token = tuple[TokenKind, str, int]
Output = list[Delta | Token]
_KIND = operator.itemgetter(0)
_TEXT = operator.itemgetter(1)
_TIME = operator.itemgetter(2)


def as_deltas(output: Iterable[Delta | Token]) -> list[Delta]:
    return [item if isinstance(item, Delta) else item[0].delta(item[1], item[2]) for item in output]


class Deltas(Sequence[Delta]):
    """Output as a sequence of deltas. Few are read individually, so runs of tokens are processed in bulk."""

    def __init__(self, output: Sequence[Delta | Token]) -> None:
        self._output: Sequence[Any] = output

    def __len__(self) -> int:
        return len(self._output)

    def __getitem__(self, index: Any) -> Any:
        return as_deltas(self._output[index]) if isinstance(index, slice) else as_deltas([self._output[index]])[0]

    def _rows(self) -> Iterator[tuple[TokenKind | None, list[Any]]]:
        """Groups the output into runs of deltas and runs of tokens of one kind."""
        for form, items in itertools.groupby(self._output, type):
            for kind, row in [(None, items)] if form is Delta else itertools.groupby(items, _KIND):
                yield kind, list(row)

    def joined(self) -> list[Delta]:
        """Fewer deltas that add up to the same answer."""
        deltas = []
        for kind, row in self._rows():
            if kind and not any((kind.model.in_choice or {}).values()):  # lists in `in_choice` grow with every token
                deltas.append(kind.delta("".join(map(_TEXT, row))))
            else:
                deltas += as_deltas(row)
        return deltas

    def columns(self) -> tuple[list[str], list[int], list[Object]]:
        """Three parallel lists: each delta's main text, its time, and its other fields."""
        texts: list[str] = []
        times: list[int] = []
        rests: list[Object] = []
        for kind, row in self._rows():
            if kind:
                texts += map(_TEXT, row)
                times += map(_TIME, row)
                rests += [kind.delta(row[0][1]).in_two()[1]] * len(row)
                continue
            for delta in row:
                text, rest = delta.in_two()
                texts.append(text)
                times.append(delta.at)
                rests.append(rest)
        return texts, times, rests


class Defect(NamedTuple):
    """Why a turn is of no use to the client, although its stream is well-formed."""

    kind: Literal["format", "call", "dead"]  # a broken promise of JSON or of a call; or no answer after the thinking
    reason: str
    text: str = ""  # what the model wrote; for a dead turn, its thought
    calls: Sequence[Call] = ()
    withheld: bool = True  # the client has none of the faulty part
    breaks_promise: bool = True


@dataclass(slots=True)
class Ending:
    """A finish for every choice, or an error."""

    finishes: list[Delta] = field(default_factory=list)
    usage: Object | None = None
    error: ApiError | None = None
    defect: Defect | None = None  # it stands beside the finishes until the proxy has decided whether to ask again


def usage_of(prompt: int, completion: int) -> Object:
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def merged(earlier: Object | None, later: Object | None, adding: tuple[type, ...] = ()) -> Object | None:
    """Merges recursively. Later values win unless they are null, and values of the `adding` types are concatenated.

    This modifies `earlier` but never `later`, so folding many deltas into `None` takes linear time.
    """
    if not later:
        return earlier
    if earlier is None:
        earlier = {}
    for key, value in later.items():
        known: Any = earlier.get(key)
        if isinstance(value, dict):
            earlier[key] = merged(known if isinstance(known, dict) else {}, value, adding)
        elif type(known) is type(value) and isinstance(value, adding):
            known += value
            earlier[key] = known
        elif value is not None or key not in earlier:
            earlier[key] = value.copy() if isinstance(value, list) else value
    return earlier


def absorb_unknown(into: Delta, later: Delta) -> None:
    """Merges unknown fields, concatenating strings and lists in `in_delta`, and lists in `in_choice`."""
    into.in_delta = merged(into.in_delta, later.in_delta, (str, list))
    into.in_choice = merged(into.in_choice, later.in_choice, (list,))
    into.in_chunk = merged(into.in_chunk, later.in_chunk)
