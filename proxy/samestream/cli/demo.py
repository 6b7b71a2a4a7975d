import asyncio
import contextlib
import shlex
import shutil
import sys
import tempfile

import click
import uvloop

from samestream.cli.output import terminal
from samestream.config.load import Setup
from samestream.config.pack_files import load_packs
from samestream.config.schema import Config
from samestream.console.app import console_running
from samestream.core.errors import UsageError
from samestream.core.text import json_text
from samestream.server.lifecycle import interrupted, running
from samestream.server.listener import listening
from samestream.tools.demo import FaultyBackend, show_faults

# Under `make demo` the program is not on the PATH.
_PROGRAM = "samestream" if shutil.which("samestream") else f"{shlex.quote(sys.executable)} -m samestream"


@click.command("demo")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port of the demo's proxy.  [default: 7263, or a free port if 7263 is taken]",
)
@click.option("--once", is_flag=True, help="Exit after showing the faults.")
def command(port: int | None, once: bool) -> None:
    """It needs no model or network."""
    with tempfile.TemporaryDirectory(prefix="samestream-demo-") as folder:
        uvloop.run(_demo(f"{folder}/journal.db", port, once))


async def _demo(journal: str, port: int | None, once: bool) -> None:
    playback = FaultyBackend()
    stop = asyncio.create_task(interrupted())
    async with contextlib.AsyncExitStack() as stack:
        backend = await stack.enter_async_context(listening(playback.handle, "127.0.0.1", 0))
        config = Config.model_validate({"backends": {"playback": {"url": backend}}, "journal": journal})

        def on(port: int) -> Setup:
            return Setup(config.model_copy(update={"port": port}), load_packs(), None)

        try:
            proxy = await stack.enter_async_context(running(on(config.port if port is None else port)))
        except UsageError:
            if port is not None:
                raise
            proxy = await stack.enter_async_context(running(on(0)))
        await show_faults(terminal(), playback, backend, proxy.url)
        if once:
            return
        console = await stack.enter_async_context(console_running(journal, on(int(proxy.url.rpartition(":")[2])), 0))
        playback.gap = 0.04
        fault = playback.faults["lost-ending"]  # it has the shortest request
        click.echo(
            f"\nThe proxy keeps serving. Try it, and then the same against the backend at {backend}:\n\n"
            f"  curl -N {proxy.url}{fault.path} -d {shlex.quote(json_text(fault.request))}\n\n"
            f"See each repair in the console:\n\n  {console}\n\n"
            f"Its journal is {journal}. In another terminal, these commands read it:\n\n"
            f"  {_PROGRAM} log list --journal {shlex.quote(journal)}\n"
            f"  {_PROGRAM} console --journal {shlex.quote(journal)}\n\n"
            "Ctrl-C stops the demo and deletes its journal."
        )
        await stop
