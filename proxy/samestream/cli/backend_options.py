"""The options of commands that talk to a backend themselves."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from samestream.apis.models import language_models
from samestream.core.errors import ApiError, UsageError
from samestream.diff.scores import TOLERANCE

if TYPE_CHECKING:
    from samestream.upstream.backend import Backend

_LONGEST_LABEL = 190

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
same_model_option = click.option(
    "--same-model", is_flag=True, help="Resume although the backend's address or revision has changed."
)
tolerance_option = click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=TOLERANCE,
    show_default=True,
    metavar="NATS",
    help="How far the log-probability of a prompt's token may move before the verdict is `scores`.",
)


def checked_label(label: str) -> str:
    if not 0 < len(label) <= _LONGEST_LABEL or not label.isprintable():
        raise UsageError(f"a run's label must have 1 to {_LONGEST_LABEL} printable characters")
    return label


async def default_model(backend: "Backend") -> str:
    try:
        listed = language_models(await backend.list_models({}))
    except ApiError as error:
        raise UsageError(error.message) from None
    if not listed:
        raise UsageError("the backend lists no language model; load one, or name it with --model")
    return listed[0]
