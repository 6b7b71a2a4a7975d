"""The decorator for the values that each request makes and reads many times."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Class = TypeVar("Class")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value(cls: type[Class]) -> type[Class]:
    """A dataclass that mypy treats as frozen. Freezing it at run time would add a tenth to a request's CPU time."""
    return dataclass(slots=True)(cls)
