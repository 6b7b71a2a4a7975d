import asyncio
import gc
import sys

import click
import uvloop

from samestream.config.load import load_setup
from samestream.core.log import log_to_stderr
from samestream.server.lifecycle import serve
from samestream.server.supervisor import Supervisor, check_workers
from samestream.server.worker import Worker


@click.command("serve")
@click.option("--upstream", metavar="URL", help="The backend, with or without /v1; or hf://spaces/OWNER/NAME.")
@click.option("--dialect", metavar="NAME", help="The backend's kind of server, such as vllm.  [default: auto]")
@click.option("--config", metavar="FILE", help="A YAML file with backends and rules.")
@click.option("--host", metavar="HOST", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help="The port to listen on.  [default: 7263]")
@click.option("--admin-listen", metavar="HOST:PORT", help="A second listener, for /healthz, /readyz and /metrics.")
@click.option("--workers", metavar="N", help="How many processes serve the port. Each uses one core.  [default: 1]")
@click.option(
    "--status-routes",
    metavar="PATH,…",
    help="Backend routes that anyone may GET through the proxy without a key, such as /health.",
)
@click.option(
    "--journal",
    metavar="WHERE",
    help="Where to record exchanges: a SQLite path, postgresql://… or off.  [default: in $XDG_STATE_HOME/samestream]",
)
@click.option(
    "--mode",
    metavar="MODE",
    help="Where answers come from: live (the backend), pin (repeat the first answer) or offline (only the journal).  "
    "[default: live]",
)
def command(**flags: str | None) -> None:
    """Each flag can also be set by an environment variable, such as SAMESTREAM_UPSTREAM.

    A flag overrides a variable, and a variable overrides the configuration file.
    """
    log_to_stderr()
    sys.setswitchinterval(0.001)  # the longest that the journal's thread can delay a token
    bytes(16 << 20)  # raises glibc's trim threshold to twice this size, so that long prompts need no fresh pages
    gc.freeze()
    gc.set_threshold(20_000)  # streams make many small objects and hardly any cycles
    if worker := Worker.of_this_process():
        own = worker.with_own_share
        uvloop.run(serve(own(load_setup(flags)), lambda: own(load_setup(flags)), worker))
        return
    setup = load_setup(flags)
    check_workers(setup.config)
    if setup.config.workers == 1:
        uvloop.run(serve(setup, lambda: load_setup(flags)))
        return
    given = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None]
    sys.exit(asyncio.run(Supervisor(["serve", *given]).run(setup.config)))
