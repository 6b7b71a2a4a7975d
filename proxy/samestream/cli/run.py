import asyncio
import os
import shutil
import sys

import click
import uvloop

from samestream.cli.backend_options import checked_label
from samestream.cli.output import PROGRESS_SECONDS
from samestream.cli.running import run_command, with_run_options
from samestream.config.load import Setup
from samestream.core.errors import UsageError
from samestream.core.text import one_line
from samestream.journal.reading.runs import Run
from samestream.server.lifecycle import running


@click.command("run")
@click.argument("label")
@click.argument("words", metavar="-- COMMAND", nargs=-1, required=True)
@with_run_options
def command(label: str, words: tuple[str, ...], setup: Setup, same_model: bool) -> None:
    """The command finds a private proxy in OPENAI_BASE_URL and ANTHROPIC_BASE_URL.

    In its arguments, {url} becomes the former. Under the same LABEL, requests that were answered before do not go to
    the backend again.
    """
    if not shutil.which(words[0]):
        raise UsageError(f"`{one_line(words[0])}` is not on PATH")
    sys.exit(uvloop.run(_run(checked_label(label), words, setup, same_model)))


async def _run(label: str, words: tuple[str, ...], setup: Setup, same_model: bool) -> int:
    async with running(setup) as proxy:
        gateway = proxy.app.gateway
        gateway.logs_exchanges = False
        run = await gateway.resume([label], checks_backend=not same_model)
        gateway.tasks.keep_running(lambda: _show_progress(run))
        base_url = f"{proxy.url}/v1"
        variables = {"OPENAI_BASE_URL": base_url, "ANTHROPIC_BASE_URL": proxy.url}
        if "OPENAI_API_KEY" not in os.environ:  # OpenAI's SDK does not start without one
            variables["OPENAI_API_KEY"] = "none"
        status = await run_command([word.replace("{url}", base_url) for word in words], variables)
    click.echo(f"samestream: the run {label} has ended with {run.summary()}", err=True)
    return status


async def _show_progress(run: Run) -> None:
    shown = run.summary()
    while True:
        await asyncio.sleep(PROGRESS_SECONDS)
        if run.summary() != shown:
            shown = run.summary()
            click.echo(f"samestream: {shown}", err=True)
