import asyncio

import click
import uvloop

from samestream.apis import APIS
from samestream.cli.explain import explain_request, explanation_lines
from samestream.cli.journal_options import as_json
from samestream.cli.output import print_json
from samestream.config.load import Setup, load_setup
from samestream.config.schema import SPACES
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.text import printable
from samestream.dialects.registry import dialect_named
from samestream.exchange.local import local_proxy
from samestream.policy.rulebook import KEY_NAME
from samestream.server.access import refuse_open_relay
from samestream.server.lifecycle import describe_journal
from samestream.server.listener import server_context
from samestream.upstream.replica import Replica
from samestream.verify.baseline import baselines_in


@click.command("check")
@click.option("--config", metavar="FILE", help="The configuration file to check.  [default: $SAMESTREAM_CONFIG]")
@click.option("--upstream", metavar="URL", help="A backend to check, with or without /v1; or hf://spaces/OWNER/NAME.")
@click.option("--dialect", metavar="NAME", help="The backend's kind of server, such as vllm.  [default: auto]")
@click.option("--explain", metavar="MODEL", help="Show the rules for this model, and the request that would be sent.")
@click.option(
    "--path",
    type=click.Choice(list(APIS)),
    default=next(iter(APIS)),
    help="The route of the request that --explain shows.",
)
@click.option(
    "--header",
    "headers",
    metavar="'NAME: VALUE'",
    multiple=True,
    help="A header of the request that --explain shows. Can be repeated.",
)
@click.option("--key", metavar="NAME", help="The caller of the request that --explain shows, as a name in auth.keys.")
@as_json
def command(
    explain: str | None, path: str, headers: tuple[str, ...], key: str | None, as_json: bool, **flags: str | None
) -> None:
    """The command contacts only a backend given with --upstream, and apps such as Gradio's, to list their endpoints."""
    setup = load_setup(flags)
    if not (setup.path or setup.config.backends):
        raise UsageError("there is nothing to check: give --config FILE or --upstream URL")
    refuse_open_relay(setup.config)
    baselines_in(setup)
    if setup.config.tls:
        server_context(setup.config.tls)
    report: Object = {
        "valid": True,
        "backends": {
            name: {"url": [Replica(url).url for url in own.url], "dialect": own.dialect}
            for name, own in setup.config.backends.items()
        },
        "rules": len(setup.config.rules),
    }
    for name, own in setup.config.backends.items():
        asked_for = flags["upstream"] and own.dialect == "auto"
        if asked_for or own.url[0].startswith(SPACES) or dialect_named(own.dialect, setup.packs).survey(own.mapping):
            report["backends"][name]["found"] = uvloop.run(_survey(setup, name))
    if explain is not None:
        sent = {name.strip().lower(): value.strip() for name, _, value in (one.partition(":") for one in headers)}
        try:
            report["explain"] = explain_request(setup, explain, path, sent | ({KEY_NAME: key} if key else {}))
        except ApiError as error:
            raise UsageError(error.message) from None
    if as_json:
        print_json(report)
    else:
        click.echo(printable("\n".join(_lines(setup, report))))


async def _survey(setup: Setup, name: str) -> str:
    own = setup.config.backends[name].model_copy(update={"wake_timeout": 0})
    async with local_proxy(setup, {name: own}, [], None) as gateway:
        try:
            async with asyncio.timeout(setup.config.timeouts.connect):
                backend = gateway.backends[name]
                dialect = await backend.surveyed(await backend.identify({}), {})
        except (ApiError, TimeoutError) as error:
            return f"The backend could not be examined: {str(error) or 'it is too slow'}"
    try:
        return dialect.overview() or f"It speaks the dialect {dialect.name}."
    except ApiError as error:
        problem = error.message.partition("; `samestream")[0]
        raise UsageError(f"{setup.path}: backends.{name}.mapping: {problem}") from None


def _lines(setup: Setup, report: Object) -> list[str]:
    lines = [f"{setup.path or 'The configuration'} is valid."]
    for name, backend in report["backends"].items():
        lines.append(f"backend {name}: {', '.join(backend['url'])} (dialect {backend['dialect']})")
        lines += [f"  {line}" for line in backend.get("found", "").splitlines()]
    if not report["backends"]:
        lines.append("backends: none, so serve will need --upstream")
    lines += [f"rules: {report['rules']}", describe_journal(setup.config.journal)]
    return lines + (explanation_lines(report["explain"]) if "explain" in report else [])
