"""The command line. Each command has its own file, which is imported only when needed."""

import importlib
import sys
from typing import Any

import click

from samestream import __version__
from samestream.core.errors import UsageError
from samestream.core.text import printable

_COMMANDS = ("serve", "launch", "run", "batch", "demo", "check", "doctor", "log", "diff", "replay", "verify", "console")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"samestream.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as under `| head`
        except (UsageError, OSError) as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="samestream")
def main() -> None:
    """The same stream from every backend, the same answer every time, and a record that proves it."""
