import asyncio

import click
import uvloop

from samestream.apis import APIS, openai
from samestream.cli.journal_options import as_json
from samestream.cli.output import print_json
from samestream.config.load import Setup, load_setup
from samestream.config.schema import SPACES
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.request import Kind
from samestream.core.text import json_text, printable
from samestream.dialects.protocols import dialect_named
from samestream.exchange.local import local_proxy
from samestream.policy.fitting import fit
from samestream.policy.plan import Plan, Policy
from samestream.policy.rulebook import KEY_NAME
from samestream.server.access import refuse_open_relay
from samestream.server.lifecycle import describe_journal
from samestream.server.tls import server_context
from samestream.stream.pipeline import encode
from samestream.upstream.connection import Origin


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
    """Validate a configuration.

    The command contacts only a backend given with --upstream, and apps such as Gradio's, to list their endpoints.
    """
    setup = load_setup(flags)
    if not (setup.path or setup.config.backends):
        raise UsageError("there is nothing to check: give --config FILE or --upstream URL")
    refuse_open_relay(setup.config)
    if setup.config.tls:
        server_context(setup.config.tls)
    report: Object = {
        "valid": True,
        "backends": {
            name: {"url": [Origin(url).url for url in own.url], "dialect": own.dialect}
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
            report["explain"] = _explain(setup, explain, path, sent | ({KEY_NAME: key} if key else {}))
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
                dialect = await backend.surveyed(await backend.identify({}), backend.credentials.headers({}))
        except (ApiError, TimeoutError) as error:
            return f"The backend could not be examined: {str(error) or 'it is too slow'}"
    try:
        return dialect.overview() or f"It speaks the dialect {dialect.name}."
    except ApiError as error:
        problem = error.message.partition("; `samestream")[0]
        raise UsageError(f"{setup.path}: backends.{name}.mapping: {problem}") from None


def _sample(kind: Kind) -> Object:
    if kind != "chat":
        return {"prompt": "Hello"}
    return {"messages": [{"role": "user", "content": "Hello"}]}


# A conversation as agents send it, to show which fitting rules a model needs.
_CALL = {"id": "call_0123456789", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
_AGENTS_CHAT: Object = {
    "tools": [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}],
    "messages": [
        *({"role": role, "content": "Text"} for role in ("system", "system", "assistant", "user", "user", "system")),
        {"role": "assistant", "content": None, "tool_calls": [_CALL]},
        {"role": "tool", "content": "Text", "tool_call_id": _CALL["id"]},
        {"role": "user", "content": "Text"},
    ],
}


def _explain(setup: Setup, model: str, path: str, headers: dict[str, str]) -> Object:
    kind = APIS[path].kind

    def plan_of(sample: Object) -> Plan:
        return Policy(setup).plan(openai.parse({"model": model, "stream": True} | sample, kind), path, headers)

    plan, requests = plan_of(_sample(kind)), []
    for name, own in setup.config.backends.items():
        if plan.settings.backend == name or not (plan.settings.backend or name in setup.config.shadow_only()):
            dialect = dialect_named(own.dialect, setup.packs).variant(kind, None)
            fitted = fit(plan, dialect.pack, setup.packs)
            outgoing = encode(fitted.plan, dialect)
            for_agents = fit(plan_of(_AGENTS_CHAT), dialect.pack, setup.packs).changes if kind == "chat" else []
            requests.append(
                {"backend": name, "dialect": own.dialect, "path": outgoing.path, "body": outgoing.body}
                | {"injected": list(outgoing.injected), "ignored": outgoing.ignored + fitted.ignored}
                | {"fitted": fitted.changes, "fitted_for_agents": for_agents}
            )
    return {
        "model": model,
        "rules": [
            {"number": number, "rule": setup.config.rules[number].model_dump(mode="json", exclude_unset=True)}
            for number in plan.rules
        ],
        "pack": plan.text.pack.pack,
        "sampling": plan.request.sampling,
        "stops": list(plan.text.stops),
        "requests": requests,
    }


def _lines(setup: Setup, report: Object) -> list[str]:
    lines = [f"{setup.path or 'The configuration'} is valid."]
    for name, backend in report["backends"].items():
        lines.append(f"backend {name}: {', '.join(backend['url'])} (dialect {backend['dialect']})")
        lines += [f"  {line}" for line in backend.get("found", "").splitlines()]
    if not report["backends"]:
        lines.append("backends: none, so serve will need --upstream")
    lines += [f"rules: {report['rules']}", describe_journal(setup.config.journal)]
    if not (explained := report.get("explain")):
        return lines
    lines += ["", f"For the model {explained['model']}:"]
    lines += [f"  rules[{rule['number']}] {json_text(rule['rule'])}" for rule in explained["rules"]] or [
        "  no rule applies"
    ]
    lines.append(
        f"  pack: {explained['pack']}, sampling: {explained['sampling']}, stops: {json_text(explained['stops'])}"
    )
    for request in explained["requests"]:
        lines += [
            "",
            f"The backend {request['backend']} would get POST {request['path']}",
            json_text(request["body"], True),
        ]
        lines += [f"{kind}: {', '.join(request[kind])}" for kind in ("injected", "ignored", "fitted") if request[kind]]
        if request["fitted_for_agents"]:
            lines.append(f"An agent's conversation would be fitted by: {', '.join(request['fitted_for_agents'])}")
            lines.append("This list follows the pack. When serving, the backend's template decides; see `doctor`.")
        if request["dialect"] == "auto":
            lines.append("The dialect is detected when serving and may add fields. Name a dialect to see them here.")
    return lines
