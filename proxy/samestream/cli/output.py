"""Printing for people and for programs."""

import sys
from typing import TYPE_CHECKING, Any

from samestream.core.text import json_text

if TYPE_CHECKING:  # rich takes a tenth of a second to import, which `log list` has no use for
    from rich.console import Console
    from rich.progress import Progress


def terminal() -> "Console":
    """Markup is off, because much of what is printed was written by users and models."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def progress() -> "Progress":
    """A bar on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty(), redirect_stdout=False
    )


def print_json(value: Any, indent: bool = True) -> None:
    sys.stdout.buffer.write(json_text(value, indent).encode() + b"\n")
    sys.stdout.buffer.flush()
