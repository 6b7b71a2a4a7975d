"""Printing for people and for programs."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from samestream.core.clock import monotonic
from samestream.core.text import json_text

if TYPE_CHECKING:  # rich takes a tenth of a second to import, and `log list` does not need it
    from rich.console import Console

PROGRESS_SECONDS = 10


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


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. Standard error gets a bar if it is a terminal, or else a line at times."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield functools.partial(bar.advance, bar.add_task(label, total=total))
        return
    steps = itertools.count(1)
    shown = monotonic()

    def advance() -> None:
        nonlocal shown
        done = next(steps)
        if monotonic() - shown >= PROGRESS_SECONDS:
            shown = monotonic()
            click.echo(f"{label}: {done:,}" + (f" of {total:,}" if total else ""), err=True)

    yield advance


def print_json(value: Any, indent: bool = True) -> None:
    sys.stdout.buffer.write(json_text(value, indent).encode() + b"\n")
    sys.stdout.buffer.flush()
