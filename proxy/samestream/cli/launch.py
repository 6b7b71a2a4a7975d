import contextlib
import os
import shlex
import shutil
import sys

import aiohttp
import click
import uvloop

from samestream.apis.models import language_models
from samestream.cli.running import run_command
from samestream.config.load import load_setup
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object, listed
from samestream.core.listing import context_of, entry_for
from samestream.core.text import json_text, one_line
from samestream.server.lifecycle import running
from samestream.tools.agents import AGENTS, KEY, KEY_VARIABLE, PACKAGES, AgentEndpoint, Launch

_USUAL_PROXY = "http://127.0.0.1:7263"
_SMALLEST_USEFUL = 32_768


@click.command("launch")
@click.argument("agent", type=click.Choice(list(AGENTS)))
@click.argument("arguments", metavar="[-- ARGUMENTS]", nargs=-1)
@click.option("--model", metavar="NAME", help="The model.  [default: the only one that is listed]")
@click.option(
    "--context",
    type=click.IntRange(1024),
    metavar="TOKENS",
    help="The context size.  [default: what the backend reports]",
)
@click.option("--url", metavar="URL", help=f"A running proxy.  [default: {_USUAL_PROXY}]")
@click.option("--upstream", metavar="URL", help="Start a proxy for this backend, for as long as the agent runs.")
@click.option("--print", "prints", is_flag=True, help="Show the settings as shell commands, and run nothing.")
def command(
    agent: str,
    arguments: tuple[str, ...],
    model: str | None,
    context: int | None,
    url: str | None,
    upstream: str | None,
    prints: bool,
) -> None:
    """No file of yours is changed. If the proxy or the backend needs a key, put it in SAMESTREAM_API_KEY."""
    if url and upstream:
        raise UsageError("give either --url for a running proxy, or --upstream to start one")
    if not prints and not shutil.which(agent):
        raise UsageError(f"`{agent}` is not on PATH; install it with `npm install -g {PACKAGES[agent]}`")
    key = os.environ.get(KEY_VARIABLE) or "none"

    async def run() -> int:
        async with contextlib.AsyncExitStack() as stack:
            address = (url or _USUAL_PROXY).rstrip("/").removesuffix("/v1")
            if upstream:
                address = (
                    await stack.enter_async_context(running(load_setup({"upstream": upstream, "port": "0"})))
                ).url
            endpoint = await _endpoint(address, key, model, context)
            if prints and upstream:
                # The proxy that was started here ends now, so the settings name the one that `serve` starts.
                click.echo("These settings need a running proxy: `samestream serve` with this --upstream.", err=True)
                endpoint = endpoint._replace(url=_USUAL_PROXY)
            if prints:
                _show(AGENTS[agent](endpoint), arguments)
                return 0
            return await _run(AGENTS[agent](endpoint), arguments, key)

    sys.exit(uvloop.run(run()))


async def _endpoint(url: str, key: str, model: str | None, context: int | None) -> AgentEndpoint:
    entries = {entry["id"]: entry for entry in await _listed_models(url, key)}
    names = language_models(entries.values())
    listing = one_line(", ".join(names)) or "none"
    if not model and len(names) != 1:
        raise UsageError(f"name the model with --model; the listed ones are: {listing}")
    model = model or names[0]
    entry = entry_for(entries, model, has_adapters=True) or {}
    if not context and entry.get("owned_by") == "xinference" and context_of(entry):
        click.echo(
            "warning: Xinference lists the model family's context; if you launched less, give it with --context",
            err=True,
        )
    context = context or context_of(entry)
    if not context and not entry:
        raise UsageError(f"`{one_line(model)}` is not listed; the listed models are: {listing}")
    if not context:
        raise UsageError(f"the backend does not report the context size of `{one_line(model)}`; give it with --context")
    if context < _SMALLEST_USEFUL:
        click.echo(
            f"warning: a context of {context} tokens is small; an agent's instructions alone can take 20,000", err=True
        )
    return AgentEndpoint(url, model, context)


async def _listed_models(url: str, key: str) -> list[Object]:
    headers = {"authorization": f"Bearer {key}"}
    try:
        async with aiohttp.request(
            "GET", f"{url}/v1/models", headers=headers, timeout=aiohttp.ClientTimeout(60)
        ) as response:
            answer = await response.json()
    except (aiohttp.ClientError, TimeoutError, ValueError):
        raise UsageError(
            f"no proxy answers at {url}; start one with `samestream serve`, or give --upstream URL"
        ) from None
    if response.status != 200:
        hint = f"; put the key in {KEY_VARIABLE}" if response.status in (401, 403) else ""
        raise UsageError(f"the model list got {response.status}: {one_line(json_text(answer))}{hint}")
    return listed(answer.get("data"), dict)


def _show(launch: Launch, arguments: tuple[str, ...]) -> None:
    for name, value in launch.variables.items():
        click.echo(f'export {name}="{KEY}"' if value == KEY else f"export {name}={shlex.quote(value)}")
    click.echo(shlex.join([*launch.words, *arguments]))


async def _run(launch: Launch, arguments: tuple[str, ...], key: str) -> int:
    variables = {name: key if value == KEY else value for name, value in launch.variables.items()}
    return await run_command([*launch.words, *arguments], variables)
