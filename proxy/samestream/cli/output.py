"""Printing for people and for programs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from samestream.core.text import json_text

if TYPE_CHECKING:  # rich takes a tenth of a second to import, and `log list` does not need it
    from rich.console import Console
    from rich.progress import Progress


class _OutputFile(click.Path):
    """An output path that is checked up front, so that a long run does not end with nowhere to write."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (folder := Path(value).parent).is_dir():
            self.fail(f"{folder} is not a folder", param, ctx)
        return super().convert(value, param, ctx)


OUTPUT_FILE = _OutputFile(dir_okay=False, writable=True, path_type=Path)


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
