"""The options of commands that talk to a backend themselves."""

from pathlib import Path

import click

dialect = click.option(
    "--dialect", default="auto", show_default=True, metavar="NAME", help="What kind of server it is."
)
api_key = click.option(
    "--api-key",
    envvar="SAMESTREAM_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="The backend's key, if it needs one.",
)
prompts = click.option(
    "--prompts",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use these prompts: one a line, or JSON Lines with `messages` or `prompt`.",
)
