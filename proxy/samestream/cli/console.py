import asyncio

import click
import uvloop

from samestream.cli.journal_options import Journal, with_journal
from samestream.console.app import console_running
from samestream.core.log import log_to_stderr
from samestream.server.lifecycle import interrupted


@click.command("console")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=7265,
    show_default=True,
    help="The port to listen on, at 127.0.0.1.",
)
@with_journal
def command(journal: Journal, port: int) -> None:
    log_to_stderr()
    uvloop.run(_serve(journal, port))


async def _serve(journal: Journal, port: int) -> None:
    stop = asyncio.create_task(interrupted())
    async with console_running(journal.where, journal.setup, port) as url:
        click.echo(f"Open {url}")
        await stop
