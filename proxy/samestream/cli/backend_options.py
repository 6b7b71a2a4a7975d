"""The options of commands that talk to a backend themselves."""

from pathlib import Path

import click

dialect_option = click.option(
    "--dialect", default="auto", show_default=True, metavar="NAME", help="The backend's kind of server, such as vllm."
)
api_key_option = click.option(
    "--api-key",
    envvar="SAMESTREAM_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="The backend's API key, if the backend needs a key.",
)
prompts_option = click.option(
    "--prompts",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use the prompts in this file: one per line, or JSON Lines with `messages` or `prompt`.",
)
