"""Each field of a record says whether it can hold text. Privacy, search and storage all go by that."""

import typing
from dataclasses import fields
from enum import Enum, auto
from typing import Annotated, Any, TypeVar

Value = TypeVar("Value")


class Holds(Enum):
    figure = auto()
    label = auto()
    text = auto()
    body = auto()
    nothing = auto()


Figure = Annotated[Value, Holds.figure]  # a number, or a word or address whose form the proxy controls
Label = Annotated[Value, Holds.label]  # a client or a server chooses it, and `journal.bodies: false` keeps it
Text = Annotated[Value, Holds.text]  # it may quote a user or a model, so `journal.bodies: false` drops it
Body = Annotated[Value, Holds.body]  # text that is not loaded for a list
Unstored = Annotated[Value, Holds.nothing]


def fields_holding(kind: type[Any], *wanted: Holds) -> tuple[str, ...]:
    """Raises TypeError for a field that does not say what it holds."""
    names: list[str] = []
    for one in fields(kind):
        _, holds, *_ = (*typing.get_args(one.type), None, None)
        if not isinstance(holds, Holds):
            raise TypeError(f"{kind.__name__}.{one.name} must be a Figure, a Label, a Text, a Body or Unstored")
        if holds in wanted:
            names.append(one.name)
    return tuple(names)
