"""The command line. Each command has its own file, which is imported only when needed."""

import functools
import importlib
import inspect
import sys
from typing import Any

import click

from samestream import __version__
from samestream.core.errors import UsageError
from samestream.core.text import printable

# The first sentence of each command's help is here, so that listing the commands imports none of them.
_COMMANDS = {
    "serve": "Run the proxy.",
    "launch": "Run Claude Code, Codex or opencode on your model.",
    "run": "Run a command, such as an evaluation, so that it can be resumed.",
    "batch": "Answer a file of requests.",
    "demo": "Show Xinference's faults before and after the proxy.",
    "check": "Validate a configuration.",
    "doctor": "Examine a backend, and suggest a configuration.",
    "log": "Read and manage the journal.",
    "diff": "Say why two exchanges differ.",
    "replay": "Send recorded requests again, and compare the answers.",
    "verify": "Check that a deployment serves the same model as a reference.",
    "console": "Serve a web page for browsing the journal.",
}


@functools.cache
def _command(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"samestream.cli.{name}").command
    command.help = f"{_COMMANDS[name]}\n\n{inspect.cleandoc(command.help or '')}"
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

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
