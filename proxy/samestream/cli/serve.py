import gc
import sys

import click
import uvloop

from samestream.config.load import load_setup
from samestream.core.log import log_to_stderr
from samestream.server.lifecycle import serve


@click.command("serve")
@click.option("--upstream", metavar="URL", help="The backend, with or without /v1; or hf://spaces/OWNER/NAME.")
@click.option("--dialect", metavar="NAME", help="What kind of server it is.  [default: auto]")
@click.option("--config", metavar="FILE", help="A YAML file with backends and rules.")
@click.option("--host", metavar="HOST", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help="[default: 7263]")
@click.option("--admin-listen", metavar="HOST:PORT", help="A second listener, for /healthz, /readyz and /metrics.")
@click.option("--status-routes", metavar="PATH,…", help="The backend's own routes to keep open, such as /health.")
@click.option(
    "--journal", metavar="WHERE", help="A path, postgresql://… or off.  [default: in $XDG_STATE_HOME/samestream]"
)
@click.option(
    "--mode", metavar="MODE", help="live, pin (repeat the first answer) or offline (no backend).  [default: live]"
)
def command(**flags: str | None) -> None:
    """Run the proxy.

    Each flag is also a variable, such as SAMESTREAM_UPSTREAM. A flag beats a variable, which beats the file.
    """
    log_to_stderr()
    sys.setswitchinterval(0.001)  # the longest that the journal's thread can delay a token
    bytes(16 << 20)  # having freed such a block, glibc keeps up to twice as much, and long prompts need no fresh pages
    gc.freeze()
    gc.set_threshold(20_000)  # streams make many small objects and hardly any cycles
    uvloop.run(serve(lambda: load_setup(flags)))
